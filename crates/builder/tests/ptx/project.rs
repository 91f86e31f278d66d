//! A project with no dependency from a registry, whose kernel stores a number that the tests vary.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

const WORKSPACE: &str = "[workspace]\nresolver = '3'\nmembers = ['host']\nexclude = ['vendor']\n";
const HOST: &str = "[features]\nsteep = ['kernels/steep']\nwide = ['helper/wide']\n\
    [dependencies]\nkernels = { path = '../kernels', version = '1' }\nhelper = { path = '../helper', version = '1' }\n";
const KERNELS: &str =
    "[features]\nsteep = []\n[dependencies]\nhelper = { path = '../helper', version = '1' }\n";

/// The script runs this test program, so that no project has to compile the builder.
const BUILD_SCRIPT: &str = r#"fn main() {
    let mut builder = std::process::Command::new(std::env::var("BUILDER").unwrap());
    builder.args(["--ignored", "--exact", "project::as_a_build_script", "--nocapture", "--quiet"]);
    std::process::exit(builder.status().unwrap().code().unwrap_or(1));
}"#;

const MAIN: &str = r#"const PTX: (&[(u32, &[u8])], [&str; 4]) = include!(concat!(env!("OUT_DIR"), "/kfuse_ptx.rs"));
fn main() {
    println!("{}", kernels::NUMBER + kernels::own());
    for (target, archive) in PTX.0 {
        println!("{target} {}", archive.iter().map(|byte| format!("{byte} ")).collect::<String>());
    }
}"#;

const KERNEL: &str = r#"#![no_std]
#![allow(unexpected_cfgs)]
pub const NUMBER: u32 = 7_000_000
    + cfg!(feature = "steep") as u32 * 10
    + cfg!(by_flag) as u32 * 100
    + option_env!("BY_VARIABLE").is_some() as u32 * 1000;

pub fn own() -> u32 { helper::number() + 0 }

#[cfg(target_arch = "nvptx64")]
#[unsafe(no_mangle)]
pub extern "ptx-kernel" fn store(out: &mut u32) { *out = NUMBER + own(); }
"#;

pub const HELPER: &str =
    "#![no_std]\npub fn number() -> u32 { 1 + cfg!(feature = \"wide\") as u32 * 20_000 }\n";

#[test]
#[ignore = "the projects of other tests run this as their build script"]
fn as_a_build_script() -> Result<(), kfuse_builder::Error> {
    println!();
    kfuse_builder::build("../kernels")
}

pub struct Project(TempDir);

/// What a program holds.
#[derive(Debug, PartialEq)]
pub struct Built {
    pub on_host: u32,
    /// Each target, and the number that its kernel stores.
    pub on_gpus: Vec<(u32, u32)>,
}

pub fn manifest(name: &str, rest: &str) -> String {
    format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2024'\n{rest}")
}

impl Project {
    pub fn new() -> Self {
        let project = Self(tempfile::Builder::new().prefix("a project ").tempdir().unwrap());
        project.write("Cargo.toml", WORKSPACE);
        project.write("host/Cargo.toml", &manifest("host", HOST));
        project.write("host/build.rs", BUILD_SCRIPT);
        project.write("host/src/main.rs", MAIN);
        project.write("kernels/Cargo.toml", &manifest("kernels", KERNELS));
        project.write("kernels/src/lib.rs", KERNEL);
        project.write("helper/Cargo.toml", &manifest("helper", "[features]\nwide = []\n"));
        project.write("helper/src/lib.rs", HELPER);
        project
    }

    pub fn path(&self, place: &str) -> PathBuf {
        self.0.path().join(place)
    }

    pub fn write(&self, place: &str, text: &str) {
        fs::create_dir_all(self.path(place).parent().unwrap()).unwrap();
        fs::write(self.path(place), text).unwrap();
    }

    pub fn edit(&self, place: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.path(place)).unwrap();
        assert!(text.contains(old), "{place} lacks {old}");
        self.write(place, &text.replace(old, new));
    }

    pub fn script(&self, place: &str, body: &str) -> PathBuf {
        // A file that this process wrote may still be open in another test's child, and so not run.
        self.write("script", &format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path("script"), PermissionsExt::from_mode(0o755)).unwrap();
        fs::create_dir_all(self.path(place).parent().unwrap()).unwrap();
        let copy = Command::new("cp").arg(self.path("script")).arg(self.path(place)).status();
        assert!(copy.unwrap().success());
        self.path(place)
    }

    /// `cargo run`. All projects share one cache, so `core` is compiled once.
    pub fn run(&self) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["run", "--release", "--offline"]).current_dir(self.0.path());
        cargo.env("RUSTC", rustc()).env("CARGO_TARGET_DIR", self.path("target"));
        cargo.env("BUILDER", env::current_exe().unwrap()).env("KFUSE_TARGETS", "sm_90");
        cargo.env("KFUSE_CACHE", shared_cache()).env_remove("KFUSE_OPS");
        cargo.stdout(Stdio::piped()).stderr(Stdio::piped());
        cargo
    }
}

pub fn shared_cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("kfuse")
}

pub fn rustc() -> PathBuf {
    Path::new(env!("CARGO")).with_file_name("rustc")
}

#[track_caller]
pub fn built(cargo: &mut Command) -> Built {
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    let (on_host, archives) = printed.split_once('\n').unwrap();
    let on_gpu = |line: &str| {
        let (target, bytes) = line.split_once(' ').unwrap();
        let bytes: Vec<u8> = bytes.split_whitespace().map(|it| it.parse().unwrap()).collect();
        let ptx = String::from_utf8(zstd::decode_all(&*bytes).unwrap()).unwrap();
        let store = ptx.lines().find(|line| line.contains("st.global")).expect(&ptx);
        let number = store.rsplit(' ').next().unwrap().trim_end_matches(';');
        (target.parse().unwrap(), number.parse().expect(&ptx))
    };
    Built { on_host: on_host.parse().unwrap(), on_gpus: archives.lines().map(on_gpu).collect() }
}

/// Asserts that the host and the GPU both have `number`.
#[track_caller]
pub fn assert_holds(cargo: &mut Command, number: u32) {
    assert_eq!(built(cargo), Built { on_host: number, on_gpus: vec![(90, number)] });
}
