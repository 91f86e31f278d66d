//! `check`

use clap::Args;
use kfuse_plan::Precision;
use kfuse_runtime::{Backend, Device, ErrorKind, Result, Shape, error, require};

use super::{Cli, device, say};
use crate::{Check, check::seed_from_environment, subject::Variant};

#[derive(Args)]
pub(super) struct Options {
    /// What to check [default: everything]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// f32, f16, bf16 or mixed [default: all]
    #[arg(long, value_name = "P")]
    precision: Option<Precision>,
    /// Give every case this shape, written as for bench
    #[arg(long)]
    shape: Option<Shape>,
    /// Generated cases in each precision, after one ordinary case that always runs
    #[arg(long, default_value_t = 24, value_name = "N")]
    cases: u32,
    /// The seed that a failure printed [default: KFUSE_SEED, or 1]
    #[arg(long)]
    seed: Option<u64>,
    #[command(flatten)]
    device: device::Options,
}

impl Options {
    pub fn run(self, cli: &Cli) -> Result<()> {
        /// Each stage of each case is recomputed on the host, and held there.
        const MAX_ELEMENTS: usize = 1 << 26;
        require!(
            self.shape.is_none_or(|shape| shape.elements() <= MAX_ELEMENTS),
            "`check` takes shapes of at most 2^26 elements, a product's M×K×N included; `bench` checks larger ones"
        );
        let mut subjects = cli.select(&self.names)?;
        subjects.retain(|subject| {
            self.precision.is_none_or(|wanted| subject.precisions().contains(&wanted))
        });
        if let Some(shape) = self.shape.filter(|_| self.names.is_empty()) {
            let fits = |variant: Variant| variant.check_form(&shape);
            subjects
                .retain(|subject| subject.variant(subject.precisions()[0]).and_then(fits).is_ok());
        }
        let seed = self.seed.map_or_else(seed_from_environment, Ok)?;
        let device = self.device.open(cli.ptx)?;
        // With no GPU, the emulator is what runs the GPU's kernels.
        let has_no_gpu = self.device.backend.is_none() && device.backend() == Backend::Cpu;
        let devices = if has_no_gpu { vec![Device::emulator(), device] } else { vec![device] };

        let (mut checked, mut failures) = (0, 0);
        for device in &devices {
            for &subject in subjects
                .iter()
                .filter(|subject| subject.pair().is_none() || device.backend() != Backend::Cpu)
            {
                let mut check = Check::new(subject.clone()).cases(self.cases).seed(seed);
                check = self.precision.into_iter().fold(check, Check::precision);
                check = self.shape.iter().fold(check, |check, shape| check.shape(shape));
                let precisions =
                    self.precision.map_or_else(|| subject.precisions(), |only| vec![only]);
                let precisions: Vec<&str> = precisions.into_iter().map(Precision::name).collect();
                let what = format!(
                    "{} ({}; {}) on {}",
                    subject.name(),
                    subject.style(),
                    precisions.join(" "),
                    device.backend()
                );
                checked += 1;
                match check.run(device) {
                    Ok(()) => say!("ok      {what}"),
                    Err(error)
                        if matches!(error.kind(), ErrorKind::Mismatch | ErrorKind::Fault) =>
                    {
                        failures += 1;
                        say!("FAILED  {what}\n{error}");
                        device.synchronize()?;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        require!(
            checked > 0,
            "nothing of that name runs in this precision on this back end: `list` shows what there is"
        );
        if failures > 0 {
            Err(error!(Mismatch, "{failures} of {checked} checks failed"))
        } else {
            Ok(())
        }
    }
}
