//! `bench`

use std::path::PathBuf;

use clap::Args;
use kfuse_plan::{Extent, Precision};
use kfuse_runtime::{Backend, Device, Result, Shape, error, require, timing::Method};

use super::{
    Cli, device, kernels, print, say,
    select::{self, Shapes},
};
use crate::{
    Subject,
    bench::{Bench, is_interrupted, kernel::STYLE, method_name, sampling::Rule},
    check::seed_from_environment,
    files::prepare_folder,
    output::{headline, table},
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
    /// tuned, kernel, or the style of hand-written pairs [default: all]
    #[arg(long, value_name = "S", value_delimiter = ',')]
    style: Vec<String>,
    /// f32, f16, bf16 or mixed [default: all]
    #[arg(long, value_name = "P", value_delimiter = ',')]
    precision: Vec<Precision>,
    /// N or RxC; MxKxN, NxHxWxCxO or NxHxWxC for a product; or the pipeline's named sizes [default: the operation's own, or 1024 to 102400000 elements]
    #[arg(long)]
    shape: Vec<Shapes>,
    /// stream, graph or cold [default: all three on a GPU]
    #[arg(long, value_name = "M", value_delimiter = ',', value_parser = parse_method)]
    method: Vec<Method>,
    /// Every operation, at small sizes, with few samples
    #[arg(long)]
    quick: bool,
    /// Also time each pipeline as `tune` would set it, as the plan `auto`; nothing is stored
    #[arg(long)]
    tune: bool,
    /// The inputs' seed [default: KFUSE_SEED, or 1]
    #[arg(long)]
    seed: Option<u64>,
    /// Where the files go
    #[arg(long, value_name = "DIR", default_value = "results")]
    out: PathBuf,
    /// Print the results as JSON, and the table on the standard error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: device::Options,
}

fn parse_method(text: &str) -> Result<Method> {
    let found =
        METHODS.into_iter().find(|&method| method_name(method).eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| error!(Input, "use stream, graph or cold"))
}

impl Options {
    pub fn run(mut self, cli: &Cli) -> Result<()> {
        print::reserve_for_json(self.json);
        self.op.append(&mut self.names);
        let names = if self.op.is_empty() && !self.quick { &cli.default_ops } else { &self.op };
        let subjects = cli.select(names)?;
        for shape in Shapes::joined(&self.shape) {
            require!(
                shape.elements() > 0,
                "shape {shape} has no elements, so there is nothing to time: use lengths of 1 or more"
            );
        }
        let device = self.device.open(cli.ptx)?;
        let methods = self.methods(&device)?;
        let cases = self.cases(&subjects, &cli.spelled(&self.op)?, &device)?;
        let kernels = cli.select_kernels(names, &self.precision, &Shapes::joined(&self.shape))?;
        let kernels = kernels.into_iter().filter(|_| self.has_style(STYLE));
        let kernels: Vec<_> =
            kernels.map(|it| kernels::timed(&device, it, self.quick)).collect::<Result<_>>()?;
        require!(
            !cases.is_empty() || !kernels.is_empty(),
            "nothing has that style and precision on {} (hand-written pairs need a GPU): `list` shows what there is",
            device.backend()
        );
        let has_cases = |name: &str| {
            cases.iter().any(|(variant, _)| variant.subject.name() == name)
                || kernels.iter().any(|(kernel, _)| kernel.description().name == name)
        };
        cli.note_left_out(&self.op, &self.precision, has_cases)?;
        let mut results =
            Results::new(&device, cli.ptx, self.seed.map_or_else(seed_from_environment, Ok)?);
        prepare_folder(&self.out)?;

        let run = &results.run;
        match (&run.driver, &run.target) {
            (Some(driver), Some(target)) => say!("GPU: {}, {driver}, {target}", run.device),
            _ if self.device.backend.is_some() => say!("CPU: {}", run.device),
            _ => say!("No GPU: timing the CPU ({}).", run.device),
        }
        // A copy through four times the cache, or of the study's largest array.
        let copy_elements = if self.quick { device.info().cache_bytes / 2 } else { SIZES[5] };
        let rule = if self.quick { Rule::QUICK } else { Rule::FULL };
        let saved = Bench {
            device: &device,
            methods,
            rule,
            peers: &cli.peers,
            copy_elements,
            tunes: self.tune,
        }
        .run(&cases, &kernels, &mut results, &self.out);

        if !results.rows.is_empty() {
            say!("\n{}", table::render(&results));
            for sentence in headline::gains(&results) {
                say!("{sentence}");
            }
            if self.json {
                print::say_json(&results)?;
            }
            saved?;
            say!("Wrote results.json, results.csv and report.html in {}", self.out.display());
        }
        if self.op.is_empty() && subjects.len() < cli.subjects.len() {
            say!("`list` shows more operations: time them with --op NAME, or --op all.");
        }
        match results.left_out.iter().filter(|case| case.is_failure).count() {
            _ if is_interrupted() && results.interrupted => {
                Err(error!(Fault, "interrupted; the finished rows are kept"))
            }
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

    fn has_style(&self, style: &str) -> bool {
        self.style.is_empty() || self.style.iter().any(|it| it.trim().eq_ignore_ascii_case(style))
    }

    fn cases(
        &self,
        subjects: &[&Subject],
        named: &[&str],
        device: &Device,
    ) -> Result<Vec<(Variant, Shape)>> {
        let runs_here =
            |subject: &&&Subject| subject.pair().is_none() || device.backend() == Backend::Cuda;
        let has_style = |subject: &&&Subject| self.has_style(subject.style());
        let (mut cases, given) = (Vec::new(), Shapes::joined(&self.shape));
        for subject in subjects.iter().filter(runs_here).filter(has_style) {
            for precision in select::precisions(subject, &self.precision) {
                let (variant, is_named) =
                    (subject.variant(precision)?, named.contains(&subject.name()));
                let shapes = shapes_for(&variant, &given, self.quick, is_named)?;
                cases.extend(shapes.into_iter().map(|shape| (variant.clone(), shape)));
            }
        }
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
            variant.examples()[1..].iter().map(|shape| Shape::new(shape)).collect()
        }
        _ if is_quick => [SIZES[0], SIZES[2]].iter().map(of_size).collect(),
        [] => SIZES.iter().map(of_size).collect(),
        own => own.iter().map(|shape| Shape::new(shape)).collect(),
    }
}
