//! Gives enough stack to a kernel that calls through pointers, as one that formats text does.
//!
//! For such a kernel `ptxas` counts only the entry's own frame, and the driver gives 1 KiB, while
//! printing a float takes 3 KiB. So the entry gets an array in its frame, and its calls use that.

use crate::unit::{Item, Kind};

/// Room for what the functions spill.
const MARGIN: usize = 2048;
/// A block of 1,024 threads fits with so many, and formatting would take 255.
const REGISTERS: u32 = 64;

/// The bytes to reserve for a kernel that reaches `items`, if it calls through a pointer.
pub(crate) fn needed<'a>(items: impl Iterator<Item = &'a Item> + Clone) -> Option<usize> {
    let frame = |item: &Item| {
        item.text.split_once("__local_depot[")?.1.split(']').next()?.parse::<usize>().ok()
    };
    let is_indirect = items.clone().any(|item| item.text.contains(".callprototype"));
    let frames = items.filter(|item| item.kind == Kind::Function).filter_map(frame);
    is_indirect.then(|| (frames.sum::<usize>() + MARGIN).next_multiple_of(16))
}

/// `entry`, with the stack pointer moved to the top of such an array. After a `stackrestore`,
/// `ptxas` reaches the entry's own variables through another register.
pub(crate) fn reserved(entry: &str, bytes: usize) -> String {
    let start = format!(
        "\n.maxnreg {REGISTERS}\n{{\n\t{{ .local .align 16 .b8 __room[{bytes}]; .reg .b64 %top; \
         mov.u64 %top, __room; add.u64 %top, %top, {bytes}; stackrestore.u64 %top; }}\n"
    );
    entry.replacen("\n{\n", &start, 1)
}
