//! The commands of a framework's earlier calls.
//!
//! A model calls with the same shapes again and again, and its allocator hands out the same addresses.
//! Commands follow from those alone, so such a call needs no checking and no planning.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Lent, LentArray, Plan, Request};
use crate::{command::Command, tuning::Tuning};

/// Past so many words, which are 16 MiB, all calls are forgotten. That holds over ten thousand launches.
const MOST_WORDS: usize = 2 << 20;

/// All that a call's commands depend on, but for where its scratch lies.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key(Plan, Tuning, SmallVec<[u64; 48]>);

/// What a call queued, and the scratch that it had.
pub(super) struct Queued {
    pub commands: Vec<Command>,
    pub scratch_address: u64,
    pub scratch_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Remembered {
    calls: FxHashMap<Key, Arc<Queued>>,
    words: usize,
}

impl Key {
    pub fn new(request: &Request, operands: &[Lent]) -> Self {
        let Request { pipeline, precision, plan, tuning } = *request;
        let mut words =
            SmallVec::from_slice(&[std::ptr::from_ref(pipeline) as u64, precision as u64]);
        for operand in operands {
            // Each part starts with its counts, so no two calls give the same words.
            match *operand {
                Lent::Number(dtype, bits) => words.extend_from_slice(&[0, dtype as u64, bits]),
                Lent::Array(_) => words.push(1),
                Lent::List(ref members) => words.push(2 + members.len() as u64),
            }
            for LentArray { dtype, address, shape, strides, is_writable } in operand.arrays() {
                let small =
                    [*dtype as usize, usize::from(*is_writable), shape.len(), strides.len()];
                words.extend_from_slice(&[
                    small.into_iter().rfold(0, |all, it| all << 8 | it as u64),
                    *address,
                ]);
                words.extend(shape.iter().chain(strides).map(|&it| it as u64));
            }
        }
        Self(plan, tuning, words)
    }
}

impl Remembered {
    pub(super) fn find(&self, key: &Key) -> Option<Arc<Queued>> {
        self.calls.get(key).cloned()
    }

    pub(super) fn add(&mut self, key: Key, queued: Queued) {
        // A list's table of addresses is no longer than its key.
        let words = size_of::<Key>() / 8 + 2 * key.2.len() + size_of_val(&*queued.commands) / 8;
        if self.words + words > MOST_WORDS {
            *self = Self::default();
        }
        self.words += words;
        self.calls.insert(key, Arc::new(queued));
    }
}
