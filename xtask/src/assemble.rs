//! Assembles every kernel with `ptxas`, and refuses stack use and spills.

use std::{fs, path::Path, process::Command, thread};

use anyhow::{Context, Result, ensure};

use crate::cargo::target_dir;

/// A kernel whose name starts with this is declared a demonstration, and may use the stack.
const DEMONSTRATION: &str = "demo_";

/// Assembles the modules for `targets` that the builder left in `folder`.
pub fn run(ptxas: &Path, folder: &Path, targets: &str) -> Result<()> {
    let mut modules = fs::read_dir(folder)
        .with_context(|| {
            format!("cannot read {}: run `cargo clean`, and try again", folder.display())
        })?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    let is_wanted = |target: &str| targets.contains(target.trim_end_matches('a'));
    modules.retain(|module| target_of(module).is_some_and(is_wanted));
    ensure!(!modules.is_empty(), "there is no PTX to assemble: unset KFUSE_TARGETS");
    thread::scope(|scope| {
        let jobs: Vec<_> =
            modules.iter().map(|module| scope.spawn(|| assemble(ptxas, module))).collect();
        jobs.into_iter().try_for_each(|job| job.join().expect("assembling does not panic"))
    })
}

/// A module is named `CRATE.TARGET.ptx`.
fn target_of(module: &Path) -> Option<&str> {
    module.file_name()?.to_str()?.strip_suffix(".ptx")?.split('.').nth(1)
}

fn assemble(ptxas: &Path, module: &Path) -> Result<()> {
    let name = module.file_name().unwrap_or_default().to_string_lossy();
    let target = target_of(module).unwrap_or_default();
    // Other tests run meanwhile, and this takes the time that they leave.
    let mut command = Command::new("nice");
    command
        .args(["-n", "19"])
        .arg(ptxas)
        .args(["--verbose", "--split-compile=0", "--gpu-name", target, "--output-file"])
        .arg(target_dir().join("tools").join(format!("{name}.cubin")));
    let output = command.arg(module).output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "ptxas refuses {name}:\n{log}");
    // These notes say that `wgmma` was serialised, or that `setmaxnreg` was ignored.
    ensure!(!log.contains("(C75"), "ptxas slows a product in {name}:\n{log}");
    let (entries, faults) = review(&log);
    ensure!(entries > 0, "ptxas reports no kernel in {name}");
    ensure!(faults.is_empty(), "in {name}:\n{}", faults.join("\n"));
    println!("{name}: {entries} kernels assemble, with no stack and no spills");
    Ok(())
}

/// The number of entries in a log, and what is wrong with any of them.
fn review(log: &str) -> (usize, Vec<String>) {
    let entries: Vec<&str> = log.split("Compiling entry function '").skip(1).collect();
    let faults =
        entries.iter().filter(|entry| !entry.starts_with(DEMONSTRATION)).filter_map(|entry| {
            let frame = entry
                .lines()
                .find(|line| line.contains("stack frame"))
                .unwrap_or("no stack report")
                .trim();
            let is_clean =
                frame == "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";
            (!is_clean)
                .then(|| format!("{}: {frame}", entry.split('\'').next().unwrap_or_default()))
        });
    (entries.len(), faults.collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn stack_is_a_fault_except_in_a_demonstration() {
        let entry = |name: &str, stack: u32| {
            format!(
                "ptxas info : Compiling entry function '{name}' for 'sm_90'\n    {stack} bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
            )
        };
        let (entries, faults) = super::review(
            &[entry("clean", 0), entry("planted", 40), entry("demo_big", 80)].concat(),
        );
        assert_eq!((entries, faults.len()), (3, 1));
        assert!(faults[0].starts_with("planted: 40 bytes"));
    }
}
