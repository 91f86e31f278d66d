//! What `list`, `check` and `bench` do for the hand-written kernels that have a `#[checked]`.

use kfuse_plan::Precision;
use kfuse_runtime::{
    Backend, Device, Result, Shape,
    harness::{Description, Harness, Operand, Start},
};

use super::{Cli, check::Record, list::Entry};
use crate::{
    KernelCheck,
    bench::{
        kernel::{STYLE, precision_name},
        shape_name,
    },
    check::kernel::{label, named_sizes, shrunk, usual_sizes},
};

/// A kernel, and the sizes that were asked for.
pub(super) type Chosen = (&'static Harness, Option<Shape>);

impl Cli {
    /// The kernels among `names`, or all for no names, in the `precisions` and at each of `shapes`.
    /// One that was not asked for by name skips the shapes that do not suit it.
    pub(super) fn select_kernels(
        &self,
        names: &[String],
        precisions: &[Precision],
        shapes: &[Shape],
    ) -> Result<Vec<Chosen>> {
        let (named, mut chosen) = (self.spelled(names)?, Vec::new());
        for &harness in &self.kernels {
            let is_named = named.contains(&harness.description().name);
            let has_precision = |it: &Precision| it.name() == precision_name(harness);
            if !is_named && !named.is_empty()
                || !precisions.is_empty() && !precisions.iter().any(has_precision)
            {
                continue;
            }
            chosen.extend(shapes.is_empty().then_some((harness, None)));
            for &shape in shapes {
                match harness.setup(&shape) {
                    Ok(_) => chosen.push((harness, Some(shape))),
                    Err(error) if is_named => return Err(error),
                    Err(_) => {}
                }
            }
        }
        Ok(chosen)
    }
}

pub(super) fn entry(harness: &Harness) -> Result<Entry> {
    let sizes = usual_sizes(harness);
    let (_, operands) = harness.setup(&sizes)?;
    let arrays = operands.iter().filter_map(Operand::array).map(|array| {
        let role = match array.start {
            Start::Input => "",
            Start::InPlace => "&mut ",
            Start::Zeros => "zeros ",
            Start::Output => "out ",
        };
        format!("{}: {role}{}[{}]", array.name, array.dtype, shape_name(&array.shape))
    });
    Ok(Entry {
        name: harness.description().name.into(),
        style: STYLE.into(),
        precisions: vec![precision_name(harness)],
        signature: format!(
            "{}({})",
            label(harness).trim_matches('`'),
            arrays.collect::<Vec<_>>().join(", ")
        ),
        details: vec![format!(
            "sizes: {}; checked against: {}",
            named_sizes(harness, &sizes),
            judges(harness)
        )],
    })
}

fn judges(harness: &Harness) -> String {
    match *harness.description() {
        Description { reference: Some(_), against: Some(other), .. } => {
            format!("its reference, {other}")
        }
        Description { reference: Some(_), .. } => "its reference".into(),
        Description { against, .. } => against.unwrap_or("itself").into(),
    }
}

/// Runs one check, and prints its outcome.
pub(super) fn check(
    device: &Device,
    (harness, shape): Chosen,
    cases: u32,
    seed: u64,
) -> Result<Record> {
    let Description { name, reference, .. } = *harness.description();
    let check = KernelCheck::new(name).cases(cases).seed(seed);
    let check = shape.iter().fold(check, |check, shape| check.sizes(shape));
    let caveat =
        reference.is_none().then(|| format!(" with {}, but has no reference", judges(harness)));
    let (case, outcome) =
        ((vec![precision_name(harness)], shape), check.run_instance(harness, device));
    Record::print((name, STYLE), case, device, outcome, caveat.as_deref())
}

/// The sizes to time: those asked for, or else the kernel's own. The CPU runs a kernel's threads
/// one by one, so it gets small ones.
pub(super) fn timed(
    device: &Device,
    (harness, shape): Chosen,
    is_quick: bool,
) -> Result<(&'static Harness, Shape)> {
    let sizes = match shape {
        Some(shape) => shape.to_vec(),
        None if is_quick || device.backend() != Backend::Cuda => {
            shrunk(harness, device, usual_sizes(harness))?
        }
        None => usual_sizes(harness),
    };
    Ok((harness, Shape::new(&sizes)?))
}
