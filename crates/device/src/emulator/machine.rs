//! The state of one emulated launch: its memory, and the history of each element.

use std::{cell::RefCell, ops::Range};

use super::{
    Allowance, Geometry, Races, TensorMap, fault,
    hopper::Barriers,
    matrix::Board,
    ordering::{Clocks, Stamp},
    scheduler::Yielder,
};

thread_local! {
    pub(super) static MACHINE: RefCell<Option<Machine>> = const { RefCell::new(None) };
}

/// Calls `body` on the running launch.
pub(super) fn with<R>(body: impl FnOnce(&mut Machine) -> R) -> R {
    MACHINE.with_borrow_mut(|machine| {
        body(machine.as_mut().expect("this function works only in a kernel: launch it on a device"))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    Atomic,
}

struct Area {
    allowance: Allowance,
    /// For each run of elements, the last access of each kind. Empty until one could race.
    history: Vec<[Stamp; 3]>,
    /// A run has 2 to this power. No access so far has touched only a part of one.
    run_bits: u32,
}

impl Area {
    fn new(allowance: Allowance) -> Self {
        Self { allowance, history: Vec::new(), run_bits: 4 }
    }

    /// The runs that make up these `elements`, after any splitting that this takes.
    fn runs(&mut self, elements: Range<usize>) -> Range<usize> {
        let bits = (elements.start | elements.end).trailing_zeros().min(self.run_bits);
        if bits < self.run_bits {
            let parts = |&run| std::iter::repeat_n(run, 1 << (self.run_bits - bits));
            (self.history, self.run_bits) = (self.history.iter().flat_map(parts).collect(), bits);
        }
        if self.history.is_empty() {
            let count = self.allowance.bytes / self.allowance.element_bytes;
            self.history.resize(count.div_ceil(1 << bits), Default::default());
        }
        elements.start >> bits..elements.end >> bits
    }
}

/// Which shared array of a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SharedName {
    Dynamic,
    Static { place: u64, bytes: usize },
}

struct SharedArray {
    rank: u32,
    name: SharedName,
    area: Area,
    _memory: Vec<u128>,
}

pub(super) struct Machine {
    pub geometry: Geometry,
    pub block: u32,
    pub thread: u32,
    pub yielder: *const Yielder,
    pub clocks: Clocks,
    /// Two for each warp of the cluster, and which of them each thread used last.
    pub boards: Vec<Board>,
    pub barriers: Barriers,
    pub tensor_maps: Vec<TensorMap>,
    turns: Vec<bool>,
    races: Races,
    global: Vec<Area>,
    shared: Vec<SharedArray>,
}

impl Machine {
    pub fn new(
        geometry: Geometry,
        (allowances, maps): (&[Allowance], &[TensorMap]),
        races: Races,
    ) -> Self {
        let areas = allowances.iter().copied().map(Area::new);
        let (clocks, yielder) = (Clocks::new(geometry), std::ptr::null());
        let (global, shared) = (areas.collect(), Vec::new());
        Self {
            geometry,
            block: 0,
            thread: 0,
            yielder,
            clocks,
            boards: Vec::new(),
            barriers: Barriers::default(),
            tensor_maps: maps.to_vec(),
            turns: Vec::new(),
            races,
            global,
            shared,
        }
    }

    /// The board for the running thread's next exchange.
    pub fn next_board(&mut self) -> usize {
        let Geometry { threads, cluster, .. } = self.geometry;
        let thread = (self.rank() * threads + self.thread) as usize;
        self.turns.resize((threads * cluster) as usize, false);
        self.boards.resize(2 * self.turns.len().div_ceil(32), Board::default());
        self.turns[thread] ^= true;
        thread / 32 * 2 + usize::from(self.turns[thread])
    }

    pub fn start_cluster(&mut self) {
        self.shared.clear();
        self.barriers = Barriers::default();
        self.clocks.start_cluster();
    }

    pub fn stamp(&self) -> Stamp {
        self.clocks.stamp(self.block, self.thread)
    }

    pub fn rank(&self) -> u32 {
        self.geometry.rank(self.block)
    }

    /// The address of a shared array of block `rank`. It starts as NaNs, to expose early reads.
    pub fn shared_array(&mut self, rank: u32, name: SharedName) -> u64 {
        if let Some(found) =
            self.shared.iter().find(|array| (array.rank, array.name) == (rank, name))
        {
            return found.area.allowance.address;
        }
        let bytes = match name {
            SharedName::Dynamic => self.geometry.shared_bytes as usize,
            SharedName::Static { bytes, .. } => bytes,
        };
        let mut memory = vec![u128::MAX; bytes.div_ceil(16)];
        let address = memory.as_mut_ptr() as u64;
        let allowance = Allowance { address, bytes, element_bytes: 1, is_writable: true };
        self.shared.push(SharedArray { rank, name, area: Area::new(allowance), _memory: memory });
        address
    }

    /// The number of the array that allows an access to the bytes `touched`; shared ones come first.
    pub fn find(&self, access: Access, touched: &Range<u64>) -> usize {
        let allows = |Area { allowance, .. }: &Area| {
            allowance.address <= touched.start
                && touched.end <= allowance.address + allowance.bytes as u64
                && (allowance.is_writable || access == Access::Read)
        };
        let found = self.shared.iter().position(|array| allows(&array.area));
        let found =
            found.or_else(|| Some(self.shared.len() + self.global.iter().position(allows)?));
        found.unwrap_or_else(|| {
            let bytes = touched.end.wrapping_sub(touched.start);
            fault(format!("out of bounds: a {bytes}-byte {} outside every array", access.name()))
        })
    }

    /// Checks an access to the bytes `touched`.
    pub fn access(&mut self, access: Access, touched: Range<u64>) {
        let (current, number) = (self.stamp(), self.find(access, &touched));
        let area = match number.checked_sub(self.shared.len()) {
            Some(number) => &mut self.global[number],
            None => &mut self.shared[number].area,
        };
        let Allowance { address, element_bytes, is_writable, .. } = area.allowance;
        if !is_writable || self.races == Races::Ignored {
            return;
        }
        let offsets = (touched.start - address) as usize..(touched.end - address) as usize;
        // A division is slow, and shared memory needs none.
        let elements = match element_bytes {
            ..=1 => offsets,
            size => offsets.start / size..offsets.end.div_ceil(size),
        };
        // The runs of one vector mostly have one history, which then needs one check.
        let mut checked: Option<([Stamp; 3], Stamp)> = None;
        for run in area.runs(elements) {
            let history = &mut area.history[run];
            if let Some((before, after)) = &checked
                && before == history
            {
                history[access as usize] = *after;
                continue;
            }
            for other in [Access::Read, Access::Write, Access::Atomic] {
                let earlier = history[other as usize];
                let conflicts = other != access || access == Access::Write;
                if conflicts && !self.clocks.is_ordered(earlier, current) {
                    fault(format!(
                        "race: a {} at byte {} of an array, with no barrier since a {} there by thread {} of block {}",
                        access.name(),
                        (run << area.run_bits) * element_bytes,
                        other.name(),
                        earlier.thread,
                        earlier.block
                    ));
                }
            }
            let after = self.clocks.merged(history[access as usize], current);
            checked = Some((*history, after));
            history[access as usize] = after;
        }
    }
}

impl Access {
    fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Atomic => "atomic update",
        }
    }
}
