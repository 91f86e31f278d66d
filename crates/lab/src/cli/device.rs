//! The options that choose a device.

use clap::Args;
use kfuse_runtime::{Backend, Device, Ptx, Result, require};

#[derive(Args)]
#[group(id = "device-options")]
pub(super) struct Options {
    /// cuda, cpu or emulator [default: cuda where there is a GPU]
    #[arg(long, value_name = "B")]
    pub backend: Option<Backend>,
    /// Which GPU to use, counted from 0
    #[arg(long, value_name = "N", value_parser = parse_index)]
    device: Option<usize>,
}

fn parse_index(text: &str) -> Result<usize, &'static str> {
    text.parse().map_err(|_| "give a GPU's number, from 0; --backend chooses cuda or cpu")
}

/// For the commands that have no `--backend`.
pub(super) fn parse_gpu(text: &str) -> Result<usize, &'static str> {
    text.parse().map_err(|_| "give a GPU's number, from 0; this command is about GPUs alone")
}

impl Options {
    pub fn open(&self, ptx: Ptx) -> Result<Device> {
        open_device(ptx, self.backend, self.device)
    }
}

/// Opens the device that the options `--backend` and `--device` ask for, as kfuse's own commands do.
pub fn open_device(ptx: Ptx, backend: Option<Backend>, index: Option<usize>) -> Result<Device> {
    match (backend, index) {
        (None, None) => {
            let device = Device::best(ptx)?;
            let was_expected = Device::is_built_for_cuda() || Device::has_nvidia_driver();
            if device.backend() != Backend::Cuda && was_expected {
                Device::cuda(ptx, 0).err().inspect(|why| kfuse_runtime::note!("note: {why}"));
            }
            Ok(device)
        }
        (None | Some(Backend::Cuda), index) => Device::cuda(ptx, index.unwrap_or(0)),
        (Some(backend), index) => {
            require!(
                index.is_none(),
                "--device chooses a GPU, and the {backend} back end has none: drop one of them"
            );
            Ok(if backend == Backend::Emulator { Device::emulator() } else { Device::cpu() })
        }
    }
}
