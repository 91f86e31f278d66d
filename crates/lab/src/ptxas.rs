//! Asks `ptxas` what a kernel takes, where there is no driver to ask.

use std::{collections::HashMap, env, ffi::OsString, fs, process::Command};

use kfuse_runtime::{Described, Ptx, Resources, Result, error};

pub(crate) struct Ptxas {
    program: OsString,
    capability: u32,
    modules: HashMap<String, String>,
}

impl Ptxas {
    /// `None` if there is no `ptxas`, or no PTX that a card of `capability` runs.
    pub fn find(ptx: Ptx, capability: u32) -> Option<Self> {
        let program = env::var_os("PTXAS").unwrap_or("ptxas".into());
        Command::new(&program).arg("--version").output().ok()?;
        let modules =
            ptx.modules(ptx.targets().filter(|&target| target <= capability).max()?).ok()?;
        Some(Self { program, capability, modules: modules.into_iter().collect() })
    }

    /// As the runtime does, this caps the registers only if a block would not fit otherwise.
    pub fn resources(&self, launch: &Described) -> Result<Option<Resources>> {
        let Some(module) = self.modules.get(launch.code.entry) else { return Ok(None) };
        let needs = (launch.geometry.threads, launch.is_streaming);
        let settled = Resources::settle(needs, None, |cap| Ok(((), self.assemble(module, cap)?)));
        settled.map(|((), resources)| Some(resources))
    }

    fn assemble(&self, module: &str, cap: Option<u32>) -> Result<Resources> {
        let run = || {
            let folder = tempfile::tempdir()?;
            fs::write(folder.path().join("kernel.ptx"), module)?;
            let mut command = Command::new(&self.program);
            let suffix = if module.contains(".target sm_90a") { "a" } else { "" };
            command
                .arg("--verbose")
                .arg(format!("--gpu-name=sm_{}{suffix}", self.capability))
                .args(cap.map(|cap| format!("--maxrregcount={cap}")));
            command
                .arg(folder.path().join("kernel.ptx"))
                .arg("-o")
                .arg(folder.path().join("kernel.cubin"))
                .output()
        };
        let output = run().map_err(|cause| error!(Fault, "cannot run ptxas: {cause}"))?;
        let log = String::from_utf8_lossy(&output.stderr);
        let number_before =
            |unit: &str| log.split_once(unit)?.0.split_whitespace().last()?.parse().ok();
        match (number_before(" registers"), number_before(" bytes stack frame")) {
            (Some(registers), Some(local_bytes)) => {
                Ok(Resources { registers, local_bytes, resident_blocks: None })
            }
            _ => Err(error!(
                Fault,
                "ptxas refuses the kernel; it must be from CUDA 12.1 or newer:\n{log}"
            )),
        }
    }
}
