//! `check`

use clap::Args;
use kfuse_plan::{Precision, occupancy::parse_capability};
use kfuse_runtime::{Backend, Device, ErrorKind, Result, Shape, error, require};
use serde::Serialize;

use super::{
    Cli, device, kernels, print, say,
    select::{self, Shapes},
};
use crate::{Check, Subject, bench::shape_name, check::seed_from_environment};

/// Each stage of each case is recomputed on the host, and held there.
const MAX_ELEMENTS: usize = 1 << 26;

#[derive(Args)]
pub(super) struct Options {
    /// What to check; options that choose take several, with commas [default: everything]
    #[arg(value_name = "NAME", value_delimiter = ',')]
    names: Vec<String>,
    /// f32, f16, bf16 or mixed [default: all]
    #[arg(long, value_name = "P", value_delimiter = ',')]
    precision: Vec<Precision>,
    /// Give every case this shape, written as for bench
    #[arg(long)]
    shape: Vec<Shapes>,
    /// Generated cases in each precision, after one ordinary case that always runs
    #[arg(long, default_value_t = 24, value_name = "N")]
    cases: u32,
    /// The seed that a failure printed [default: KFUSE_SEED, or 1]
    #[arg(long)]
    seed: Option<u64>,
    /// Check on the emulator, with the limits of a card of this compute capability, such as 7.5
    #[arg(long, value_name = "CC", value_parser = parse_capability, conflicts_with = "device")]
    capability: Option<u32>,
    /// Print the outcomes as JSON, and each as it comes on the standard error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    device: device::Options,
}

/// One check, and how it ended.
#[derive(Serialize)]
pub(super) struct Record {
    name: String,
    style: String,
    precisions: Vec<&'static str>,
    shape: Option<String>,
    backend: String,
    /// `ok`, `agrees` where there is no reference, or `failed`.
    outcome: &'static str,
    failure: Option<String>,
}

impl Record {
    /// Prints `outcome`. `caveat` is what a check with no reference adds to that.
    pub fn print(
        (name, style): (&str, &str),
        (precisions, shape): (Vec<&'static str>, Option<Shape>),
        device: &Device,
        outcome: Result<()>,
        caveat: Option<&str>,
    ) -> Result<Self> {
        let (shape, backend) = (shape.map(|it| shape_name(&it)), device.backend().to_string());
        let at = shape.as_ref().map(|it| format!(" at {it}")).unwrap_or_default();
        let what = format!("{name} ({style}; {}){at} on {backend}", precisions.join(" "));
        let (outcome, failure) = match (outcome, caveat) {
            (Ok(()), None) => {
                say!("ok      {what}");
                ("ok", None)
            }
            (Ok(()), Some(caveat)) => {
                say!("agrees  {what}{caveat}");
                ("agrees", None)
            }
            (Err(error), _) if matches!(error.kind(), ErrorKind::Mismatch | ErrorKind::Fault) => {
                say!("FAILED  {what}\n{error}");
                device.synchronize()?;
                ("failed", Some(error.to_string()))
            }
            (Err(error), _) => return Err(error),
        };
        Ok(Self {
            name: name.into(),
            style: style.into(),
            precisions,
            shape,
            backend,
            outcome,
            failure,
        })
    }
}

impl Options {
    pub fn run(self, cli: &Cli) -> Result<()> {
        print::reserve_for_json(self.json);
        let given = Shapes::joined(&self.shape);
        require!(
            given.iter().all(|shape| shape.elements() <= MAX_ELEMENTS),
            "`check` takes shapes of at most 2^26 elements, a product's M×K×N included; `bench` checks larger ones"
        );
        let (subjects, is_named) =
            (cli.select(&self.names)?, !cli.spelled(&self.names)?.is_empty());
        let seed = self.seed.map_or_else(seed_from_environment, Ok)?;
        let kernels = cli.select_kernels(&self.names, &self.precision, &given)?;
        let shapes: Vec<Option<Shape>> =
            if given.is_empty() { vec![None] } else { given.into_iter().map(Some).collect() };
        let mut checked = Vec::new();
        for device in self.devices(cli)? {
            let runs_here =
                |it: &&&Subject| it.pair().is_none() || device.backend() != Backend::Cpu;
            for subject in subjects.iter().filter(runs_here) {
                let precisions = select::precisions(subject, &self.precision);
                let Some(&first) = precisions.first() else { continue };
                let variant = subject.variant(first)?;
                let fits = |shape: &&Option<Shape>| {
                    is_named || shape.is_none_or(|shape| variant.check_form(&shape).is_ok())
                };
                for &shape in shapes.iter().filter(fits) {
                    checked.push(self.check(&device, subject, &precisions, shape, seed)?);
                }
            }
            for &kernel in &kernels {
                checked.push(kernels::check(&device, kernel, self.cases, seed)?);
            }
        }
        require!(
            !checked.is_empty(),
            "nothing of that name runs in this precision on this back end: `list` shows what there is"
        );
        cli.note_left_out(&self.names, &self.precision, |name| {
            checked.iter().any(|it| it.name == name)
        })?;
        if self.json {
            print::say_json(&serde_json::json!({ "seed": seed, "checks": checked }))?;
        }
        match checked.iter().filter(|it| it.failure.is_some()).count() {
            0 => Ok(()),
            failures => Err(error!(Mismatch, "{failures} of {} checks failed", checked.len())),
        }
    }

    fn devices(&self, cli: &Cli) -> Result<Vec<Device>> {
        if let Some(capability) = self.capability {
            require!(
                self.device.backend.is_none_or(|backend| backend == Backend::Emulator),
                "--capability is for the emulator: drop --backend, or for a GPU set KFUSE_CAPABILITY"
            );
            return Ok(vec![Device::emulator_for(capability)]);
        }
        let device = self.device.open(cli.ptx)?;
        // With no GPU, the emulator is what runs the GPU's kernels.
        let has_no_gpu = self.device.backend.is_none() && device.backend() == Backend::Cpu;
        Ok(if has_no_gpu { vec![Device::emulator(), device] } else { vec![device] })
    }

    /// Runs one check, and prints its outcome.
    fn check(
        &self,
        device: &Device,
        subject: &Subject,
        precisions: &[Precision],
        shape: Option<Shape>,
        seed: u64,
    ) -> Result<Record> {
        let check = Check::new(subject.clone()).cases(self.cases).seed(seed);
        let check = shape.iter().fold(check, |check, shape| check.shape(shape));
        let names = precisions.iter().map(|precision| precision.name()).collect();
        let outcome = precisions.iter().try_for_each(|&it| check.clone().precision(it).run(device));
        let forward = subject.pipeline().and_then(|it| it.forward());
        let keeps = forward.or(subject.pipeline()).is_some_and(|it| it.definition().kept > 0);
        let caveat = match forward {
            _ if keeps => Some("; for its accuracy, check the pipelines without `_keep`"),
            Some(forward) => (!Subject::from(forward).has_reference()).then_some(
                ", but its forward pipeline has no reference, so finite differences are taken of that pipeline itself, and not in 16 bits",
            ),
            None => (!subject.has_reference())
                .then_some(", but has no reference, so its accuracy is unchecked"),
        };
        Record::print((subject.name(), subject.style()), (names, shape), device, outcome, caveat)
    }
}
