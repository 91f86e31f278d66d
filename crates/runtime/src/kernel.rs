//! Launching a hand-written kernel.

use kfuse_device::emulator::Geometry;

use crate::{
    Argument, Backend, Code, Device, Result,
    command::{Command, Launch, Origin},
    error, require,
};

/// The most blocks in a grid.
pub(crate) const MAX_BLOCKS: usize = i32::MAX as usize;

/// How many threads run a hand-written kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    blocks: usize,
    threads: usize,
}

impl Grid {
    /// `blocks` blocks of `threads` threads. A block has 1 to 1,024; a grid of none does nothing.
    pub const fn new(blocks: usize, threads: usize) -> Self {
        Self { blocks, threads }
    }

    /// The fewest blocks of `threads` threads that give each of `elements` a thread.
    pub const fn covering(elements: usize, threads: usize) -> Self {
        Self::new(if threads == 0 { 0 } else { elements.div_ceil(threads) }, threads)
    }
}

/// What `#[kernel]`'s `launch` calls. `code` is `None` for types that were not compiled.
///
/// # Safety
/// `arguments` are the kernel's parameters, and its conditions hold for them and for `grid`.
pub unsafe fn launch(
    device: &Device,
    name: &'static str,
    code: Option<&'static Code>,
    Grid { blocks, threads }: Grid,
    arguments: &[Argument],
) -> Result<()> {
    let code = code.ok_or_else(|| {
        error!(Input, "`{name}` is not compiled for these types: add them to its `#[kernel(…)]`")
    })?;
    require!(
        (1..=1024).contains(&threads),
        "`{name}`: a block has 1 to 1024 threads, not {threads}"
    );
    require!(
        blocks <= MAX_BLOCKS,
        "`{name}`: a grid has at most {MAX_BLOCKS} blocks, not {blocks}"
    );
    let mut launch = Launch::new(code, name);
    launch.geometry =
        Geometry { blocks: blocks as u32, threads: threads as u32, ..launch.geometry };
    for argument in arguments {
        match argument {
            Argument::Number(_, bits) => launch.parameters.push(*bits),
            Argument::Read(view) | Argument::Write(view) => {
                let (address, bytes) = view.contiguous_on(device, name)?;
                launch.parameters.push(address);
                launch.traffic += bytes;
                if device.backend() == Backend::Emulator {
                    launch.allowances.push(view.allowance(matches!(argument, Argument::Write(_))));
                }
            }
        }
    }
    if code.origin == Origin::HandWritten {
        let arrays = arguments.iter().filter_map(Argument::view);
        launch.parameters.extend(arrays.map(|view| view.shape().elements() as u64));
    }
    if blocks == 0 {
        return Ok(());
    }
    let buffers = arguments.iter().filter_map(Argument::view).map(|view| view.buffer());
    // SAFETY: the caller's; each address is that of a view on this device.
    unsafe { device.submit(&mut device.engine(), &Command::Launch(launch), buffers) }
}
