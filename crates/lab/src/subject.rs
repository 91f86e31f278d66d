//! What can be checked and timed: a pipeline, or a hand-written pair.

use std::sync::Arc;

use kfuse_plan::{DType, Extent, Passing, Precision, Setting, ValueId};
use kfuse_runtime::{Exact, Example, Pipeline, Plan, Result, error, require};

use crate::{Agreement, Pair};

/// A pipeline, or a hand-written pair of plans. Either converts to this.
#[derive(Clone, Debug)]
pub struct Subject(pub(crate) Kind);

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Pipeline(&'static Pipeline),
    Pair(Arc<Pair>),
}

/// An operand or an output.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub name: String,
    pub extent: Extent,
    pub dtype: DType,
    pub passing: Passing,
    pub example: Example,
    /// Whether it is a product's stride, say, on which shapes depend.
    pub is_setting: bool,
    /// Which of the named lengths gives its value.
    pub size: Option<usize>,
}

/// A subject in one precision.
#[derive(Clone, Debug)]
pub(crate) struct Variant {
    pub subject: Subject,
    pub precision: Precision,
    /// The inputs, then the outputs. Those that are written are the results.
    pub slots: Vec<Slot>,
    pub input_count: usize,
}

impl From<&'static Pipeline> for Subject {
    fn from(pipeline: &'static Pipeline) -> Self {
        Self(Kind::Pipeline(pipeline))
    }
}

impl From<Pair> for Subject {
    fn from(pair: Pair) -> Self {
        Self(Kind::Pair(Arc::new(pair)))
    }
}

impl Subject {
    /// The operation's name.
    pub fn name(&self) -> &str {
        match &self.0 {
            Kind::Pipeline(pipeline) => pipeline.name(),
            Kind::Pair(pair) => &pair.name,
        }
    }

    /// `tuned` for a pipeline, and a pair's own style.
    pub fn style(&self) -> &str {
        self.pair().map_or("tuned", |pair| &pair.style)
    }

    pub(crate) fn pipeline(&self) -> Option<&'static Pipeline> {
        if let Kind::Pipeline(pipeline) = self.0 { Some(pipeline) } else { None }
    }

    pub(crate) fn pair(&self) -> Option<&Pair> {
        if let Kind::Pair(pair) = &self.0 { Some(pair) } else { None }
    }

    pub(crate) fn precisions(&self) -> Vec<Precision> {
        match &self.0 {
            Kind::Pipeline(pipeline) => pipeline.precisions().collect(),
            Kind::Pair(pair) => vec![pair.precision],
        }
    }

    /// The unfused plan is first.
    pub(crate) fn plans(&self) -> Vec<Plan> {
        self.pipeline()
            .map_or(vec![Plan::Unfused, Plan::Fused], |pipeline| pipeline.plans().collect())
    }

    pub(crate) fn has_reference(&self) -> bool {
        match &self.0 {
            Kind::Pipeline(pipeline) => pipeline.definition().reference.is_some(),
            Kind::Pair(pair) => pair.reference.is_some(),
        }
    }

    pub(crate) fn agreement(&self) -> Agreement {
        self.pair().map_or(Agreement::Bits, |pair| pair.agreement)
    }

    pub(crate) fn variant(&self, precision: Precision) -> Result<Variant> {
        let names: Vec<&str> = self.precisions().into_iter().map(Precision::name).collect();
        require!(
            names.contains(&precision.name()),
            "`{}` has no precision {precision}: use {}",
            self.name(),
            names.join(", ")
        );
        let (inputs, outputs): (Vec<Slot>, Vec<Slot>) = match &self.0 {
            Kind::Pair(pair) => (pair.inputs.clone(), pair.outputs.clone()),
            Kind::Pipeline(pipeline) => {
                let graph = &pipeline.program().graph;
                let slot = |name: &str, id: ValueId, passing, mut example: Example| {
                    let mut settings =
                        graph.products().flat_map(|(_, it)| it.settings.into_iter().enumerate());
                    let setting = settings.find(|(_, pair)| pair.contains(&Setting::Input(id)));
                    // Only padding may be zero.
                    let lowest = setting
                        .map(|(which, _)| f64::from(kfuse_plan::SETTINGS[which] != "padding"));
                    let mut derived =
                        graph.values.iter().filter_map(|value| value.derived.as_ref());
                    let is_length =
                        passing == Passing::ByValue && derived.any(|it| it.values().contains(&id));
                    let lowest = lowest.or(is_length.then_some(1.0));
                    example.domain = example.domain.or(lowest.map(|lowest| (lowest, 2.0)));
                    example.domain =
                        example.domain.or(graph.values[id].is_bool.then_some((0.0, 1.0)));
                    let size = pipeline.definition().sizes.iter().position(|&size| size == name);
                    let (extent, dtype) =
                        (graph.values[id].extent, graph.values[id].storage.dtype(precision));
                    Slot {
                        name: name.to_owned(),
                        extent,
                        dtype,
                        passing,
                        example,
                        is_setting: lowest.is_some(),
                        size: size.filter(|_| passing == Passing::ByValue),
                    }
                };
                let inputs = graph.inputs().zip(pipeline.definition().examples).enumerate();
                let outputs = graph.outputs.iter();
                (
                    inputs
                        .map(|(id, ((input, passing), &example))| {
                            slot(&input.name, id, passing, example)
                        })
                        .collect(),
                    outputs
                        .map(|output| {
                            slot(&output.name, output.value, Passing::InPlace, Example::default())
                        })
                        .collect(),
                )
            }
        };
        for Slot { name, example, .. } in &inputs {
            let is_range =
                example.domain.is_none_or(|(low, high)| low <= high && (high - low).is_finite());
            require!(
                is_range,
                "`{}`: the domain of `{name}` must be finite, with its low end first",
                self.name()
            );
        }
        Ok(Variant {
            subject: self.clone(),
            precision,
            input_count: inputs.len(),
            slots: [inputs, outputs].concat(),
        })
    }
}

