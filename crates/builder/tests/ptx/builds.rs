//! The builder works with the settings of other people's builds.

use std::{fs, path::Path};

use crate::project::{Built, HELPER, Project, assert_holds, built, manifest, shared_cache};

#[test]
fn no_setting_of_the_release_profile_reaches_the_ptx() {
    let project = Project::new();
    for (name, value) in [("DEBUG", "true"), ("LTO", "off"), ("LTO", "fat"), ("OPT_LEVEL", "0")] {
        assert_holds(project.run().env(format!("CARGO_PROFILE_RELEASE_{name}"), value), 7_000_001);
    }
}

/// Makes `helper` a crate of a registry that exists only as a vendored folder.
fn vendor_helper(project: &Project) {
    project.write(
        ".cargo/config.toml",
        "source.crates-io.replace-with = 'vendored'\nsource.vendored.directory = 'vendor'\n",
    );
    project.write("vendor/helper/Cargo.toml", &manifest("helper", "[features]\nwide = []\n"));
    project.write("vendor/helper/src/lib.rs", &HELPER.replace("{ 1 +", "{ 5 +"));
    project.write("vendor/helper/.cargo-checksum.json", r#"{"files": {}}"#);
    for place in ["host/Cargo.toml", "kernels/Cargo.toml"] {
        project.edit(place, "path = '../helper', ", "");
    }
}

#[test]
fn ptx_builds_offline_from_vendored_sources() {
    let project = Project::new();
    vendor_helper(&project);
    assert_holds(project.run().env("CARGO_HOME", project.path("empty")), 7_000_005);
}

fn files_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().flatten();
    let mut names: Vec<String> = entries.map(|it| it.file_name().display().to_string()).collect();
    names.sort();
    names
}

#[test]
fn a_published_package_keeps_its_ptx_in_its_own_output_folder() {
    let project = Project::new();
    vendor_helper(&project);
    // What `cargo package` does: the kernel crate comes from the registry, and not from its folder.
    fs::rename(project.path("kernels"), project.path("vendor/kernels")).unwrap();
    project.write("vendor/kernels/.cargo-checksum.json", r#"{"files": {}}"#);
    fs::copy(project.path("host/Cargo.toml"), project.path("host/Cargo.toml.orig")).unwrap();
    project.edit("host/Cargo.toml", "path = '../kernels', ", "");

    assert_holds(project.run().env_remove("KFUSE_CACHE"), 7_000_005);
    assert_eq!(
        files_in(&project.path("host")),
        ["Cargo.toml", "Cargo.toml.orig", "build.rs", "src"]
    );
    assert!(!files_in(&project.path("target")).iter().any(|it| it == "kfuse" || it == "ptx"));
}

#[test]
fn docs_rs_builds_no_ptx() {
    let (project, cache) = (Project::new(), shared_cache().join("never-made"));
    let built = built(project.run().env("DOCS_RS", "1").env("KFUSE_CACHE", &cache));
    assert_eq!(built, Built { on_host: 7_000_001, on_gpus: Vec::new() });
    assert!(!cache.exists() && !project.path("target/ptx").exists());
}

#[test]
fn an_error_in_making_ptx_is_printed_once() {
    let project = Project::new();
    let mentions = || {
        let output = project.run().output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap().matches("cannot find value `missing`").count()
    };
    project.edit("kernels/src/lib.rs", "NUMBER + own()", "missing");
    assert_eq!(mentions(), 1, "on the GPU alone");
    project.edit("kernels/src/lib.rs", "= missing", "= NUMBER + own()");
    project.edit("kernels/src/lib.rs", "() + 0", "() + missing");
    assert_eq!(mentions(), 1, "on the host too");
    project.edit("kernels/src/lib.rs", "missing", "3");
    assert_holds(&mut project.run(), 7_000_004);
}
