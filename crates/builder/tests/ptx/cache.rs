//! The cache never gives a stale kernel.

use std::{env, os::unix::process::CommandExt, process::Command, thread, time::Duration};

use crate::project::{Project, assert_holds, built, rustc};

#[test]
fn ptx_follows_a_function_a_dependency_a_feature_a_flag_and_a_variable() {
    let project = Project::new();
    assert_holds(&mut project.run(), 7_000_001);
    project.edit("kernels/src/lib.rs", "number() + 0", "number() + 2");
    assert_holds(&mut project.run(), 7_000_003);
    project.edit("helper/src/lib.rs", "{ 1 +", "{ 4 +");
    assert_holds(&mut project.run(), 7_000_006);
    assert_holds(project.run().args(["--features", "steep"]), 7_000_016);
    assert_holds(project.run().args(["--features", "wide"]), 7_020_006);
    assert_holds(project.run().env("RUSTFLAGS", "--cfg by_flag"), 7_000_106);
    assert_holds(&mut project.run(), 7_000_006);
    assert_holds(project.run().env("BY_VARIABLE", "1"), 7_001_006);
    assert_holds(&mut project.run(), 7_000_006);
}

#[test]
fn a_build_with_no_change_leaves_the_ptx_alone() {
    let project = Project::new();
    assert_holds(&mut project.run(), 7_000_001);
    let log = String::from_utf8(project.run().output().unwrap().stderr).unwrap();
    assert!(!log.contains("Compiling"), "{log}");
}

#[test]
fn ptx_follows_the_toolchain() {
    let project = Project::new();
    let compiler = |release: &str, flag: &str| {
        let body = format!(
            "case \"$*\" in\n\
             *-vV*|*--version*) '{0}' \"$@\" | sed 's/^commit-hash: .*/commit-hash: {release}/';;\n\
             *) exec '{0}' \"$@\" {flag};;\nesac",
            rustc().display()
        );
        project.script("rustc", &body)
    };
    let hash =
        String::from_utf8(Command::new(rustc()).arg("-vV").output().unwrap().stdout).unwrap();
    let hash = hash.lines().find_map(|line| line.strip_prefix("commit-hash: ")).unwrap();
    assert_holds(project.run().env("RUSTC", compiler(hash, "")), 7_000_001);
    // This compiler differs only in its version and in what it makes of the same source.
    assert_holds(project.run().env("RUSTC", compiler("0123", "--cfg=by_flag")), 7_000_101);
}

#[test]
fn two_builds_at_once_each_get_their_own_ptx() {
    let project = Project::new();
    assert_holds(&mut project.run(), 7_000_001);
    project.edit("helper/src/lib.rs", "{ 1 +", "{ 2 +");
    thread::scope(|scope| {
        for (feature, number) in [("steep", 7_000_012), ("wide", 7_020_002)] {
            let mut cargo = project.run();
            cargo.args(["--features", feature]).env("CARGO_TARGET_DIR", project.path(feature));
            scope.spawn(move || assert_holds(&mut cargo, number));
        }
    });
}

#[test]
fn a_killed_build_leaves_no_stale_ptx() {
    let project = Project::new();
    // It stops the build before or after the GPU's compiler, which is then half done or unrecorded.
    let wrapper = project.script(
        "wrapper",
        "case \"$*\" in *'--crate-name kernels '*nvptx64*)\n\
         if [ -e \"$STOP.before\" ]; then touch \"$STOP\"; sleep 600; fi\n\
         if [ -e \"$STOP.after\" ]; then \"$@\"; touch \"$STOP\"; sleep 600; fi;;\nesac\nexec \"$@\"",
    );
    let run = |stop: &str| {
        let mut cargo = project.run();
        cargo.env("RUSTC_WRAPPER", &wrapper).env("STOP", project.path(stop));
        cargo
    };
    assert_holds(&mut run("never"), 7_000_001);
    for (step, moment) in [(1, "before"), (2, "after")] {
        project.edit("kernels/src/lib.rs", &format!("() + {}", step - 1), &format!("() + {step}"));
        project.write(&format!("{moment}.{moment}"), "");
        let mut cargo = run(moment).process_group(0).spawn().unwrap();
        while !project.path(moment).exists() {
            assert_eq!(cargo.try_wait().unwrap(), None);
            thread::sleep(Duration::from_millis(20));
        }
        let kill = format!("kill -KILL -{}", cargo.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        cargo.wait().unwrap();
        assert_holds(&mut run("never"), 7_000_001 + step);
    }
}

#[test]
fn ptx_follows_the_machines_gpu() {
    let project = Project::new();
    let targets_on = |capability: &str| {
        let tool = project.script("bin/nvidia-smi", &format!("echo {capability}"));
        let path = format!("{}:{}", tool.parent().unwrap().display(), env::var("PATH").unwrap());
        let built = built(project.run().env("PATH", path).env_remove("KFUSE_TARGETS"));
        built.on_gpus.into_iter().map(|(target, _)| target).collect::<Vec<_>>()
    };
    assert_eq!(targets_on("9.0"), [90]);
    assert_eq!(targets_on("7.5"), [75]);
}
