//! `compare`, `report` and `merge`, which work on result files.

use std::path::PathBuf;

use clap::Args;
use kfuse_runtime::{Result, error, require};

use super::say;
use crate::{
    compare::compare,
    files::{prepare_folder, write_atomically},
    output::{self, comparison, html, overview::model_summary},
    results::Results,
};

#[derive(Args)]
pub(super) struct CompareOptions {
    /// A results.json, or its folder
    old: PathBuf,
    /// The one to judge
    new: PathBuf,
    /// The smallest change to report, in percent
    #[arg(long, value_name = "PERCENT", default_value_t = 5.0)]
    threshold: f64,
    /// Also write the comparison there as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

impl CompareOptions {
    pub fn run(self) -> Result<()> {
        require!(self.threshold >= 0.0, "--threshold is a percentage of 0 or more");
        let (old, new) = (Results::read(&self.old)?, Results::read(&self.new)?);
        let found = compare(&old, &new, self.threshold / 100.0);
        require!(
            found.in_both > 0,
            "the two files have no row in common: run `bench` with the same options and back end for both"
        );
        say!("{}", comparison::render(&found, false));
        if let Some(path) = &self.markdown {
            write_atomically(path, &[comparison::render(&found, true).as_bytes(), b"\n"])?;
        }
        match found.slower.len() + found.new_failures.len() {
            0 if new.interrupted => Err(error!(
                Mismatch,
                "{} is from an interrupted run: run `bench` again, or `merge` the rest into it",
                self.new.display()
            )),
            0 => Ok(()),
            regressions => Err(error!(Mismatch, "regressions: {regressions}")),
        }
    }
}

#[derive(Args)]
pub(super) struct MergeOptions {
    /// Each is a results.json, or its folder; of two rows for one case, the later is kept
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where results.json, results.csv and report.html go
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl MergeOptions {
    pub fn run(self) -> Result<()> {
        let mut merged = Results::read(&self.files[0])?;
        for path in &self.files[1..] {
            merged
                .merge(Results::read(path)?)
                .map_err(|why| error!(Input, "{}: {why}", path.display()))?;
        }
        prepare_folder(&self.out)?;
        say!("{}", output::standings::render(&merged));
        output::save(&merged, &self.out)?;
        say!("Wrote results.json, results.csv and report.html in {}", self.out.display());
        Ok(())
    }
}

#[derive(Args)]
pub(super) struct ReportOptions {
    /// Each is a results.json, or its folder
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where report.html goes
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
}

impl ReportOptions {
    pub fn run(self) -> Result<()> {
        let runs: Vec<Results> =
            self.files.iter().map(|path| Results::read(path)).collect::<Result<_>>()?;
        prepare_folder(&self.out)?;
        write_atomically(&self.out.join("report.html"), &[html::render(&runs)?.as_bytes()])?;
        runs.iter().filter_map(model_summary).for_each(|summary| say!("{summary}"));
        say!("Wrote {}", self.out.join("report.html").display());
        Ok(())
    }
}
