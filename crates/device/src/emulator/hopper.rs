//! Hopper's barriers and tensor memory accelerator, as in `ptx/hopper.rs`.
//!
//! A shared address is an offset into the block's dynamic memory. Copies and products take effect at
//! once, and only their bounds are checked: a stage that is used out of turn shows as a wrong sum.

use std::collections::HashMap;

use super::{
    cluster, fault,
    machine::{self, Access},
    memory::{dynamic_shared, dynamic_shared_bytes},
    scheduler::WaitKind,
    sync::wait,
};

pub(crate) const IS_PRESENT: bool = true;

pub(super) const LINE_BYTES: u32 = 128;

/// Eight bytes of shared memory that count arrivals, lap after lap.
#[derive(Clone, Copy)]
pub(crate) struct Barrier(pub u32);

/// The open barriers of a cluster, by block and address.
#[derive(Default)]
pub(super) struct Barriers(HashMap<(u32, u32), Lap>);

struct Lap {
    number: u32,
    arrivals: u32,
    /// The arrivals and the bytes that it still waits for.
    awaited: (i64, i64),
}

impl Barriers {
    pub fn has_ended(&self, block: u32, Barrier(address): Barrier, lap: u32) -> bool {
        self.0.get(&(block, address)).is_some_and(|current| current.number % 2 != lap % 2)
    }
}

impl Barrier {
    pub unsafe fn open(self, arrivals: u32) {
        shared(self.0, 8);
        let lap = Lap { number: 0, arrivals, awaited: (arrivals.into(), 0) };
        machine::with(|machine| machine.barriers.0.insert((machine.block, self.0), lap));
    }

    pub unsafe fn expect(self, bytes: u32) {
        self.count(own_rank(), 1, -i64::from(bytes));
    }

    pub unsafe fn arrive_if(self, arrives: bool) {
        if arrives {
            self.count(own_rank(), 1, 0);
        }
    }

    pub unsafe fn arrive_after_copies(self) {
        self.count(own_rank(), 1, 0);
    }

    pub unsafe fn arrive_in_if(self, rank: u32, arrives: bool) {
        if arrives {
            self.count(rank, 1, 0);
        }
    }

    #[track_caller]
    pub unsafe fn wait(self, lap: u32) {
        wait(WaitKind::Lap(self, lap));
    }

    fn count(self, rank: u32, arrivals: i64, bytes: i64) {
        machine::with(|machine| {
            let block = machine.block - machine.rank() + rank;
            let Some(lap) = machine.barriers.0.get_mut(&(block, self.0)) else {
                fault("it arrives at a barrier that is not open".into())
            };
            lap.awaited = (lap.awaited.0 - arrivals, lap.awaited.1 - bytes);
            if lap.awaited == (0, 0) {
                (lap.number, lap.awaited.0) = (lap.number + 1, lap.arrivals.into());
            }
        });
    }
}

fn own_rank() -> u32 {
    machine::with(|machine| machine.rank())
}

pub(crate) fn fence_barriers() {}

pub(crate) fn declare_bounds<const THREADS: u32, const BLOCKS: u32>() {}

pub(crate) fn fence_stores() {}

pub(crate) fn shared_start() -> u32 {
    0
}

pub(crate) unsafe fn give_up_registers<const KEPT: u32>() {}

pub(crate) unsafe fn take_registers<const WANTED: u32>() {}

pub(crate) unsafe fn prefetch(address: u64) {
    machine::with(|machine| machine.find(Access::Read, &(address..address + 1)));
}

pub(crate) unsafe fn prefetch_map(map: u64) {
    if machine::with(|machine| map as usize >= machine.tensor_maps.len()) {
        fault(format!("out of bounds: the launch has no tensor map {map}"));
    }
}

pub(crate) unsafe fn start_box(map: u64, (row, column): (u32, u32), to: u32, barrier: Barrier) {
    copy(map as usize, &[column, row], [0; 2], (own_rank(), to), barrier);
}

pub(crate) unsafe fn prefetch_box(map: u64, _: (u32, u32)) {
    // SAFETY: this only checks the number.
    unsafe { prefetch_map(map) }
}

pub(crate) unsafe fn start_square(map: u64, first: [u32; 3], to: u32, barrier: Barrier) {
    copy(map as usize, &first, [0; 2], (own_rank(), to), barrier);
}

pub(crate) unsafe fn start_box_to_both(
    map: u64,
    (row, column): (u32, u32),
    to: u32,
    barrier: Barrier,
) {
    (0..2).for_each(|rank| copy(map as usize, &[column, row], [0; 2], (rank, to), barrier));
}

pub(crate) unsafe fn start_square_to_both(map: u64, first: [u32; 3], to: u32, barrier: Barrier) {
    (0..2).for_each(|rank| copy(map as usize, &first, [0; 2], (rank, to), barrier));
}

pub(crate) unsafe fn start_pixels(first: [u32; 4], reach: [u32; 2], to: u32, barrier: Barrier) {
    copy(0, &first, reach, (own_rank(), to), barrier);
}

/// The host's address of `bytes` at `address`.
fn shared(address: u32, bytes: u32) -> *mut u8 {
    if u64::from(address) + u64::from(bytes) > dynamic_shared_bytes().into() {
        fault(format!("out of bounds: {bytes} bytes at {address} in shared memory"));
    }
    (dynamic_shared() + u64::from(address)) as *mut u8
}

/// The host's address of the lines of a stage, which start where the swizzle does.
pub(super) fn lines(address: u32, count: u32) -> *mut u8 {
    if !address.is_multiple_of(8 * LINE_BYTES) {
        fault("misaligned: swizzled lines start on 1,024 bytes".into());
    }
    shared(address, count * LINE_BYTES)
}

/// The place of a byte among swizzled lines.
pub(super) fn swizzled(line: u32, byte: u32) -> usize {
    (line * LINE_BYTES + (byte ^ (line % 8 * 16))) as usize
}

#[inline(never)]
fn copy(map: usize, first: &[u32], reach: [u32; 2], (rank, to): (u32, u32), barrier: Barrier) {
    let map = machine::with(|machine| machine.tensor_maps[map].clone());
    let to = cluster::address_in(rank, lines(to, map.lines) as u64) as *mut u8;
    let size = u64::from(LINE_BYTES / map.piece);
    let inside = size * map.lengths[0].saturating_sub(first[0].into()).min(map.piece.into());
    for line in 0..map.lines {
        let mut bytes = [0u8; LINE_BYTES as usize];
        if let Some(source) = map.line(&first[1..], reach, line).filter(|_| inside > 0) {
            let from = map.address + source + size * u64::from(first[0]);
            if !from.is_multiple_of(size) {
                fault("misaligned: a tensor map's line starts within an element".into());
            }
            machine::with(|machine| machine.access(Access::Read, from..from + inside));
            // SAFETY: `access` found these bytes in an array, and they are at most a line.
            unsafe { bytes.as_mut_ptr().copy_from(from as _, inside as usize) };
        }
        for (byte, vector) in (0..).step_by(16).zip(bytes.as_chunks::<16>().0) {
            // SAFETY: `lines` checked the target.
            unsafe { to.add(swizzled(line, byte)).cast::<[u8; 16]>().write(*vector) };
        }
    }
    barrier.count(rank, 0, (map.lines * LINE_BYTES).into());
}
