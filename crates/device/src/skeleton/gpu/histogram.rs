//! Counts the elements in each bin, in one launch. Integer sums need no order, so they use atomics.

use super::{
    access::Access,
    combine,
    elements::{Values, elements},
};
use crate::{
    Region,
    arch::{self, atomic, memory::dynamic_shared, sync},
    atomic::{Number, Operation, Reach},
    memory,
    skeleton::{Arrays, HistogramSchedule, Logical, NO_BIN, PRIVATE_BINS_OFFSET, Space},
};

/// Evaluates `stages` at every element. The last block calls `finish` with each bin's count.
#[inline(always)]
pub unsafe fn histogram<const L: usize, const U: usize, I, O>(
    space: &Space,
    schedule: &HistogramSchedule,
    (inputs, outputs): (I, O),
    stages: impl Fn(Values<I>) -> (Values<O>, (u32, ())),
    finish: impl Fn(u64, (i64, ())),
) where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    let (bins, is_private) = (schedule.bins, schedule.is_private != 0);
    let own = |bin: u64| dynamic_shared() + PRIVATE_BINS_OFFSET + 4 * bin;
    // SAFETY: the skeletons' contract. Every bin is tested against `bins`, for which the launch has
    // room, and barriers part the atomics in shared memory from its plain accesses.
    unsafe {
        each_bin(if is_private { bins } else { 0 }, |bin| {
            memory::store(Region::Shared, own(bin), 0u32)
        });
        sync::block_barrier();
        sync::await_previous_kernel();
        elements::<L, U, 0, I, O, _>(
            space,
            &schedule.elements,
            (inputs, outputs, Logical::<0>),
            #[inline(always)]
            |values| {
                let (stored, (bin, ())) = stages(values);
                if u64::from(bin) < bins {
                    match is_private {
                        true => _ = atomic::add_u32(Region::Shared, own(bin.into()), 1),
                        false => _ = atomic::add_u64(Region::Global, schedule.total(bin.into()), 1),
                    }
                }
                (stored, u8::from(bin == NO_BIN))
            },
            |has_strayed| {
                if has_strayed != 0 {
                    arch::memory::signal(schedule.report[0], schedule.report[1]);
                }
            },
        );
        sync::block_barrier();
        each_bin(if is_private { bins } else { 0 }, |bin| {
            if let count @ 1.. = memory::load::<u32>(Region::Shared, own(bin)) {
                atomic::add_u64(Region::Global, schedule.total(bin), count.into());
            }
        });
        if combine::is_last_block(schedule.elements.partials.counters + 4, sync::grid_size()) {
            each_bin(bins, |bin| {
                let place = (Region::Global, Reach::Device);
                finish(
                    bin,
                    (
                        atomic::apply(
                            place,
                            Operation::Exchange,
                            Number::U64,
                            schedule.total(bin),
                            0,
                        ) as i64,
                        (),
                    ),
                );
            });
        }
    }
}

#[inline(always)]
fn each_bin(bins: u64, visit: impl Fn(u64)) {
    let mut bin = u64::from(sync::thread_index());
    while bin < bins {
        visit(bin);
        bin += u64::from(sync::block_size());
    }
}
