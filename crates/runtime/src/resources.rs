//! What a compiled kernel takes, and the cap on its registers.

use crate::Result;

/// The registers that a block can have, on every card since Turing.
const REGISTERS: u32 = 65_536;

/// What a compiled kernel takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// Registers for each thread.
    pub registers: usize,
    /// Stack for each thread, which holds what is spilled.
    pub local_bytes: usize,
    /// The blocks that fit on a multiprocessor, if the driver was asked.
    pub resident_blocks: Option<usize>,
}

impl Resources {
    /// What `compile` gives under the cap on registers that suits blocks of `threads`.
    ///
    /// Left alone, the compiler picks registers well, with two exceptions. It may pick too many for a
    /// large block. And a few over 64 cost a streaming kernel a quarter of its warps.
    pub fn settle<T>(
        (threads, is_streaming): (u32, bool),
        cap: Option<u32>,
        mut compile: impl FnMut(Option<u32>) -> Result<(T, Self)>,
    ) -> Result<(T, Self)> {
        // Warps get registers four at a time, and a thread gets them in eights.
        let (first, fitting) =
            (compile(cap)?, REGISTERS / threads.max(1).next_multiple_of(128) / 8 * 8);
        if first.1.registers > fitting as usize {
            return compile(Some(fitting));
        }
        if is_streaming && cap.is_none() && (65..=80).contains(&first.1.registers) {
            let tighter = compile(Some(64))?;
            if tighter.1.local_bytes == first.1.local_bytes {
                return Ok(tighter);
            }
            // A seventh block of 128 threads is worth two spilled registers.
            if first.1.registers > 72 && threads <= 128 {
                let tighter = compile(Some(72))?;
                if tighter.1.local_bytes <= first.1.local_bytes + 8 {
                    return Ok(tighter);
                }
            }
        }
        Ok(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cap that is settled on for a kernel that takes `free` registers, and spills below `least`.
    fn settled(launch: (u32, bool), cap: Option<u32>, [free, least]: [u32; 2]) -> Option<u32> {
        let compile = |cap: Option<u32>| {
            let registers = cap.unwrap_or(free).min(free);
            let local_bytes = 4 * least.saturating_sub(registers) as usize;
            Ok((
                cap,
                Resources { registers: registers as usize, local_bytes, resident_blocks: None },
            ))
        };
        Resources::settle(launch, cap, compile).unwrap().0
    }

    #[test]
    fn registers_are_capped_to_fit_a_block_or_where_more_warps_come_free() {
        assert_eq!(settled((1024, false), None, [90, 90]), Some(64));
        assert_eq!(settled((384, false), None, [168, 168]), None);
        assert_eq!(settled((256, true), None, [70, 60]), Some(64));
        assert_eq!(settled((256, true), None, [70, 68]), None);
        assert_eq!(settled((128, true), None, [80, 74]), Some(72));
        assert_eq!(settled((128, true), None, [80, 75]), None);
        assert_eq!(settled((256, true), None, [80, 74]), None);
        assert_eq!(settled((256, false), None, [70, 60]), None);
        assert_eq!(settled((256, true), Some(128), [70, 60]), Some(128));
    }
}
