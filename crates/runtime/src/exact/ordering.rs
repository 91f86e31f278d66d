//! Scans and sorts of an array. They are computed at once.

use super::Exact;

impl Exact {
    /// Goes along `axis`, keeping the first element, and putting `step(result before, element)` for each other.
    pub fn scan(&self, axis: usize, step: impl Fn(f64, f64) -> f64) -> Self {
        let (mut values, inner) = (self.to_vec(), self.shape[axis + 1..].iter().product::<usize>());
        for index in (0..values.len()).filter(|index| index / inner % self.shape[axis] > 0) {
            values[index] = step(values[index - inner], values[index]);
        }
        Self::from_vec(&self.shape, values)
    }

    /// The `k` largest of each row, largest first, and their columns, as `op::top_k` gives them.
    pub fn top_k(&self, k: usize) -> [Self; 2] {
        let ((rows, columns), all) = (self.rows_and_columns(), self.to_vec());
        let (mut values, mut places) = (Vec::new(), Vec::new());
        for row in all.chunks(columns.max(1)) {
            // Adding zero makes both zeros equal.
            let rank = |column: usize| {
                if row[column].is_nan() { f64::NAN.abs() } else { row[column] + 0.0 }
            };
            let mut order: Vec<usize> = (0..columns).collect();
            order.sort_by(|&first, &second| rank(second).total_cmp(&rank(first)));
            values.extend(order[..k].iter().map(|&column| row[column]));
            places.extend(order[..k].iter().map(|&column| column as f64));
        }
        [values, places].map(|it| Self::from_vec(&[rows, &[k]].concat(), it))
    }
}
