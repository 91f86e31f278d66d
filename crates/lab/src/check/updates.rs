//! Checks a write into part of an operand.

use crate::array::{Array, is_same, narrow};

/// The first element that is wrong `after`, and its right bits. Each of the `writes` is a place, and
/// the values that go from there on.
pub(super) fn check(
    before: &Array,
    writes: impl Iterator<Item = Vec<u64>>,
    after: &Array,
) -> Option<(usize, u64)> {
    let mut expected: Vec<u64> = (0..before.len()).map(|at| before.raw(at)).collect();
    for write in writes {
        let places = expected.iter_mut().skip(write[0] as usize);
        places.zip(&write[1..]).for_each(|(place, &value)| *place = narrow(before.dtype, value));
    }
    expected.into_iter().enumerate().find(|&(at, bits)| !is_same(after.dtype, after.raw(at), bits))
}

#[cfg(test)]
mod tests {
    use kfuse_plan::DType;
    use kfuse_runtime::Shape;

    use super::*;

    #[test]
    fn a_lost_write_and_a_stray_one_are_found() {
        let array = |bits: [u64; 3]| {
            Array::from_fn(DType::I64, Shape::new(&[3]).unwrap(), |at| bits[at]).unwrap()
        };
        let writes = || [vec![1, 7], vec![u64::MAX, 8]].into_iter();
        let found = [[1, 7, 3], [1, 2, 3], [1, 7, 8]]
            .map(|after| check(&array([1, 2, 3]), writes(), &array(after)));
        assert_eq!(found, [None, Some((1, 7)), Some((2, 3))]);
    }
}
