//! `bench`

use std::path::PathBuf;

use clap::Args;
use kfuse_plan::{Extent, Precision};
use kfuse_runtime::{Backend, Device, Result, Shape, error, require, timing::Method};

use super::{Cli, device, say};
use crate::{
    Subject,
    bench::{Bench, is_interrupted, method_name, sampling::Rule},
    check::seed_from_environment,
    files::prepare_folder,
    output::table,
    problem::Form,
    results::Results,
    subject::Variant,
};

/// The study's sizes.
const SIZES: [usize; 6] = [1_024, 10_240, 102_400, 1_024_000, 10_240_000, 102_400_000];
const METHODS: [Method; 3] = [Method::Stream, Method::Graph, Method::Cold];

#[derive(Args)]
pub(super) struct Options {
    /// An operation from `list`, or `all`; options that choose take several, with commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    op: Vec<String>,
    /// The same as --op
    #[arg(value_name = "NAME", value_delimiter = ',')]
    names: Vec<String>,
    /// tuned, or the style of hand-written pairs [default: all]
    #[arg(long, value_name = "S", value_delimiter = ',')]
    style: Vec<String>,
    /// f32, f16, bf16 or mixed [default: all]
    #[arg(long, value_name = "P", value_delimiter = ',')]
    precision: Vec<Precision>,
    /// N or RxC; MxKxN, NxHxWxCxO or NxHxWxC for a product [default: the operation's own, or 1024 to 102400000 elements]
    #[arg(long, value_delimiter = ',')]
    shape: Vec<Shape>,
    /// stream, graph or cold [default: all three on a GPU]
    #[arg(long, value_name = "M", value_delimiter = ',', value_parser = parse_method)]
    method: Vec<Method>,
    /// Every operation, at small sizes, with few samples
    #[arg(long)]
    quick: bool,
    /// The inputs' seed [default: KFUSE_SEED, or 1]
    #[arg(long)]
    seed: Option<u64>,
    /// Where the files go
    #[arg(long, value_name = "DIR", default_value = "results")]
    out: PathBuf,
    #[command(flatten)]
    device: device::Options,
}

fn parse_method(text: &str) -> Result<Method> {
    let found = METHODS.into_iter().find(|&method| method_name(method) == text);
    found.ok_or_else(|| error!(Input, "use stream, graph or cold"))
}

impl Options {
    pub fn run(mut self, cli: &Cli) -> Result<()> {
        self.op.append(&mut self.names);
        let names = if self.op.is_empty() && !self.quick { &cli.default_ops } else { &self.op };
        let subjects = cli.select(names)?;
        for shape in &self.shape {
            require!(
                shape.elements() > 0,
                "shape {shape} has no elements, so there is nothing to time: use lengths of 1 or more"
            );
        }
        let device = self.device.open(cli.ptx)?;
        let methods = self.methods(&device)?;
        let cases = self.cases(&subjects, &device)?;
        let mut results =
            Results::new(&device, cli.ptx, self.seed.map_or_else(seed_from_environment, Ok)?);
        prepare_folder(&self.out)?;

        let run = &results.run;
        match (&run.driver, &run.target) {
            (Some(driver), Some(target)) => say!("GPU: {}, {driver}, {target}", run.device),
            _ if self.device.backend.is_some() => {
                say!("CPU: {}. Pipelines, the style `tuned`, run there as loops.", run.device)
            }
            _ => say!(
                "No GPU: timing the CPU ({}), where pipelines, the style `tuned`, run as loops.",
                run.device
            ),
        }
        // A copy through four times the cache, or of the study's largest array.
        let copy_elements = if self.quick { device.info().cache_bytes / 2 } else { SIZES[5] };
        let rule = if self.quick { Rule::QUICK } else { Rule::FULL };
        Bench { device: &device, methods, rule, peers: &cli.peers, copy_elements }.run(
            &cases,
            &mut results,
            &self.out,
        )?;

        if !results.rows.is_empty() {
            say!(
                "\n{}\nWrote results.json, results.csv and report.html in {}",
                table::render(&results),
                self.out.display()
            );
        }
        if self.op.is_empty() && subjects.len() < cli.subjects.len() {
            say!("`list` shows more operations: time them with --op NAME, or --op all.");
        }
        match results.left_out.iter().filter(|case| case.is_failure).count() {
            _ if is_interrupted() => Err(error!(Fault, "interrupted; the finished rows are kept")),
            0 if results.rows.is_empty() => {
                Err(error!(Input, "no case fits in memory: use a smaller --shape"))
            }
            0 => Ok(()),
            failures => Err(error!(Mismatch, "{failures} cases failed, and have no rows")),
        }
    }

