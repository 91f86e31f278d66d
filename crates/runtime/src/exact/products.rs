//! Products and look-ups of arrays, under the names that stages use.

use kfuse_device::{parallel, skeleton::cpu::multiply_f64};

use super::{Exact, valid};
use crate::Shape;

impl Exact {
    /// `[…, K]` times the transpose of `weight`, which is `[N, K]`. It is computed at once.
    pub fn matmul(&self, weight: &Self) -> Self {
        const BAND: usize = 64;
        let (rows, depth) = self.rows_and_columns();
        let &[columns, inner] = weight.shape() else {
            panic!("in a reference: a weight has two axes")
        };
        assert_eq!(depth, inner, "in a reference: the inner sizes differ");
        let (weight, mut sums) =
            (weight.to_vec(), vec![0.0; rows.iter().product::<usize>() * columns]);
        if depth > 0 && columns > 0 {
            parallel::for_each_piece(&mut sums, BAND * columns, &|band, sums| {
                let mut rows = vec![0.0; sums.len() / columns * depth];
                self.fill(band * BAND * depth, &mut rows);
                multiply_f64(&rows, &weight, depth, sums);
            });
        }
        Self::from_vec(&[rows, &[columns]].concat(), sums)
    }

    /// `[…, M, K]` times `[…, K, N]`, as `op::matmul` gives it. It is computed at once.
    pub fn batched_matmul(&self, other: &Self) -> Self {
        let ([own @ .., m, k], [others @ .., inner, n]) = (self.shape(), other.shape()) else {
            panic!("in a reference: each factor has two axes or more")
        };
        let batch = valid(Shape::new(own)).broadcast(&valid(Shape::new(others)));
        let batch = batch.expect("in a reference: the leading axes do not broadcast");
        let matrices = |factor: &Self, last: [usize; 2]| {
            let (all, count) = (
                factor.broadcast_to(valid(Shape::new(&[&batch, &last[..]].concat()))),
                last[0] * last[1],
            );
            (0..batch.elements()).map(move |index| {
                let all = all.clone();
                Self::from_blocks(&last, move |start, block| all.fill(index * count + start, block))
            })
        };
        let pairs = matrices(self, [*m, *k]).zip(matrices(other, [*inner, *n]));
        let sums = pairs.flat_map(|(left, right)| left.matmul(&right.permute(&[1, 0])).to_vec());
        Self::from_vec(&[&batch, &[*m, *n][..]].concat(), sums.collect())
    }

    /// The array of `shape` whose element at each row and column is `function(row, column)`.
    pub fn from_positions(
        shape: &[usize],
        function: impl Fn(usize, usize) -> f64 + Send + Sync + 'static,
    ) -> Self {
        let columns = shape.last().copied().unwrap_or(1);
        Self::from_fn(shape, move |index| function(index / columns, index % columns))
    }

    /// The element at a row and a column, as a look-up gives it.
    pub fn at(&self, row: usize, column: usize) -> f64 {
        let mut element = [0.0];
        self.fill(row * self.rows_and_columns().1 + column, &mut element);
        element[0]
    }

    /// The column of each row's first NaN, or else of its first largest element.
    pub fn row_argmax(&self) -> Self {
        let (rows, columns) = self.rows_and_columns();
        let each = parallel::map(rows.iter().product(), &|row| {
            let mut values = vec![0.0; columns];
            self.fill(row * columns, &mut values);
            let top = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let nan = values.iter().position(|value| value.is_nan());
            nan.or(values.iter().position(|&value| value == top)).unwrap_or(0) as f64
        });
        Self::from_vec(&[rows, &[1]].concat(), each)
    }
}
