//! When to stop timing, and what the samples then say.

use std::time::Duration;

use kfuse_runtime::{
    Graph, Result, error,
    timing::{Method, Timer},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule {
    /// The half-width of the median's interval to aim for, as a share of the median.
    pub noise: f64,
    /// The time that each contender may take.
    pub budget: Duration,
    /// The time that one sample should take, which sets its iterations.
    pub sample: Duration,
}

/// The study's counts: 100 iterations between two events, 10 times.
const MOST_ITERATIONS: usize = 100;
const USUAL_SAMPLES: usize = 10;
const FEWEST_SAMPLES: usize = 3;
/// Past this a sample of a short kernel costs far more than the time that it counts.
const MOST_SAMPLES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Noise,
    Budget,
}

/// The median of some samples, and a 95% interval for it that assumes no distribution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Summary {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

/// Something to time, and the iterations in each of its samples.
pub(crate) struct Contender<'a> {
    pub sample: Box<dyn FnMut() -> Result<Duration> + 'a>,
    pub iterations: usize,
}

impl<'a> Contender<'a> {
    fn new(work: &'a Graph, method: Method, iterations: usize) -> Result<Self> {
        let timer = Timer::new(work, method, iterations)?;
        Ok(Self { sample: Box::new(move || timer.sample()), iterations })
    }
}

impl Summary {
    pub fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let count = sorted.len();
        // The ranks of a binomial interval, by its normal approximation.
        let rank = ((count as f64 / 2.0 - 0.98 * (count as f64).sqrt()).floor().max(0.0)) as usize;
        let median = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2.0;
        Self { median, low: sorted[rank], high: sorted[count - 1 - rank] }
    }
}

impl Rule {
    pub const FULL: Self =
        Self { noise: 0.005, budget: Duration::from_millis(250), sample: Duration::from_millis(8) };
    pub const QUICK: Self =
        Self { noise: 0.02, budget: Duration::from_millis(10), sample: Duration::from_micros(500) };

    /// The iterations in a sample of work that takes about `once`.
    pub fn iterations(&self, once: Duration) -> usize {
        (self.sample.div_duration_f64(once.max(Duration::from_nanos(1))) as usize)
            .clamp(1, MOST_ITERATIONS)
    }

    /// Gets ready to time `work` by `method`.
    pub fn contender<'a>(&self, work: &'a Graph, method: Method) -> Result<Contender<'a>> {
        Contender::new(work, method, self.iterations_of(work, method)?)
    }

    /// The same for `works` that differ little. A sample's fixed cost then falls on all alike.
    pub fn equal_contenders<'a>(
        &self,
        works: &'a [Graph],
        method: Method,
    ) -> Result<Vec<Contender<'a>>> {
        let mut fewest = MOST_ITERATIONS;
        for work in works {
            fewest = fewest.min(self.iterations_of(work, method)?);
        }
        works.iter().map(|work| Contender::new(work, method, fewest)).collect()
    }

    fn iterations_of(&self, work: &Graph, method: Method) -> Result<usize> {
        if method == Method::Cold {
            return Ok(1);
        }
        let timer = Timer::new(work, Method::Stream, 1)?;
        self.warm_iterations(|| timer.sample())
    }

    /// The first run after a pause can take three times as long as the next.
    fn warm_iterations(&self, mut time: impl FnMut() -> Result<Duration>) -> Result<usize> {
        let first = time()?;
        Ok(self.iterations(if first < 4 * self.sample { first.min(time()?) } else { first }))
    }

    /// Whether to stop, given each contender's samples and the time that they took together.
    fn stop(&self, samples: &[Vec<f64>], spent: Duration) -> Option<Stop> {
        let count = samples.first().map_or(MOST_SAMPLES, Vec::len);
        let is_quiet = |samples: &Vec<f64>| {
            let Summary { median, low, high } = Summary::of(samples);
            (high - low) / 2.0 <= self.noise * median
        };
        if count >= USUAL_SAMPLES && samples.iter().all(is_quiet) {
            return Some(Stop::Noise);
        }
        let is_spent = spent >= self.budget * samples.len() as u32 || count >= MOST_SAMPLES;
        (count >= FEWEST_SAMPLES && is_spent).then_some(Stop::Budget)
    }

    /// Samples the contenders in turn, so that drift falls on all alike. Gives µs an iteration.
    pub fn race(&self, contenders: &mut [Contender]) -> Result<(Vec<Vec<f64>>, Stop)> {
        // A warm-up, except for work so slow that it has nothing to gain from one.
        for contender in contenders.iter_mut().filter(|contender| contender.iterations > 1) {
            (contender.sample)()?;
        }
        let (mut samples, mut spent) = (vec![Vec::new(); contenders.len()], Duration::ZERO);
        loop {
            for (contender, samples) in contenders.iter_mut().zip(&mut samples) {
                if super::is_interrupted() {
                    return Err(error!(Fault, "interrupted"));
                }
                let time = (contender.sample)()?;
                samples.push(time.as_secs_f64() * 1e6 / contender.iterations as f64);
                spent += time;
            }
            if let Some(stop) = self.stop(&samples, spent) {
                return Ok((samples, stop));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn race(mut micros: impl FnMut() -> u64) -> (usize, Stop) {
        let sample = Box::new(move || Ok(Duration::from_micros(micros())));
        let (samples, stop) = Rule::FULL.race(&mut [Contender { sample, iterations: 1 }]).unwrap();
        (samples[0].len(), stop)
    }

    #[test]
    fn steady_work_stops_on_noise_after_the_studys_ten_samples() {
        assert_eq!(race(|| 100), (10, Stop::Noise));
    }

    #[test]
    fn noisy_or_slow_work_stops_on_the_budget_but_not_before_three_samples() {
        let mut times = [5_000, 15_000].into_iter().cycle();
        assert_eq!(race(|| times.next().unwrap()), (26, Stop::Budget));
        assert_eq!(race(|| 1_000_000), (3, Stop::Budget));
    }

    #[test]
    fn slow_work_gets_fewer_iterations() {
        let iterations =
            [1, 400, 200_000].map(|micros| Rule::FULL.iterations(Duration::from_micros(micros)));
        assert_eq!(iterations, [100, 20, 1]);
    }

    #[test]
    fn a_cold_first_run_does_not_shorten_the_samples() {
        let iterations = |micros: &[u64]| {
            let mut times = micros.iter().map(|&micros| Ok(Duration::from_micros(micros)));
            Rule::QUICK.warm_iterations(|| times.next().unwrap()).unwrap()
        };
        assert_eq!([iterations(&[25, 10]), iterations(&[10, 25])], [50, 50]);
        assert_eq!(iterations(&[1_000_000]), 1);
    }

    #[test]
    fn one_outlier_moves_neither_the_median_nor_its_interval() {
        let mut samples: Vec<f64> = (1..=20).map(f64::from).collect();
        samples[19] = 1e9;
        assert_eq!(Summary::of(&samples), Summary { median: 10.5, low: 6.0, high: 15.0 });
    }
}
