//! Checks a hand-written kernel alone, against its reference, and against another kernel.

use kfuse_runtime::{
    Backend, Device, Error, ErrorKind, Result, Shape, error,
    harness::{self, Contents, Description, Harness, Start, Trial},
    require,
};

use super::seed_from_environment;
use crate::{
    array::{Array, coordinates, is_same, show},
    bench::shape_name,
    inputs::mix,
};

/// What outputs and guards hold in each of two runs. The first makes every float NaN.
const POISONS: [u8; 2] = [0xff, 0x7b];

/// The check of a hand-written kernel that has a `#[checked]`, over generated sizes and values.
///
/// ```text
/// KernelCheck::new("histogram").run(&Device::emulator())?;
/// ```
///
/// Cases run from the smallest up, so a failure is on a small one.
#[derive(Clone, Debug)]
#[must_use = "a check does nothing until it is run"]
pub struct KernelCheck {
    name: String,
    cases: u32,
    seed: Option<u64>,
    sizes: Option<Vec<usize>>,
}

impl KernelCheck {
    /// The default check of the kernel called `name`: 24 cases for each of its instances.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), cases: 24, seed: None, sizes: None }
    }

    /// Sets the number of generated cases. The smallest and the largest always run too.
    pub fn cases(self, cases: u32) -> Self {
        Self { cases, ..self }
    }

    /// Sets the seed from which all cases follow.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Makes it one case, with these values for the kernel's `sizes(…)`.
    pub fn sizes(self, sizes: &[usize]) -> Self {
        Self { sizes: Some(sizes.to_vec()), ..self }
    }

    /// Runs the check. A wrong result is an error of the kind `Mismatch`.
    pub fn run(&self, device: &Device) -> Result<()> {
        let mut instances = Harness::all();
        instances.retain(|it| it.description().name == self.name);
        require!(
            !instances.is_empty(),
            "no kernel `{}` has a `#[checked]`: add one, and name its crate, as in `use kernels as _;`",
            self.name
        );
        instances.into_iter().try_for_each(|harness| self.run_instance(harness, device))
    }

    pub(crate) fn run_instance(&self, harness: &'static Harness, device: &Device) -> Result<()> {
        let seed = self.seed.map_or_else(seed_from_environment, Ok)?;
        let mut cases = match &self.sizes {
            Some(sizes) => vec![sizes.clone()],
            None => generated(harness, device, self.cases, seed)?,
        };
        cases.sort_by_key(|sizes| sizes.iter().fold(1, |all: usize, &it| all.saturating_mul(it)));
        cases.iter().try_for_each(|sizes| {
            check_case((harness, sizes), device, seed, true).map_err(|error| match error.kind() {
                kind @ (ErrorKind::Mismatch | ErrorKind::Fault) => Error::new(
                    kind,
                    format!(
                        "{} fails on {}: {error}\n  sizes: {}\n  replay with `check {} --shape {} --seed {seed}`",
                        label(harness),
                        device.backend(),
                        named_sizes(harness, sizes),
                        self.name,
                        shape_name(sizes)
                    ),
                ),
                _ => error,
            })
        })
    }
}

/// The name for messages: `` `scale<f16>` ``.
pub(crate) fn label(harness: &Harness) -> String {
    match harness.description() {
        Description { name, instance: "", .. } => format!("`{name}`"),
        Description { name, instance, .. } => format!("`{name}<{instance}>`"),
    }
}

pub(crate) fn named_sizes(harness: &Harness, sizes: &[usize]) -> String {
    let pairs = harness.description().sizes.iter().zip(sizes);
    pairs.map(|(size, value)| format!("{} = {value}", size.name)).collect::<Vec<_>>().join(", ")
}

pub(crate) fn usual_sizes(harness: &Harness) -> Vec<usize> {
    harness.description().sizes.iter().map(|size| size.usual).collect()
}

/// The kernel that `harness` should agree with.
pub(crate) fn rival(harness: &Harness) -> Result<Option<&'static Harness>> {
    let Description { against: Some(name), instance, .. } = *harness.description() else {
        return Ok(None);
    };
    let is_rival = |it: &&Harness| {
        it.description().name == name && [instance, ""].contains(&it.description().instance)
    };
    let found = Harness::all().into_iter().find(is_rival).map(Some);
    found.ok_or_else(|| {
        error!(
            Input,
            "{} is checked against `{name}`: give that a `#[checked]` too",
            label(harness)
        )
    })
}

/// `sizes`, with the longest cut down until the kernel and its reference are quick on `device`.
pub(crate) fn shrunk(
    harness: &Harness,
    device: &Device,
    mut sizes: Vec<usize>,
) -> Result<Vec<usize>> {
    let most = if device.backend() == Backend::Cuda { 1 << 17 } else { 1 << 13 };
    let steps: Vec<usize> = harness.description().sizes.iter().map(|size| size.step).collect();
    loop {
        let (grid, operands) = harness.setup(&sizes)?;
        let arrays = operands.iter().filter_map(harness::Operand::array);
        let geometry = grid.geometry(harness.description().name)?;
        let threads = geometry.blocks as usize * geometry.threads as usize;
        let is_small =
            threads <= most && arrays.map(harness::Array::elements).all(|it| it <= 4 * most);
        match (0..sizes.len()).filter(|&at| sizes[at] > steps[at]).max_by_key(|&at| sizes[at]) {
            // Two thirds, so that a round length becomes a ragged one.
            Some(at) if !is_small => sizes[at] = sizes[at] / steps[at] * 2 / 3 * steps[at],
            _ => return Ok(sizes),
        }
    }
}

