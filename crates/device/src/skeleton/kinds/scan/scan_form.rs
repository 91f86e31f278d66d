//! What each variant of a scan knows of its launch when it is compiled. All give the same bits.

/// log₂ of the threads in a full block.
pub(super) const BLOCK_BITS: u32 = 8;

/// A variant. What it leaves as `None`, it reads from the schedule.
pub trait Form {
    /// Whether every chunk is whole and aligned, on one row axis, and 32 bits count them.
    const BY_VECTORS: bool = true;
    /// log₂ of the lines that neighbouring threads take.
    const ACROSS_BITS: Option<u32> = Some(0);
    /// log₂ of the threads that share a line, in a full block.
    const THREAD_BITS: Option<u32> = None;
    /// Whether each tile has a block of its own.
    const IS_CHAINED: Option<bool> = Some(false);
    /// The threads among which each thread's chunks are spread.
    const SPREAD: u32 = 1;
}

/// Any operands.
#[derive(Debug)]
pub struct General;

impl Form for General {
    const BY_VECTORS: bool = false;
    const ACROSS_BITS: Option<u32> = None;
    const IS_CHAINED: Option<bool> = None;
}

/// Lines that each stay in one block.
#[derive(Debug)]
pub struct Vectors;

impl Form for Vectors {}

/// Lines of one tile, with a thread for each of the `ITEMS` chunks that another form's thread takes.
#[derive(Debug)]
pub struct Spread<const ITEMS: usize>;

impl<const ITEMS: usize> Form for Spread<ITEMS> {
    const SPREAD: u32 = ITEMS as u32;
}

/// Long lines.
#[derive(Debug)]
pub struct Chained;

impl Form for Chained {
    const THREAD_BITS: Option<u32> = Some(BLOCK_BITS);
    const IS_CHAINED: Option<bool> = Some(true);
}

/// A warp of neighbouring lines, which needs no shuffles.
#[derive(Debug)]
pub struct Across;

impl Form for Across {
    const BY_VECTORS: bool = false;
    const ACROSS_BITS: Option<u32> = Some(5);
    const THREAD_BITS: Option<u32> = Some(BLOCK_BITS - 5);
    const IS_CHAINED: Option<bool> = None;
}
