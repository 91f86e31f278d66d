//! Runs the command line, or one test, in a process of its own.

use std::{
    env,
    path::Path,
    process::{Command, ExitCode, Stdio},
};

const ARGUMENTS: &str = "KFUSE_TEST_ARGUMENTS";

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// This test program, set to run only the ignored test `name`.
pub fn only_test(name: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--ignored", "--exact", name, "--nocapture", "--quiet"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// `kfuse` with `arguments`, which are split at spaces, to be run in `folder`.
pub fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = only_test("program::as_the_program");
    command.current_dir(folder).env(ARGUMENTS, arguments).env_remove("KFUSE_SEED");
    command.env("KFUSE_HOME", folder.join("home"));
    command
}

/// `script` in a shell, in `folder`.
pub fn shell(folder: &Path, script: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).current_dir(folder);
    shell
}

/// `kfuse` with at most `mebibytes` of data in its memory.
pub fn kfuse_within(folder: &Path, arguments: &str, mebibytes: usize) -> Outcome {
    let (program, script) =
        (command(folder, arguments), format!("ulimit -d {}; exec \"$@\"", mebibytes << 10));
    let mut capped = shell(folder, &script);
    capped
        .arg("sh")
        .arg(program.get_program())
        .args(program.get_args())
        .env("RAYON_NUM_THREADS", "2");
    finish(capped.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?)))))
}

pub fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    let stdout = text(output.stdout).trim_start().trim_start_matches("running 1 test\n").to_owned();
    Outcome { status: output.status.code(), stdout, stderr: text(output.stderr) }
}

pub fn kfuse(folder: &Path, arguments: &str) -> Outcome {
    finish(&mut command(folder, arguments))
}

impl Outcome {
    /// Asserts the exit status, and that the output has all the `words`.
    #[track_caller]
    pub fn assert(self, status: i32, words: &[&str]) -> Self {
        let text = format!("{}{}", self.stdout, self.stderr);
        assert!(
            self.status == Some(status) && words.iter().all(|word| text.contains(word)),
            "status {:?}:\n{text}",
            self.status
        );
        self
    }
}

/// The real command line, which here also sees the tests' pipelines.
#[test]
#[ignore = "other tests run this as the program"]
fn as_the_program() {
    let arguments = env::var(ARGUMENTS).expect("only other tests run this");
    #[cfg(unix)]
    if let Some(path) = env::var_os("KFUSE_TEST_STDOUT") {
        rustix::stdio::dup2_stdout(std::fs::File::create(path).unwrap()).unwrap();
    }
    let status = kfuse_cli::cli().main_with(["kfuse"].into_iter().chain(arguments.split(' ')));
    std::process::exit((0..=2).find(|&code| ExitCode::from(code) == status).unwrap().into());
}

#[test]
fn the_filter_for_a_gpu_takes_no_helper_and_no_test_that_needs_more() {
    let listed =
        finish(Command::new(env::current_exe().unwrap()).args(["--ignored", "--list", "cuda"]));
    let names: Vec<_> = listed.stdout.lines().filter_map(|it| it.strip_suffix(": test")).collect();
    assert!(names.len() > 50 && names.iter().all(|name| name.ends_with("cuda")), "{names:?}");
}
