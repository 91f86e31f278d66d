//! More than 2³² elements. The inputs are broadcast from a few, so only a scan's result takes memory.

use kfuse::{ErrorKind, Tensor, bf16};
use kfuse_kernels::{column_cumsum, cumsum, embedding_backward, histogram, max_drawdown, top_k};

use crate::support::{assert_fails, filled, values};

const LONG: usize = (1 << 32) + (1 << 26);

on_backends! { [cpu, cuda]
    fn a_sort_and_a_scatter_refuse_them(on) {
        let (device, one) = (&on.catalogue, filled::<f32>(&on.catalogue, &[1], 1.0)?);
        assert_fails(top_k::run(device, one.strided(0, &[LONG], &[0])?, 5), ErrorKind::Input, &["`top_k`", "2^30"]);
        let (grad, index) = (one.strided(0, &[LONG, 1], &[0, 0])?, Tensor::from_slice(device, &[1], &[0i64])?);
        let outcome = embedding_backward::run(device, grad, index.strided(0, &[LONG], &[0])?, 5).map(drop);
        // Its scratch may be refused first.
        assert!(outcome.is_err_and(|it| it.kind() == ErrorKind::OutOfMemory || it.to_string().contains("2^30")));
    }
}

on_backends! { [cuda]
    fn scans_and_a_histogram_take_them(on) {
        let (device, one) = (&on.catalogue, filled::<bf16>(&on.catalogue, &[1], 1.0)?);
        let mut sums = cumsum::run(device, one.strided(0, &[LONG], &[0])?)?;
        let pick = |sums: &Tensor<bf16>, first: usize, step: usize| {
            values(&kfuse_kernels::add_scale::run(device, sums.strided(first, &[65], &[step])?, 0.0, 1.0)?)
        };
        let multiples = |of: usize| (1..=65).map(|count| (count * of) as f32).collect::<Vec<_>>();
        assert_eq!(pick(&sums, (1 << 26) - 1, 1 << 26)?, multiples(1 << 26));
        sums = { drop(sums); column_cumsum::run(device, one.strided(0, &[LONG / 64, 64], &[0, 0])?)? };
        assert_eq!(pick(&sums, (1 << 26) - 1, 1 << 26)?, multiples(1 << 20));
        assert_eq!(values(&max_drawdown::run(device, one.strided(0, &[1, LONG], &[0, 0])?)?)?, [0.0]);
        let shade = Tensor::from_slice(device, &[1], &[7u8])?;
        assert_eq!(histogram::run(device, shade.strided(0, &[LONG], &[0])?)?.to_vec()?[6..9], [0, LONG as i64, 0]);
    }
}
