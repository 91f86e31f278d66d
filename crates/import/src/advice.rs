//! What `suggest` has to say, as data and as text.

use std::{fmt, path::PathBuf};

use serde::Serialize;

/// The answer to a request.
#[derive(Debug, Default, Serialize)]
pub struct Advice {
    /// Each chain of launches that pass data along.
    pub chains: Vec<Chain>,
    /// What was skipped, and why.
    pub notes: Vec<String>,
    /// The copies that the caller has written.
    pub written: Vec<String>,
    /// The files that the merges change.
    #[serde(skip)]
    pub changed: Vec<Changed>,
}

/// A file with its merges made.
#[derive(Debug)]
pub struct Changed {
    /// The user's file.
    pub path: PathBuf,
    /// Its new text.
    pub text: String,
}

/// Launches that follow each other.
#[derive(Debug, Default, Serialize)]
pub struct Chain {
    /// The kernels, in order.
    pub kernels: Vec<String>,
    /// Whether one kernel can replace them.
    pub fusable: bool,
    /// Why, or why not.
    pub reason: String,
    /// The file of the first launch.
    pub file: String,
    /// Its line.
    pub line: usize,
    /// What the merge should gain.
    #[serde(flatten)]
    pub gain: Option<Gain>,
    /// The merged kernel, in the language of its originals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged_kernel: Option<String>,
    /// The `#[pipeline]` that does the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<String>,
    /// Why there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_pipeline: Option<String>,
    /// What came of running the merge against its originals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
}

/// What a merge saves in one run of its chain.
#[derive(Debug, Serialize)]
pub struct Gain {
    /// One fewer than the kernels.
    pub launches_saved: usize,
    /// The reads and writes of a whole array, before and after.
    pub passes: [usize; 2],
    /// The elements that the figures are for.
    pub elements: u64,
    /// Whether the source leaves that number open.
    pub is_size_assumed: bool,
    /// The bytes that are no longer read or written.
    pub bytes_saved: u64,
    /// The time before and after, in microseconds.
    pub predicted_us: [f64; 2],
    /// The first of those over the second.
    pub predicted_speedup: f64,
    /// The card that the prediction is for.
    pub card: String,
}

/// A run of a merge against its originals.
#[derive(Debug, Serialize)]
pub struct Verification {
    /// How it ended.
    pub outcome: Outcome,
    /// Where it ran and what it showed, or why it could not run.
    pub detail: String,
    /// On a GPU, the time before and after, in microseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured_us: Option<[f64; 2]>,
    /// The first of those over the second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured_speedup: Option<f64>,
}

/// How a verification ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Both gave the same arrays.
    Agrees,
    /// They did not, so the merge is withdrawn.
    Differs,
    /// Nothing is known.
    NotRun,
}

impl fmt::Display for Advice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut parts: Vec<String> = self.chains.iter().map(Chain::to_string).collect();
        if parts.is_empty() {
            parts.push("No launches pass data from one kernel to the next here. Name the project's root, or name them with --chain a,b.".into());
        }
        parts.extend(self.notes.iter().map(|note| format!("note: {note}")));
        parts.extend(
            (!self.written.is_empty()).then(|| format!("Wrote {}", self.written.join(", "))),
        );
        out.write_str(&parts.join("\n\n"))
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let verdict = if self.fusable { "can" } else { "cannot" };
        write!(
            out,
            "{} {verdict} fuse ({}:{}): {}.",
            self.kernels.join(" → "),
            self.file,
            self.line,
            self.reason
        )?;
        if let Some(Gain { passes: [before, after], .. }) = &self.gain {
            write!(
                out,
                "\n{} launches become 1, and {before} array passes become {after}.",
                self.kernels.len()
            )?;
        }
        if let Some(Gain {
            elements, is_size_assumed, bytes_saved, predicted_speedup, card, ..
        }) = &self.gain
        {
            let (size, megabytes) = (
                if *is_size_assumed { "If there are" } else { "With its" },
                *bytes_saved as f64 / 1e6,
            );
            write!(
                out,
                " {size} {elements} elements, that saves {megabytes:.1} MB, and should be {predicted_speedup:.2}× as fast on the {card}."
            )?;
        }
        if let Some(it) = &self.verification {
            write!(
                out,
                "\n{}: {}.",
                if it.outcome == Outcome::Agrees { "Verified" } else { "NOT verified" },
                it.detail
            )?;
            if let Some([before, after]) = it.measured_us {
                write!(
                    out,
                    " The originals took {before:.1} µs and the merge {after:.1} µs, which is {:.2}× as fast.",
                    before / after
                )?;
            }
        }
        [&self.merged_kernel, &self.pipeline]
            .into_iter()
            .flatten()
            .try_for_each(|code| write!(out, "\n\n{}", code.trim_end()))?;
        self.no_pipeline
            .iter()
            .try_for_each(|why| write!(out, "\n\nIt is not written as a pipeline, since {why}."))
    }
}
