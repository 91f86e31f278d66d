//! Launching a hand-written kernel.

use kfuse_device::emulator::Geometry;

use crate::{
    Argument, Backend, Code, Device, Result,
    command::{Command, Launch, Origin},
    error, require,
};

/// The most blocks in a grid.
pub(crate) const MAX_BLOCKS: usize = i32::MAX as usize;
/// The most blocks along y or z.
const MAX_ACROSS: usize = 65_535;
/// The most threads of a block along z.
const MAX_DEPTH: usize = 64;

/// How many threads run a hand-written kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    blocks: [usize; 3],
    threads: [usize; 3],
    shared_bytes: usize,
}

impl Grid {
    /// `blocks` blocks of `threads` threads. A block has 1 to 1,024; a grid of none does nothing.
    pub const fn new(blocks: usize, threads: usize) -> Self {
        Self::new_3d([blocks, 1, 1], [threads, 1, 1])
    }

    /// The same along x and y. A grid has at most 65,535 blocks along y.
    pub const fn new_2d(blocks: [usize; 2], threads: [usize; 2]) -> Self {
        Self::new_3d([blocks[0], blocks[1], 1], [threads[0], threads[1], 1])
    }

    /// The same along x, y and z. Along z, a grid has at most 65,535 blocks, and a block 64 threads.
    pub const fn new_3d(blocks: [usize; 3], threads: [usize; 3]) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// The fewest blocks of `threads` threads that give each of `elements` a thread.
    pub const fn covering(elements: usize, threads: usize) -> Self {
        Self::new(if threads == 0 { 0 } else { elements.div_ceil(threads) }, threads)
    }

    /// Gives each block this much dynamic shared memory.
    pub const fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    /// The launch's shape, if it is within the limits of a GPU. `name` is the kernel's.
    #[doc(hidden)]
    pub fn geometry(&self, name: &str) -> Result<Geometry> {
        let count = |lengths: [usize; 3]| lengths.into_iter().fold(1, usize::saturating_mul);
        let (blocks, threads) = (count(self.blocks), count(self.threads));
        let ([_, grid_yz @ ..], [_, block_yz @ ..]) = (self.blocks, self.threads);
        require!(
            (1..=1024).contains(&threads),
            "`{name}`: a block has 1 to 1024 threads, not {threads}"
        );
        require!(
            block_yz[1] <= MAX_DEPTH,
            "`{name}`: a block has at most {MAX_DEPTH} threads along z, not {}",
            block_yz[1]
        );
        require!(
            blocks <= MAX_BLOCKS,
            "`{name}`: a grid has at most {MAX_BLOCKS} blocks, not {blocks}"
        );
        require!(
            grid_yz.iter().all(|&length| length <= MAX_ACROSS),
            "`{name}`: a grid has at most {MAX_ACROSS} blocks along y and z, not {grid_yz:?}: put the long axis along x"
        );
        Ok(Geometry {
            blocks: blocks as u32,
            threads: threads as u32,
            cluster: 1,
            shared_bytes: self.shared_bytes.try_into().unwrap_or(u32::MAX),
            grid_yz: grid_yz.map(|length| length.max(1) as u32),
            block_yz: block_yz.map(|length| length as u32),
        })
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
    grid: Grid,
    arguments: &[Argument],
) -> Result<()> {
    let code = code.ok_or_else(|| {
        error!(Input, "`{name}` is not compiled for these types: add them to its `#[kernel(…)]`")
    })?;
    // SAFETY: the caller's: the arguments and the grid suit the kernel.
    unsafe { complete(device, Launch::new(code, name), grid, arguments) }
}

/// Gives `launch` its grid and a word for each of `arguments`, and queues it.
///
/// # Safety
/// As for [`launch`].
pub(crate) unsafe fn complete(
    device: &Device,
    mut launch: Launch,
    grid: Grid,
    arguments: &[Argument],
) -> Result<()> {
    let name = launch.label;
    launch.geometry = grid.geometry(name)?;
    let most = match device.backend() {
        Backend::Cpu => kfuse_plan::occupancy::Limits::of(90).shared_bytes,
        _ => device.info().shared_bytes,
    };
    require!(
        grid.shared_bytes <= most,
        "`{name}`: a block has at most {most} bytes of shared memory here, not {}",
        grid.shared_bytes
    );
    for argument in arguments {
        match argument {
            Argument::Number(_, bits) => launch.parameters.push(*bits),
            Argument::Read(view) | Argument::Write(view) => {
                let (address, bytes) = view.contiguous_on(device, name)?;
                launch.parameters.push(address);
                launch.traffic += bytes;
                if device.backend() != Backend::Cuda {
                    launch.allowances.push(view.allowance(matches!(argument, Argument::Write(_))));
                }
            }
        }
    }
    if launch.code.origin == Origin::HandWritten {
        let arrays = arguments.iter().filter_map(Argument::view);
        launch.parameters.extend(arrays.map(|view| view.shape().elements() as u64));
    }
    if launch.geometry.blocks == 0 {
        return Ok(());
    }
    let buffers = arguments.iter().filter_map(Argument::view).map(|view| view.buffer());
    // SAFETY: the caller vouches that the kernel keeps to its arguments, and each address is that
    // of a view on this device, in `buffers`.
    unsafe { device.submit(&mut device.engine(), &Command::Launch(launch), buffers) }
}
