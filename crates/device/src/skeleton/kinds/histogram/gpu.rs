//! Counts the elements in each bin, in one launch. Integer sums need no order, so they use atomics.

use super::PRIVATE_BINS_OFFSET;
use crate::skeleton::gpu::{Access, Values, combine};
use crate::skeleton::kinds::elements::gpu::own_elements;
use crate::{
    Region,
    arch::{self, atomic, memory::dynamic_shared, sync},
    atomic::{Number, Operation, Reach},
    memory,
    skeleton::{Arrays, HistogramSchedule, Logical, NO_BIN, Reduction, Space},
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
    sync::declare_512_threads();
    let (bins, is_private) = (schedule.bins, schedule.is_private != 0);
    let own = |bin: u64| dynamic_shared() + PRIVATE_BINS_OFFSET + 4 * bin;
    // SAFETY: the skeletons' contract. Every bin is tested against `bins`, for which the launch has
    // room, and barriers part the atomics in shared memory from its plain accesses.
    unsafe {
        each_bin(if is_private { bins + 1 } else { 0 }, |bin| {
            memory::store(Region::Shared, own(bin), 0u32)
        });
        sync::block_barrier();
        sync::await_previous_kernel();
        let (arrays, last) = ((inputs, outputs), bins as u32);
        let has_strayed = if is_private {
            // What has no bin goes to a spare one, which takes no branch.
            count::<L, U, I, O>(
                space,
                schedule,
                arrays,
                &stages,
                #[inline(always)]
                |bin| {
                    atomic::add_u32(Region::Shared, own(bin.min(last).into()), 1);
                },
            )
        } else {
            count::<L, 1, I, O>(
                space,
                schedule,
                arrays,
                &stages,
                #[inline(always)]
                |bin| {
                    if bin < last {
                        atomic::add_u64(Region::Global, schedule.total(bin.into()), 1);
                    }
                },
            )
        };
        if has_strayed {
            arch::memory::signal(schedule.report[0], schedule.report[1]);
        }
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

/// Calls `add` with the bin of each of this thread's elements, and says whether one was out of range.
#[inline(always)]
unsafe fn count<const L: usize, const U: usize, I, O>(
    space: &Space,
    schedule: &HistogramSchedule,
    arrays: (I, O),
    stages: &impl Fn(Values<I>) -> (Values<O>, (u32, ())),
    add: impl Fn(u32),
) -> bool
where
    I: Arrays<Lines: Access>,
    O: Arrays<Lines: Access>,
{
    // SAFETY: the skeletons' contract. The elements are shared out as a reduction's are.
    let state = unsafe {
        own_elements::<L, U, 0, I, O, Logical<0>>(
            space,
            &schedule.elements,
            arrays,
            #[inline(always)]
            |values| {
                let (stored, (bin, ())) = stages(values);
                add(bin);
                (stored, u8::from(bin == NO_BIN))
            },
        )
    };
    state.is_some_and(|it| Logical::<0>::finish(it, 0) != 0)
}

#[inline(always)]
fn each_bin(bins: u64, visit: impl Fn(u64)) {
    let mut bin = u64::from(sync::thread_index());
    while bin < bins {
        visit(bin);
        bin += u64::from(sync::block_size());
    }
}