    fn methods(&self, device: &Device) -> Result<Vec<Method>> {
        let backend = device.backend();
        require!(
            backend != Backend::Emulator,
            "the emulator is never timed: use --backend cpu, or `check --backend emulator`"
        );
        let offered = if backend == Backend::Cuda { &METHODS[..] } else { &METHODS[..1] };
        require!(
            self.method.iter().all(|method| offered.contains(method)),
            "graph and cold need a GPU: use --method stream on the CPU"
        );
        Ok(offered
            .iter()
            .copied()
            .filter(|method| self.method.is_empty() || self.method.contains(method))
            .collect())
    }

    fn cases(&self, subjects: &[&Subject], device: &Device) -> Result<Vec<(Variant, Shape)>> {
        let runs_here =
            |subject: &&&Subject| subject.pair().is_none() || device.backend() == Backend::Cuda;
        let has_style = |subject: &&&Subject| {
            self.style.is_empty() || self.style.iter().any(|style| style == subject.style())
        };
        let mut cases = Vec::new();
        for subject in subjects.iter().filter(runs_here).filter(has_style) {
            for precision in subject.precisions() {
                if self.precision.is_empty() || self.precision.contains(&precision) {
                    let variant = subject.variant(precision)?;
                    let is_named = self.op.iter().any(|op| op == subject.name());
                    let shapes = shapes_for(&variant, &self.shape, self.quick, is_named)?;
                    cases.extend(shapes.into_iter().map(|shape| (variant.clone(), shape)));
                }
            }
        }
        require!(
            !cases.is_empty(),
            "nothing has that style and precision on {} (hand-written pairs need a GPU): `list` shows what there is",
            device.backend()
        );
        Ok(cases)
    }
}

/// The `given` shapes that are of the subject's form, which all must be if it was asked for by name.
pub(super) fn shapes_for(
    variant: &Variant,
    given: &[Shape],
    is_quick: bool,
    is_named: bool,
) -> Result<Vec<Shape>> {
    if is_named {
        given.iter().try_for_each(|shape| variant.check_form(shape))?;
    }
    match given {
        [] => default_shapes(variant, is_quick),
        _ => Ok(given.iter().copied().filter(|shape| variant.check_form(shape).is_ok()).collect()),
    }
}

/// A pipeline's own shapes, or else the study's sizes, in rows of 1,024 where there are columns.
fn default_shapes(variant: &Variant, is_quick: bool) -> Result<Vec<Shape>> {
    let pipeline = variant.subject.pipeline();
    let has_columns = pipeline.is_some_and(|pipeline| pipeline.has_columns())
        || variant.slots.iter().any(|slot| slot.extent == Extent::PerColumn);
    let of_size = |&size: &usize| {
        if has_columns { Shape::new(&[size / 1024, 1024]) } else { Shape::new(&[size]) }
    };
    match pipeline.map_or(&[][..], |pipeline| pipeline.definition().shapes) {
        own if variant.form() != Form::Plain && (is_quick || own.is_empty()) => {
            variant.form().examples()[1..].iter().map(|shape| Shape::new(shape)).collect()
        }
        _ if is_quick => [SIZES[0], SIZES[2]].iter().map(of_size).collect(),
        [] => SIZES.iter().map(of_size).collect(),
        own => own.iter().map(|shape| Shape::new(shape)).collect(),
    }
}
