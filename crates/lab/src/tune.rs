//! Finds the fastest plan, launch shape and register cap for one case.

use kfuse_runtime::{Backend, Device, Graph, Plan, Result, Shape, timing::Method, tuning::Tuning};

use crate::{
    bench::sampling::{Rule, Summary},
    check::equivalence,
    inputs::Case,
    loaded::Loaded,
    subject::Variant,
};

/// A setting must win by this much to replace the default, so that noise stores nothing odd.
const MARGIN: f64 = 0.99;

#[derive(Clone, Copy)]
pub(crate) struct Timed {
    pub plan: Plan,
    pub tuning: Tuning,
    pub median_us: f64,
}

/// The best plan as it comes, and the same at its best. Tuning uses inputs of its own.
pub(crate) fn search(
    device: &Device,
    variant: &Variant,
    shape: Shape,
    rule: Rule,
) -> Result<(Timed, Timed)> {
    let mut loaded = Loaded::new(device, variant, &Case::typical(shape, 1))?;
    loaded.reset(device, Plan::Unfused)?;
    loaded.enqueue(device, Plan::Unfused, &[])?;
    let baseline = loaded.results()?;

    // The first of the `candidates`, and the winner. Their times are by the first of the `methods`.
    let mut race = |candidates: &[(Plan, Tuning)], methods: &[Method]| -> Result<(Timed, Timed)> {
        let checked = candidates.iter().map(|&(plan, tuning)| {
            loaded.tuning = tuning;
            let (work, ()) = device.capture(|device| loaded.enqueue(device, plan, &[]))?;
            loaded.reset(device, plan)?;
            work.replay()?;
            equivalence::check(&loaded, plan, &baseline, &loaded.results()?).map(|()| work)
        });
        let works: Vec<Graph> = checked.collect::<Result<_>>()?;
        let medians = methods.iter().map(|&method| {
            let (samples, _) = rule.race(&mut rule.equal_contenders(&works, method)?)?;
            Ok(samples.iter().map(|samples| Summary::of(samples).median).collect())
        });
        let medians: Vec<Vec<f64>> = medians.collect::<Result<_>>()?;
        let timed = |index: usize| {
            let (plan, tuning) = candidates[index];
            Timed { plan, tuning, median_us: medians[0][index] }
        };
        Ok((timed(0), timed(winner(&medians))))
    };

    let mut plans = variant.subject.plans();
    plans.sort_by_key(|&plan| plan != Plan::Fused);
    let plans: Vec<_> = plans.into_iter().map(|plan| (plan, Tuning::default())).collect();
    if device.backend() != Backend::Cuda {
        let (_, best) = race(&plans, &[Method::Stream])?;
        return Ok((best, best));
    }
    // One winner serves calls and graphs, and more launches can win in a graph yet lose as calls.
    let (_, best) = race(&plans, &[Method::Graph, Method::Stream])?;
    let shapes = [None, Some(64), Some(128), Some(256), Some(512)]
        .map(|threads| Tuning { threads, registers: None });
    let caps = [32, 40, 64, 128].map(|cap| Tuning { threads: None, registers: Some(cap) });
    let settings: Vec<_> = shapes.into_iter().chain(caps).map(|it| (best.plan, it)).collect();
    // These make the same calls, so a graph shows their difference best.
    race(&settings, &[Method::Graph])
}

/// The candidate that trails least by its worst method, given each method's times. The first is the default.
fn winner(times_by_method: &[Vec<f64>]) -> usize {
    let lag = |candidate: usize| {
        let by =
            |times: &Vec<f64>| times[candidate] / times.iter().copied().fold(f64::MAX, f64::min);
        times_by_method.iter().map(by).fold(1.0, f64::max)
    };
    let best = (0..times_by_method[0].len()).min_by(|&a, &b| lag(a).total_cmp(&lag(b)));
    best.filter(|&best| lag(best) < MARGIN * lag(0)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::winner;

    #[test]
    fn a_small_win_in_a_graph_does_not_buy_a_large_loss_as_calls() {
        assert_eq!(winner(&[vec![6.15, 5.17]]), 1);
        assert_eq!(winner(&[vec![6.15, 5.17], vec![6.59, 11.36]]), 0);
    }

    #[test]
    fn a_candidate_that_is_faster_by_both_methods_wins() {
        assert_eq!(winner(&[vec![354.0, 117.0, 77.0], vec![356.0, 140.0, 81.0]]), 2);
    }

    #[test]
    fn noise_does_not_replace_the_default() {
        assert_eq!(winner(&[vec![100.0, 99.5]]), 0);
        assert_eq!(winner(&[vec![0.0, 0.0]]), 0);
    }
}
