//! The result file: one record type, which every printer reads.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::Command,
    time::{SystemTime, UNIX_EPOCH},
};

use kfuse_plan::Profile;
use kfuse_runtime::{Backend, Device, Ptx, Result, error, require, tuning};
use serde::{Deserialize, Serialize};

use crate::explain::Stage;

/// The largest result file that is read.
const MAX_BYTES: u64 = 1 << 30;
/// The version of `results.json` that this build writes.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Results {
    pub format: u32,
    pub run: Run,
    /// In a merged file, the runs from another commit, driver or the like. They count from 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_runs: Vec<Run>,
    /// Whether some case was not reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interrupted: bool,
    pub rows: Vec<Row>,
    /// Cases that have no rows, each with its reason.
    pub left_out: Vec<LeftOut>,
    /// The stages of each pipeline that has rows.
    pub graphs: BTreeMap<String, Vec<Stage>>,
}

/// What identifies a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub backend: String,
    pub device: String,
    pub driver: Option<String>,
    pub target: Option<String>,
    pub compiler: String,
    pub kfuse: String,
    pub commit: Option<String>,
    pub ptx_hash: String,
    pub seed: u64,
    pub unix_time: u64,
    pub cache_bytes: usize,
    pub peak_gb_per_s: Option<f64>,
    pub copy_gb_per_s: Option<f64>,
    /// What the predictions are from, on a GPU.
    pub profile: Option<Profile>,
    /// The version of each peer that has rows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub peers: BTreeMap<String, String>,
}

/// One plan, timed by one method.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Row {
    pub backend: String,
    pub op: String,
    pub style: String,
    pub precision: String,
    pub shape: String,
    pub plan: String,
    pub method: String,
    pub launches: usize,
    pub bytes: usize,
    pub median_us: f64,
    /// A 95% interval for the median.
    pub low_us: f64,
    pub high_us: f64,
    pub gb_per_s: f64,
    /// A product's multiplications and additions, over the whole plan's time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tflop_per_s: Option<f64>,
    pub speedup: Option<f64>,
    #[serde(with = "maybe_infinite")]
    pub error: Option<f64>,
    pub copy_share: Option<f64>,
    pub predicted_us: Option<f64>,
    pub predicted_speedup: Option<f64>,
    /// The cost model's count of instructions.
    pub operations: Option<f64>,
    pub iterations: usize,
    /// `noise` or `budget`.
    pub stopped_by: String,
    /// Any of `cache`, `inaccurate` and `throttled`.
    pub notes: Vec<String>,
    pub samples_us: Vec<f64>,
    /// Which run it is from: 0 for `run`, or else one of `other_runs`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LeftOut {
    pub case: String,
    pub reason: String,
    /// A wrong result or a fault, as against a case that does not fit.
    pub is_failure: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_not_reached: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Run {
    /// What can change a time, each with its name.
    pub fn environment(&self) -> [(&'static str, String); 8] {
        let or_none = |value: &Option<String>| value.clone().unwrap_or("none".into());
        [
            ("device", self.device.clone()),
            ("driver", or_none(&self.driver)),
            ("target", or_none(&self.target)),
            ("compiler", self.compiler.clone()),
            ("kfuse", self.kfuse.clone()),
            ("commit", or_none(&self.commit)),
            ("PTX hash", self.ptx_hash.clone()),
            ("seed", self.seed.to_string()),
        ]
    }
}

impl Results {
    pub fn new(device: &Device, ptx: Ptx, seed: u64) -> Self {
        let info = device.info();
        let run = Run {
            backend: device.backend().to_string(),
            device: info.name.clone(),
            driver: info
                .driver
                .map(|version| format!("CUDA {}.{}", version / 1000, version % 1000 / 10)),
            target: info.target.map(|target| format!("sm_{target}")),
            compiler: ptx.compiler().to_owned(),
            kfuse: env!("CARGO_PKG_VERSION").to_owned(),
            commit: commit(),
            ptx_hash: ptx.hash().to_owned(),
            seed,
            unix_time: SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .map_or(0, |since| since.as_secs()),
            cache_bytes: info.cache_bytes,
            peak_gb_per_s: info.bandwidth.map(|rate| rate / 1e9),
            copy_gb_per_s: None,
            peers: BTreeMap::new(),
            profile: (device.backend() == Backend::Cuda).then(|| tuning::profile_of(device)),
        };
        Self {
            format: FORMAT,
            run,
            other_runs: Vec::new(),
            interrupted: false,
            rows: Vec::new(),
            left_out: Vec::new(),
            graphs: BTreeMap::new(),
        }
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        [&self.run].into_iter().chain(&self.other_runs)
    }

    /// Marks `cases`, and no others, as not reached.
    pub fn set_not_reached(&mut self, cases: impl IntoIterator<Item = String>) {
        self.left_out.retain(|case| !case.was_not_reached);
        self.left_out.extend(cases.into_iter().map(|case| LeftOut {
            case,
            reason: "the run was interrupted".into(),
            is_failure: false,
            was_not_reached: true,
        }));
        self.interrupted = self.left_out.iter().any(|case| case.was_not_reached);
    }

    /// Reads a `results.json`, or the one in a folder.
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let path = if path.is_dir() { path.join("results.json") } else { path.to_owned() };
        let name = path.display();
        require!(
            fs::metadata(&path).map_or(0, |file| file.len()) <= MAX_BYTES,
            "{name} is over 1 GiB, so it is no result file"
        );
        let text = fs::read(&path).map_err(|cause| error!(Input, "cannot read {name}: {cause}"))?;
        // An editor may have added a byte-order mark.
        let (text, ..) = encoding_rs::UTF_8.decode(&text);
        let damaged = |cause| error!(Input, "{name} is not a results.json from `bench`: {cause}");
        let Header { format } = serde_json::from_str(&text).map_err(damaged)?;
        require!(
            format <= FORMAT,
            "{name} has format {format}, and this kfuse reads up to {FORMAT}: upgrade kfuse"
        );
        serde_json::from_str(&text).map_err(damaged)
    }
}

