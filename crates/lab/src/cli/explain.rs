//! `explain`

use clap::Args;
use kfuse_plan::{
    Precision, Profile,
    occupancy::{Limits, parse_capability},
};
use kfuse_runtime::{
    Backend, Described, Device, DeviceInfo, Pipeline, Resources, Result, Shape, require, tuning,
};

use super::{
    Cli, say,
    select::{self, Shapes},
};
use crate::{
    Subject,
    check::kernel::usual_sizes,
    explain::{Explanation, Question},
    explain_kernel::KernelExplanation,
    inputs::Case,
    output,
    problem::Form,
    ptxas::Ptxas,
};

#[derive(Args)]
pub(super) struct Options {
    /// A pipeline or a hand-written kernel from `list`; options that choose take several, with commas
    #[arg(value_name = "NAME", value_delimiter = ',', required = true)]
    names: Vec<String>,
    /// N or RxC; MxKxN, NxHxWxCxO or NxHxWxC for a product; or the pipeline's named sizes [default: the pipeline's own, or 16384x4096]
    #[arg(long)]
    shape: Vec<Shapes>,
    /// f32, f16, bf16 or mixed [default: the first that it has]
    #[arg(long, value_name = "P", value_delimiter = ',')]
    precision: Vec<Precision>,
    /// A stored profile in place of this machine's GPU: h200, h100, a100, t4 or a file [default with no GPU: h200]
    #[arg(long, value_name = "NAME", conflicts_with = "device")]
    profile: Option<String>,
    /// Which GPU to use, counted from 0
    #[arg(long, value_name = "N", value_parser = super::device::parse_gpu)]
    device: Option<usize>,
    /// Take the limits of a card of this compute capability, such as 8.6, and the profile's rates
    #[arg(long, value_name = "CC", value_parser = parse_capability, conflicts_with = "device")]
    capability: Option<u32>,
    /// Print JSON: an object, or a list if there are several cases
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Answer {
    Pipeline(Explanation),
    Kernel(KernelExplanation),
}

/// What says how many registers a kernel takes.
struct Assessor<'a> {
    device: Option<&'a Device>,
    ptxas: Option<Ptxas>,
}

impl<'a> Assessor<'a> {
    fn new(cli: &Cli, device: Option<&'a Device>, profile: &Profile) -> Self {
        let ptxas = device.is_none().then(|| Ptxas::find(cli.ptx, profile.capability)).flatten();
        Self { device, ptxas }
    }

    fn name(&self) -> &'static str {
        match (self.device, &self.ptxas) {
            (Some(_), _) => "driver",
            (_, Some(_)) => "ptxas",
            _ => "none",
        }
    }

    fn resources(&self, launch: &Described) -> Result<Option<Resources>> {
        match (self.device, &self.ptxas) {
            (Some(device), _) => launch.resources(device),
            (_, Some(ptxas)) => ptxas.resources(launch),
            _ => Ok(None),
        }
    }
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
        let shapes = Shapes::joined(&self.shape);
        let shapes =
            if shapes.is_empty() { vec![None] } else { shapes.into_iter().map(Some).collect() };
        let device = match (self.profile.is_some() || self.capability.is_some(), self.device) {
            (true, _) => None,
            (_, Some(index)) => Some(Device::cuda(cli.ptx, index)?),
            _ => Some(Device::best(cli.ptx)?).filter(|device| device.backend() == Backend::Cuda),
        };
        let mut answers = Vec::new();
        for name in &self.names {
            let spelled = cli.spelled(std::slice::from_ref(name))?;
            if cli.kernels.iter().any(|it| spelled.contains(&it.description().name)) {
                answers.extend(self.kernel_answers(cli, device.as_ref(), name)?);
                continue;
            }
            let pipeline = cli.pipeline(name)?;
            let mut precisions = select::precisions(&pipeline.into(), &self.precision);
            precisions.truncate(self.precision.len().max(1));
            if precisions.is_empty() && self.names.len() == 1 {
                Subject::from(pipeline).variant(self.precision[0])?;
            }
            for (precision, shape) in
                precisions.iter().flat_map(|it| shapes.iter().map(move |shape| (it, shape)))
            {
                let answer = self.answer(cli, device.as_ref(), (pipeline, *precision), *shape)?;
                answers.push(Answer::Pipeline(answer));
            }
        }
        cli.note_left_out(&self.names, &self.precision, |_| true)?;
        if !self.json {
            let texts = answers.iter().map(|answer| match answer {
                Answer::Pipeline(explanation) => output::explanation::render(explanation),
                Answer::Kernel(explanation) => explanation.to_string(),
            });
            say!("{}", texts.collect::<Vec<_>>().join("\n\n"));
            return Ok(());
        }
        match &answers[..] {
            [only] if self.names.len() == 1 => super::print::say_json(only),
            all => super::print::say_json(&all),
        }
    }

    fn profile(&self, device: Option<&Device>) -> Result<Profile> {
        if let Some(device) = device {
            return Ok(tuning::profile_of(device));
        }
        let mut profile = tuning::profile_named(self.profile.as_deref().unwrap_or("h200"))?;
        if let Some(capability) = self.capability {
            profile.name += &format!(", with the limits of sm_{capability}");
            profile.capability = capability;
        }
        Ok(profile)
    }

    fn kernel_answers(
        &self,
        cli: &Cli,
        device: Option<&Device>,
        name: &str,
    ) -> Result<Vec<Answer>> {
        let (profile, shapes) = (self.profile(device)?, Shapes::joined(&self.shape));
        let assessor = Assessor::new(cli, device, &profile);
        let kernels = cli.select_kernels(&[name.to_owned()], &self.precision, &shapes)?;
        require!(
            !kernels.is_empty(),
            "`{name}` is not compiled in that type: leave --precision out"
        );
        let answers = kernels.into_iter().map(|(harness, shape)| {
            let sizes = shape.map_or_else(|| usual_sizes(harness), |shape| shape.to_vec());
            KernelExplanation::new((harness, &sizes), &profile, &|it| assessor.resources(it))
        });
        answers.map(|answer| answer.map(Answer::Kernel)).collect()
    }

    fn answer(
        &self,
        cli: &Cli,
        device: Option<&Device>,
        (pipeline, precision): (&'static Pipeline, Precision),
        shape: Option<Shape>,
    ) -> Result<Explanation> {
        let variant = Subject::from(pipeline).variant(precision)?;
        let usual =
            if variant.form() == Form::Plain { &[16384, 4096] } else { variant.examples()[2] };
        let own = pipeline.definition().shapes.first().copied();
        let shape = shape.map_or_else(|| Shape::new(own.unwrap_or(usual)), Ok)?;
        let sizes = Case::typical(shape, 1).sizes(&variant)?;
        let profile = self.profile(device)?;
        let (info, cache) = match device {
            Some(device) => (device.info().clone(), tuning::Cache::load(device)),
            None => (stand_in_for(&profile), tuning::Cache::default()),
        };
        let assessor = Assessor::new(cli, device, &profile);
        let (resources_from, resources) =
            (assessor.name(), &|it: &Described| assessor.resources(it));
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
        question.answer()
    }
}