impl Variant {
    pub fn inputs(&self) -> &[Slot] {
        &self.slots[..self.input_count]
    }

    /// The pipeline that this one is the gradient of, in the same precision.
    pub fn forward(&self) -> Result<Option<Self>> {
        let forward = self.subject.pipeline().and_then(Pipeline::forward);
        forward.map(|it| Subject::from(it).variant(self.precision)).transpose()
    }

    /// Whether one of its floats has a far shorter range than an f32.
    pub fn has_short_range(&self) -> bool {
        self.dtypes().any(|dtype| matches!(dtype, DType::F16 | DType::E4M3 | DType::E5M2))
    }

    /// The value in slot `index`.
    pub fn value(&self, index: usize) -> ValueId {
        match (self.subject.pipeline(), index.checked_sub(self.input_count)) {
            (Some(pipeline), Some(output)) => pipeline.program().graph.outputs[output].value,
            _ => index,
        }
    }

    /// The indices of the slots that are written: operands changed in place, then outputs.
    pub fn results(&self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(|&index| self.slots[index].passing == Passing::InPlace)
    }

    /// The type of every operand and stage.
    pub fn dtypes(&self) -> impl Iterator<Item = DType> {
        let values = self.subject.pipeline().into_iter().flat_map(|it| &it.program().graph.values);
        let stages = values.map(|value| value.storage.dtype(self.precision));
        stages.chain(self.slots.iter().map(|slot| slot.dtype))
    }

    /// The results in f64, if the author gave a function for them.
    pub fn reference(&self, inputs: &[Exact]) -> Result<Option<Vec<Exact>>> {
        let compute = || match &self.subject.0 {
            Kind::Pipeline(pipeline) => {
                pipeline.definition().reference.map(|reference| reference(inputs))
            }
            Kind::Pair(pair) => pair.reference.as_ref().map(|reference| reference(inputs)),
        };
        let expected = std::panic::catch_unwind(std::panic::AssertUnwindSafe(compute))
            .map_err(|_| error!(Input, "the reference of `{}` panicked", self.subject.name()))?;
        let wanted = self.results().count();
        require!(
            expected.as_ref().is_none_or(|expected| expected.len() == wanted),
            "the reference of `{}` must return {wanted} arrays: operands changed in place, then outputs",
            self.subject.name()
        );
        Ok(expected)
    }

    /// The name for messages: `dot (block) in f16`.
    pub fn label(&self) -> String {
        let style = self.subject.pair().map_or(String::new(), |pair| format!(" ({})", pair.style));
        format!("`{}`{style} in {}", self.subject.name(), self.precision)
    }
}
