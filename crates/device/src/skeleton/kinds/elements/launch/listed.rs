//! The launch of an element-wise kernel over a list of tensors, and the arrays that it reads.

use core::mem::offset_of;

use kfuse_plan::{KernelVariant, order};

use crate::skeleton::{
    ListSchedule,
    launch::{Draft, KernelFacts, Request},
};

const THREADS: usize = 256;
/// The elements of a warp's widest chunks. Members that start on a multiple have whole lines of the cache for each warp.
const PADDED: usize = 32 * 8;

/// Arrays of one length, with a word for each member of a list and one more.
pub struct ListTable {
    address: u64,
    members: usize,
    words: Vec<u64>,
}

impl ListTable {
    /// The lengths; the starts with no gaps; and the starts with gaps.
    const OWN_ARRAYS: usize = 3;

    /// The size of one that will be given so many `arrays`.
    pub fn bytes(members: usize, arrays: usize) -> usize {
        8 * (members + 1) * (Self::OWN_ARRAYS + arrays)
    }

    /// One that will lie at `address`, for members of these `lengths`, none of which is 0.
    pub fn new(address: u64, lengths: &[usize]) -> Self {
        let mut table = Self { address, members: lengths.len(), words: Vec::new() };
        table.push(lengths.iter().map(|&length| length as u64));
        for multiple in [1, PADDED] {
            table.words.push(0);
            table.words.extend(lengths.iter().scan(0, |end, length| {
                *end += length.next_multiple_of(multiple) as u64;
                Some(*end)
            }));
        }
        table
    }

    /// Adds an array with a word for each member, and gives its address.
    pub fn push(&mut self, words: impl Iterator<Item = u64>) -> u64 {
        let first = self.words.len();
        self.words.extend(words.chain([0]));
        assert_eq!(self.words.len() - first, self.members + 1);
        self.address + 8 * first as u64
    }

    /// What must be at its address before a launch.
    pub fn words(&self) -> &[u64] {
        &self.words
    }
}

/// The launch over the list of `table`.
pub fn listed(facts: &KernelFacts, table: &ListTable, request: &Request) -> Draft {
    // Gaps keep a member of an odd length from misaligning those after it, but would change the order of a sum.
    let has_gaps = facts.state_words == 0 && request.target.is_some();
    let starts = (1 + usize::from(has_gaps)) * (table.members + 1);
    let end = table.words[starts + table.members] as usize;
    let order::GridReduction { threads, span, blocks } = if facts.state_words > 0 {
        order::grid_reduction(end, facts.vector_width, request.machine)
    } else {
        // A block must first find its member, so in a long list it takes several rounds.
        let (chunks, round) = (end.div_ceil(facts.vector_width), THREADS * facts.unroll);
        let span = round * (chunks / round / (32 * request.machine.multiprocessors)).clamp(1, 8);
        order::GridReduction { threads: THREADS, span, blocks: chunks.div_ceil(span) }
    };
    let schedule = ListSchedule {
        starts: table.address + 8 * starts as u64,
        lengths: table.address,
        members: table.members as u64,
        end: end as u64,
        span: (span * facts.vector_width) as u64,
        ..ListSchedule::default()
    };
    let draft = Draft::new(schedule, blocks, threads, 0)
        .combining(offset_of!(ListSchedule, partials), facts.state_words);
    Draft { variant: KernelVariant::Listed, is_streaming: true, ..draft }
}
