//! Refuses a call that writes memory which it also reaches in another way.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Result, error};

/// An operand's name and bytes, and whether they are written.
pub(super) type Reach<'a> = (&'a str, Range<u64>, bool);

pub(super) fn refuse<'a>(pipeline: &str, all: impl Iterator<Item = Reach<'a>>) -> Result<()> {
    let mut all: SmallVec<[Reach; 8]> = all.filter(|it| !it.1.is_empty()).collect();
    all.sort_by_key(|it| it.1.start);
    // Of the operands so far, and of those that are written: the one that ends last.
    let mut furthest = [("", 0); 2];
    for (name, bytes, is_written) in all {
        let (other, end) = furthest[usize::from(!is_written)];
        if bytes.start < end {
            let [written, other] = if is_written { [name, other] } else { [other, name] };
            return Err(error!(
                Input,
                "`{pipeline}`: `{written}` is written, and overlaps `{other}`: pass a copy of one"
            ));
        }
        for known in
            furthest.iter_mut().take(1 + usize::from(is_written)).filter(|it| it.1 < bytes.end)
        {
            *known = (name, bytes.end);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_a_test_of_every_pair() {
        let operand = |code: u64| ("x", code % 4..code / 4 % 4, code / 16 % 2 == 1);
        for code in 0..1 << 15 {
            let all = [0, 5, 10].map(|shift| operand(code >> shift));
            let meet = |[a, b]: [usize; 2]| {
                (all[a].2 || all[b].2) && all[a].1.clone().any(|at| all[b].1.contains(&at))
            };
            let expected = [[0, 1], [0, 2], [1, 2]].into_iter().any(meet);
            assert_eq!(super::refuse("p", all.clone().into_iter()).is_err(), expected, "{all:?}");
        }
    }
}