impl Row {
    /// What is the same for plans that are compared with each other, the method aside.
    pub fn case(&self) -> [&str; 4] {
        [&self.op, &self.style, &self.precision, &self.shape]
    }

    /// What `left_out` may call this row's case: as a pipeline's, and as a pair's.
    pub fn case_names(&self) -> [String; 2] {
        let Self { op, style, precision, shape, .. } = self;
        let as_pair = format!("`{op}` ({style}) in {precision} at {shape}");
        match (&**op, &**style) {
            ("copy", "limit") => ["the copy".into(), as_pair],
            (_, "tuned") => [format!("`{op}` in {precision} at {shape}"), as_pair],
            _ => [as_pair.clone(), as_pair],
        }
    }

    /// Whether it times one hand-written kernel, whose name is its `plan`. A pair may have that style.
    pub fn is_of_a_kernel(&self) -> bool {
        self.style == crate::bench::kernel::STYLE && !["unfused", "fused"].contains(&&*self.plan)
    }

    pub fn elements(&self) -> f64 {
        self.shape.split('x').map(|length| length.parse().unwrap_or(1.0)).product()
    }
}

/// A bundle's script passes its commit in; a checkout is asked.
fn commit() -> Option<String> {
    std::env::var("KFUSE_COMMIT").ok().or_else(|| {
        let output = Command::new("git")
            .args(["describe", "--always", "--dirty", "--abbrev=12"])
            .output()
            .ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    })
}

/// JSON has no infinity, and a sum that overflows has an infinite error. It is written as "inf".
mod maybe_infinite {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Written {
        Finite(f64),
        Infinite(Infinity),
    }

    #[derive(Serialize, Deserialize)]
    enum Infinity {
        #[serde(rename = "inf")]
        Positive,
    }

    pub fn serialize<S: Serializer>(value: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
        let written = |value: f64| {
            if value.is_finite() {
                Written::Finite(value)
            } else {
                Written::Infinite(Infinity::Positive)
            }
        };
        value.map(written).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<f64>, D::Error> {
        let read =
            |written| if let Written::Finite(value) = written { value } else { f64::INFINITY };
        Ok(Option::deserialize(deserializer)?.map(read))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_file_of_format_1_opens_whole() {
        let text = include_str!("../fixtures/results-1.json");
        let results: Results = serde_json::from_str(text).unwrap();
        assert_eq!(
            serde_json::to_value(&results).unwrap(),
            text.parse::<serde_json::Value>().unwrap()
        );
        assert!(results.rows.iter().any(|row| row.error == Some(f64::INFINITY)));
    }
}