/// The smallest sizes, the largest that are quick, and `count` more between them.
fn generated(harness: &Harness, device: &Device, count: u32, seed: u64) -> Result<Vec<Vec<usize>>> {
    let (declared, largest) =
        (harness.description().sizes, shrunk(harness, device, usual_sizes(harness))?);
    let random = (0..u64::from(count)).map(|case| {
        let lengths = declared.iter().zip(&largest).zip(0..).map(|((size, &most), axis)| {
            let (bits, most) = (mix(mix(seed, case), axis) as usize, most / size.step);
            // Half of them lie at a power of two or next to it, where tiles end.
            let multiple = match bits & 1 {
                0 => (bits >> 8) % most + 1,
                _ => (1 << ((bits >> 8) % (most.ilog2() as usize + 1))) + (bits >> 1) % 3 - 1,
            };
            multiple.clamp(1, most) * size.step
        });
        lengths.collect()
    });
    let mut cases: Vec<Vec<usize>> = random.collect();
    cases.extend([declared.iter().map(|size| size.step).collect(), largest]);
    Ok(cases)
}

/// Runs the kernel twice, and compares it with itself, its rival and, if wanted, its reference.
pub(crate) fn check_case(
    (harness, sizes): (&'static Harness, &[usize]),
    device: &Device,
    seed: u64,
    uses_reference: bool,
) -> Result<()> {
    refuse_too_large(harness, sizes)?;
    let run = |harness, poison| {
        let trial = Trial::new((harness, sizes), device, seed, poison)?;
        trial.enqueue(device)?;
        Ok::<_, Error>((written(&trial, trial.results()?)?, trial))
    };
    let (results, trial) = run(harness, POISONS[0])?;
    let compare = |expected: &[(&str, Array)], source: &str| {
        let tolerance = harness.description().tolerance;
        results.iter().zip(expected).try_for_each(|((name, found), (_, expected))| {
            let Some(at) = first_difference(found, expected, tolerance) else { return Ok(()) };
            Err(error!(
                Mismatch,
                "`{name}` has {} at {:?}, and {source} {}",
                show(found.dtype, found.raw(at)),
                coordinates(&found.shape, at),
                show(found.dtype, expected.raw(at))
            ))
        })
    };
    if uses_reference && let Some(expected) = trial.expected()? {
        compare(&written(&trial, expected)?, "the reference gives")?;
    }
    let arrays: Vec<harness::Array> = trial.arrays().cloned().collect();
    drop(trial);
    compare(&run(harness, POISONS[1])?.0, "a second run gives").map_err(|error| {
        error!(
            Mismatch,
            "{error}: it leaves that element unwritten, reads outside an array, or needs a `tolerance`"
        )
    })?;
    if let Some(other) = rival(harness)? {
        // One may add to zeros where the other stores.
        let inputs = |it: &harness::Array| {
            let is_random = matches!(it.start, Start::Input | Start::InPlace);
            (it.dtype, it.elements(), is_random.then_some((it.start, it.domain)))
        };
        let (_, operands) = other.setup(sizes)?;
        require!(
            arrays.iter().map(inputs).eq(operands.iter().filter_map(|it| it.array()).map(inputs)),
            "{} and {} must take the same arrays, in the same order and with the same ranges",
            label(harness),
            label(other)
        );
        let (expected, _) = run(other, POISONS[0])
            .map_err(|error| Error::new(error.kind(), format!("in {}, {error}", label(other))))?;
        compare(&expected, &format!("{} gives", label(other)))?;
    }
    // A few elements may be NaN by chance.
    let is_vacuous = |it: &Array| it.len() >= 64 && (0..it.len()).all(|at| it.value(at).is_nan());
    match results.iter().find(|(_, array)| is_vacuous(array)) {
        Some((name, _)) => Err(error!(
            Mismatch,
            "the check is vacuous: every element of `{name}` is NaN. Give the inputs a range, as in `x = [n] in 0.1..10.0`"
        )),
        None => Ok(()),
    }
}

/// The host's allocator promises more than it has, so this asks before anything is touched.
fn refuse_too_large(harness: &Harness, sizes: &[usize]) -> Result<()> {
    // The operands, two runs' results, and a copy on its way.
    let (needed, limit) = (4 * harness.describe(sizes)?.bytes, Device::cpu().info().memory_bytes);
    match needed > limit {
        true => Err(error!(
            OutOfMemory,
            "out of memory: this case needs {needed} bytes of the host's {limit}; use a smaller shape"
        )),
        false => Ok(()),
    }
}

/// Those of the trial's arrays that the kernel writes, with their names.
fn written(trial: &Trial, contents: Vec<Contents>) -> Result<Vec<(&'static str, Array)>> {
    let arrays = trial.arrays().zip(contents).filter(|(array, _)| array.start != Start::Input);
    let arrays = arrays.map(|(array, contents)| {
        let (shape, bytes) = (Shape::new(&array.shape)?, contents.bytes().to_vec());
        Ok((array.name, Array { dtype: array.dtype, shape, bytes }))
    });
    arrays.collect()
}

fn first_difference(found: &Array, expected: &Array, tolerance: f64) -> Option<usize> {
    let first = found.first_difference(expected)?;
    if !found.dtype.is_float() {
        return Some(first);
    }
    let sizes = (0..expected.len()).map(|at| expected.value(at).abs());
    let bound = tolerance * sizes.filter(|size| size.is_finite()).fold(0.0, f64::max);
    (first..found.len()).find(|&at| {
        let is_close = (found.value(at) - expected.value(at)).abs() <= bound;
        !is_close && !is_same(found.dtype, found.raw(at), expected.raw(at))
    })
}
