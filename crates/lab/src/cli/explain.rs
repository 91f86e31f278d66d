//! `explain`

use clap::Args;
use kfuse_plan::{Precision, Profile, occupancy::Limits};
use kfuse_runtime::{Backend, Described, Device, DeviceInfo, Result, Shape, error, tuning};

use super::{Cli, say};
use crate::{Subject, explain::Question, inputs::Case, output, problem::Form, ptxas::Ptxas};

#[derive(Args)]
pub(super) struct Options {
    /// A pipeline from `list`
    name: String,
    /// N or RxC; MxKxN, NxHxWxCxO or NxHxWxC for a product [default: the pipeline's own, or 16384x4096]
    #[arg(long)]
    shape: Option<Shape>,
    /// f32, f16, bf16 or mixed [default: the first that it has]
    #[arg(long, value_name = "P")]
    precision: Option<Precision>,
    /// A stored profile in place of this machine's GPU: h200, h100, a100, t4 or a file [default with no GPU: h200]
    #[arg(long, value_name = "NAME", conflicts_with = "device")]
    profile: Option<String>,
    /// Which GPU to use, counted from 0
    #[arg(long, value_name = "N", value_parser = super::device::parse_gpu)]
    device: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What a card with this profile would report.
fn stand_in_for(profile: &Profile) -> DeviceInfo {
    let mut info = DeviceInfo::default();
    info.multiprocessors = profile.multiprocessors;
    (info.target, info.capability) = (Some(profile.capability), Some(profile.capability));
    info.shared_bytes = Limits::of(profile.capability).shared_bytes;
    info
}

impl Options {
    pub fn run(self, cli: &Cli) -> Result<()> {
        let pipeline = cli.pipeline(&self.name)?;
        let precision = self.precision.or(pipeline.precisions().next()).unwrap_or(Precision::F32);
        let variant = Subject::from(pipeline).variant(precision)?;
        let usual = if variant.form() == Form::Plain {
            &[16384, 4096]
        } else {
            variant.form().examples()[2]
        };
        let own = pipeline.definition().shapes.first().copied();
        let shape = self.shape.map_or_else(|| Shape::new(own.unwrap_or(usual)), Ok)?;
        let sizes = Case::typical(shape, 1).sizes(&variant)?;
        let device = match (&self.profile, self.device) {
            (Some(_), _) => None,
            (None, Some(index)) => Some(Device::cuda(cli.ptx, index)?),
            (None, None) => {
                Some(Device::best(cli.ptx)?).filter(|device| device.backend() == Backend::Cuda)
            }
        };
        let (profile, info, cache) = match &device {
            Some(device) => {
                (tuning::profile_of(device), device.info().clone(), tuning::Cache::load(device))
            }
            None => {
                let profile = tuning::profile_named(self.profile.as_deref().unwrap_or("h200"))?;
                let info = stand_in_for(&profile);
                (profile, info, tuning::Cache::default())
            }
        };
        let ptxas = device.is_none().then(|| Ptxas::find(cli.ptx, profile.capability)).flatten();
        let resources_from = match (&device, &ptxas) {
            (Some(_), _) => "driver",
            (_, Some(_)) => "ptxas",
            _ => "none",
        };
        let resources = &|launch: &Described| match (&device, &ptxas) {
            (Some(device), _) => launch.resources(device),
            (_, Some(ptxas)) => ptxas.resources(launch),
            _ => Ok(None),
        };
        let question = Question {
            pipeline,
            precision,
            shape,
            sizes,
            profile,
            info,
            cache,
            resources_from,
            resources,
        };
        let explanation = question.answer()?;
        match self.json {
            true => say!(
                "{}",
                serde_json::to_string_pretty(&explanation)
                    .map_err(|cause| error!(Fault, "{cause}"))?
            ),
            false => say!("{}", output::explanation::render(&explanation)),
        }
        Ok(())
    }
}
