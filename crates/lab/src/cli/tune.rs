//! `tune` and `calibrate`

use clap::Args;
use kfuse_plan::Precision;
use kfuse_runtime::{
    Backend, Device, ErrorKind, Result, error, note, require,
    tuning::{self, Cache, Entry},
};

use super::{
    Cli,
    bench::shapes_for,
    device, say,
    select::{self, Shapes},
};
use crate::{
    bench::{refuse_too_large, sampling::Rule, shape_name},
    calibrate,
    inputs::Case,
    output::figure,
    tune,
};

#[derive(Args)]
pub(super) struct Options {
    /// What to tune [default: every pipeline]
    #[arg(value_name = "NAME", value_delimiter = ',')]
    names: Vec<String>,
    /// f32, f16, bf16 or mixed [default: all]
    #[arg(long, value_name = "P", value_delimiter = ',')]
    precision: Vec<Precision>,
    /// As for bench; a winner serves shapes within the same power of two [default: as for bench]
    #[arg(long)]
    shape: Vec<Shapes>,
    /// Small sizes, and few samples
    #[arg(long)]
    quick: bool,
    #[command(flatten)]
    device: device::Options,
}

impl Options {
    pub fn run(self, cli: &Cli) -> Result<()> {
        let (subjects, shapes) = (cli.select(&self.names)?, Shapes::joined(&self.shape));
        require!(
            shapes.iter().all(|shape| shape.elements() > 0),
            "a shape with no elements cannot be timed: use lengths of 1 or more"
        );
        let device = self.device.open(cli.ptx)?;
        require!(
            device.backend() != Backend::Emulator,
            "the emulator is never timed: use --backend cpu or cuda"
        );
        let mut stored = Vec::new();
        for (subject, pipeline) in
            subjects.iter().filter_map(|subject| Some((subject, subject.pipeline()?)))
        {
            for precision in select::precisions(subject, &self.precision) {
                let variant = subject.variant(precision)?;
                for shape in
                    shapes_for(&variant, &shapes, self.quick, cli.spelled(&self.names)?.len() == 1)?
                {
                    let case = format!("{} at {}", variant.label(), shape_name(&shape));
                    let rule = if self.quick { Rule::QUICK } else { Rule::FULL };
                    let (plain, best) = match refuse_too_large(&device, &variant, shape)
                        .and_then(|()| tune::search(&device, &variant, shape, rule))
                    {
                        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                            note!("{case}: {error}");
                            continue;
                        }
                        outcome => outcome?,
                    };
                    Cache::store(
                        &device,
                        Entry::new(
                            pipeline,
                            precision,
                            tuning::size_class(
                                pipeline,
                                Case::typical(shape, 1).sizes(&variant)?.largest(),
                            ),
                            best.plan,
                            best.tuning,
                        ),
                    )?;
                    stored.push(pipeline.name());
                    let threads = best
                        .tuning
                        .threads
                        .map(|threads| format!(", {threads} threads"))
                        .unwrap_or_default();
                    let registers = best
                        .tuning
                        .registers
                        .map(|cap| format!(", at most {cap} registers"))
                        .unwrap_or_default();
                    say!(
                        "{case}: `{}`{threads}{registers}: {} µs, and {} µs untuned",
                        best.plan,
                        figure(best.median_us),
                        figure(plain.median_us)
                    );
                }
            }
        }
        require!(
            !stored.is_empty(),
            "nothing was tuned: name a pipeline from `list`, a precision that it has, and a shape that fits"
        );
        cli.note_left_out(&self.names, &self.precision, |name| stored.contains(&name))?;
        say!("The winners are in {}", Cache::path(&device).display());
        Ok(())
    }
}

#[derive(Args)]
pub(super) struct CalibrateOptions {
    /// Which GPU to measure, counted from 0
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = device::parse_gpu)]
    device: usize,
}

impl CalibrateOptions {
    pub fn run(self, cli: &Cli) -> Result<()> {
        let profile = calibrate::measure(&Device::cuda(cli.ptx, self.device)?)?;
        say!(
            "{}",
            serde_json::to_string_pretty(&profile).map_err(|cause| error!(Fault, "{cause}"))?
        );
        note!("Stored in {}", tuning::save_profile(&profile)?.display());
        Ok(())
    }
}
