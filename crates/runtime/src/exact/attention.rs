//! Attention over arrays.

use kfuse_device::{At, parallel, skeleton::cpu::multiply_f64};

use super::Exact;

/// The queries whose scores are held at once.
const BAND: usize = 64;

impl Exact {
    /// What `op::attention` gives for these queries. It is computed at once.
    ///
    /// `adjust` gives the score that enters the softmax, or −∞ to hide its key.
    pub fn attention(
        &self,
        keys: &Self,
        values: &Self,
        adjust: impl Fn(f64, At) -> f64 + Sync,
    ) -> Self {
        let four = |array: &Self| {
            [3, 2, 1, 0].map(|back| array.shape().iter().rev().nth(back).copied().unwrap_or(1))
        };
        let ([_, heads, queries, size], [batches, key_heads, count, key_size], [.., width]) =
            (four(self), four(keys), four(values));
        assert_eq!(size, key_size, "in a reference: the queries' and the keys' sizes differ");
        let rows = self.rows_and_columns().0;
        let mut found = vec![0.0; rows.iter().product::<usize>() * width];
        let attend = |number: usize, found: &mut [f64]| {
            let mut at = At::default();
            [at.batch, at.head, at.queries, at.keys] =
                [number / heads, number % heads, queries, count].map(|it| it as i32);
            let shared =
                number / heads % batches * key_heads + number % heads / (heads / key_heads);
            let [own, keys, values] = [
                (self, number, queries * size),
                (keys, shared, count * size),
                (values, shared, count * width),
            ]
            .map(|(array, index, length)| {
                let mut head = vec![0.0; length];
                array.fill(index * length, &mut head);
                head
            });
            let columns: Vec<f64> =
                (0..count * width).map(|at| values[at % count * width + at / count]).collect();
            for (band, found) in found.chunks_mut(BAND * width).enumerate() {
                let mut scores = vec![0.0; found.len() / width * count];
                if size > 0 {
                    multiply_f64(
                        &own[band * BAND * size..][..found.len() / width * size],
                        &keys,
                        size,
                        &mut scores,
                    );
                }
                for (row, scores) in scores.chunks_mut(count).enumerate() {
                    for (key, score) in scores.iter_mut().enumerate() {
                        (at.query, at.key) = ((band * BAND + row) as i32, key as i32);
                        *score = adjust(*score, at);
                    }
                    softmax(scores);
                }
                multiply_f64(&scores, &columns, count, found);
            }
        };
        if count > 0 && !found.is_empty() {
            parallel::for_each_piece(&mut found, queries * width, &attend);
        }
        Self::from_vec(&[rows, &[width]].concat(), found)
    }
}

/// Where every score is −∞, every weight is 0.
fn softmax(scores: &mut [f64]) {
    let top = scores.iter().copied().fold(f64::MIN, f64::max);
    scores.iter_mut().for_each(|score| *score = (*score - top).exp());
    let total: f64 = scores.iter().sum();
    scores.iter_mut().for_each(|weight| *weight /= if total == 0.0 { 1.0 } else { total });
}
