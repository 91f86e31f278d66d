//! What some lanes of a warp learn from each other, once all have arrived.

use crate::warp::Source;

/// What a lane asks of the others.
#[derive(Clone, Copy)]
pub(super) enum Question {
    Barrier,
    Shuffle { source: Source, width: u32 },
    Ballot,
    Matching,
}

impl Question {
    /// The answer for `lane`, where `values` has that of each lane that takes part.
    pub fn answer(self, lane: usize, values: &[Option<u32>; 32]) -> u32 {
        let lanes_where = |is_wanted: &dyn Fn(u32) -> bool| {
            (0..32).filter(|&other| values[other].is_some_and(is_wanted)).map(|it| 1 << it).sum()
        };
        match self {
            Self::Barrier => 0,
            // An absent lane gives a NaN, so that a use of its value shows.
            Self::Shuffle { source, width } => {
                let source = source.locate(lane as u32, width).map_or(lane, |it| it as usize);
                values[source].unwrap_or(u32::MAX)
            }
            Self::Ballot => lanes_where(&|vote| vote != 0),
            Self::Matching => lanes_where(&|value| Some(value) == values[lane]),
        }
    }
}
