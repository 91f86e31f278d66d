//! Which earlier accesses are ordered before the running thread's.
//!
//! A clock ticks at every barrier and fence. Each access is stamped with it, and is ordered before
//! a later one if the two threads have passed a barrier together since.

use super::Geometry;

/// The smallest group that holds two threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    #[default]
    Thread,
    Warp,
    Block,
    Cluster,
    Grid,
}

/// An access, standing for all unordered ones of its kind by threads within `spread` of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Stamp {
    /// Zero if there has been none.
    pub time: u32,
    pub block: u32,
    pub thread: u16,
    pub spread: Scope,
    /// Whether it also stands for accesses by finished blocks, each of which has released them.
    has_released_peers: bool,
}

#[derive(Clone, Copy, Default)]
struct Handover {
    /// The thread's last fence, and its block's last barrier before that.
    fenced: Option<(u32, u32)>,
    has_used_atomic: bool,
    has_acquired: bool,
}

pub(super) struct Clocks {
    geometry: Geometry,
    now: u32,
    /// The last barrier of each warp and block of the running cluster, and of the cluster.
    warps: Vec<u32>,
    blocks: Vec<u32>,
    cluster: u32,
    threads: Vec<Handover>,
    /// For each block of the grid: the threads that released, with their fences.
    released: Vec<Vec<(u16, (u32, u32))>>,
}

impl Clocks {
    pub fn new(geometry: Geometry) -> Self {
        let released = vec![Vec::new(); geometry.blocks as usize];
        let (warps, blocks, threads) = Default::default();
        Self { geometry, now: 1, warps, blocks, cluster: 0, threads, released }
    }

    pub fn start_cluster(&mut self) {
        let Geometry { threads, cluster, .. } = self.geometry;
        self.warps = vec![0; (threads.div_ceil(32) * cluster) as usize];
        self.blocks = vec![0; cluster as usize];
        self.threads = vec![Handover::default(); (threads * cluster) as usize];
        self.cluster = 0;
    }

    pub fn stamp(&self, block: u32, thread: u32) -> Stamp {
        Stamp { time: self.now, block, thread: thread as u16, ..Stamp::default() }
    }

    /// Records that the `scope` around `member` has passed a barrier.
    pub fn pass_barrier(&mut self, scope: Scope, member: Stamp) {
        self.now += 1;
        let (rank, warp, _) = self.indices(member);
        let threads = self.geometry.threads as usize;
        match scope {
            Scope::Warp => self.warps[warp] = self.now,
            Scope::Block => {
                self.blocks[rank] = self.now;
                let block = &mut self.threads[rank * threads..][..threads];
                let has_acquired = block.iter().any(|thread| thread.has_acquired);
                block.iter_mut().for_each(|thread| thread.has_acquired = has_acquired);
            }
            _ => self.cluster = self.now,
        }
    }

    pub fn fence(&mut self, by: Stamp) {
        self.now += 1;
        let (rank, _, thread) = self.indices(by);
        let thread = &mut self.threads[thread];
        thread.fenced = Some((self.now, self.blocks[rank].max(self.cluster)));
        thread.has_acquired |= thread.has_used_atomic;
    }

    pub fn use_atomic(&mut self, by: Stamp) {
        let (_, _, thread) = self.indices(by);
        let thread = &mut self.threads[thread];
        thread.has_used_atomic = true;
        self.released[by.block as usize].extend(thread.fenced.take().map(|at| (by.thread, at)));
    }

    /// One stamp that stands for both accesses.
    #[inline]
    pub fn merged(&self, earlier: Stamp, current: Stamp) -> Stamp {
        if self.is_ordered(earlier, current) {
            return current;
        }
        match self.is_released_to(earlier, current) {
            true => Stamp { has_released_peers: true, ..current },
            false => Stamp {
                spread: self.distance(earlier, current),
                has_released_peers: earlier.has_released_peers,
                ..current
            },
        }
    }

    fn distance(&self, earlier: Stamp, current: Stamp) -> Scope {
        let cluster = self.geometry.cluster;
        let apart = match (earlier.block == current.block, earlier.thread ^ current.thread) {
            (true, 0) => Scope::Thread,
            (true, ..32) => Scope::Warp,
            (true, _) => Scope::Block,
            _ if cluster > 1 && earlier.block / cluster == current.block / cluster => {
                Scope::Cluster
            }
            _ => Scope::Grid,
        };
        apart.max(earlier.spread)
    }

    #[inline]
    pub fn is_ordered(&self, earlier: Stamp, current: Stamp) -> bool {
        earlier.time == 0 || self.has_passed(earlier, current)
    }

    #[inline(always)]
    fn has_passed(&self, earlier: Stamp, current: Stamp) -> bool {
        let (rank, warp, thread) = self.indices(current);
        let has_acquired = self.threads[thread].has_acquired;
        if earlier.has_released_peers && !has_acquired {
            return false;
        }
        let barrier = match self.distance(earlier, current) {
            Scope::Thread => return true,
            Scope::Warp => self.warps[warp].max(self.blocks[rank]).max(self.cluster),
            Scope::Block => self.blocks[rank].max(self.cluster),
            Scope::Cluster => self.cluster,
            Scope::Grid => 0,
        };
        earlier.time < barrier || has_acquired && self.is_released_to(earlier, current)
    }

    /// Whether another block made the access, and has since used a fence and an atomic.
    fn is_released_to(&self, earlier: Stamp, current: Stamp) -> bool {
        let covers = |&(by, (fence, barrier)): &(u16, (u32, u32))| {
            let is_own = by == earlier.thread && earlier.spread == Scope::Thread;
            earlier.time < if is_own { fence } else { barrier }
        };
        earlier.block != current.block
            && earlier.spread <= Scope::Block
            && self.released[earlier.block as usize].iter().any(covers)
    }

    /// The block, warp and thread of `stamp`, counted within the running cluster.
    fn indices(&self, stamp: Stamp) -> (usize, usize, usize) {
        let (threads, rank) = (self.geometry.threads, self.geometry.rank(stamp.block));
        let thread = u32::from(stamp.thread);
        let warp = rank * threads.div_ceil(32) + thread / 32;
        (rank as usize, warp as usize, (rank * threads + thread) as usize)
    }
}
