//! A list of tensors as one run of elements. Each operand's address is that of an array of its members' addresses.

use crate::skeleton::{Partials, arguments::plain};

plain! {
    /// Where a list's members lie in the run, and how blocks share it out.
    pub struct ListSchedule {
        /// An array with the place of each member's first element, and then the end. There may be gaps.
        pub starts: u64,
        /// An array with each member's elements.
        pub lengths: u64,
        /// The members, none of which is empty.
        pub members: u64,
        /// The end of the run.
        pub end: u64,
        /// Consecutive places in a block.
        pub span: u64,
        /// For reductions of the whole list.
        pub partials: Partials,
    }
}

impl ListSchedule {
    /// The last member that starts no later than `place`. `read` takes an array and an index.
    #[inline(always)]
    pub(super) fn member_at(&self, place: u64, read: &impl Fn(u64, u32) -> u64) -> u32 {
        let (mut low, mut high) = (0, self.members as u32);
        while low + 1 < high {
            let middle = (low + high) / 2;
            (low, high) =
                if read(self.starts, middle) <= place { (middle, high) } else { (low, middle) };
        }
        low
    }
}
