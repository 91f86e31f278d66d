//! Compiles a merge beside its originals, and runs both on the same generated arrays.

mod case;
mod cpp;
mod items;
mod rust;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use rayon::prelude::*;
use tempfile::TempDir;

use self::case::Case;
use crate::{
    Outcome, Place, Verification, emit::Merged, merge::Merge, project::Project,
    sizes::USUAL_ELEMENTS,
};

/// The elements of the case whose lengths are no multiples of a block.
const RAGGED_ELEMENTS: f64 = 20_000.0;

/// A program that prints one line: `agrees`, `differs` or `fails`, and then its details after tabs.
pub(crate) struct Trial {
    source: String,
    compiler: Compiler,
    /// What the run will leave undone.
    caveat: &'static str,
}

enum Compiler {
    Nvcc(PathBuf),
    Cpp,
    Rustc,
}

fn nvcc() -> Option<PathBuf> {
    let homes = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(env::var_os)
        .chain(["/usr/local/cuda".into()]);
    let mut places =
        [PathBuf::from("nvcc")].into_iter().chain(homes.map(|it| Path::new(&it).join("bin/nvcc")));
    places.find(|it| Command::new(it).arg("--version").output().is_ok())
}

impl Trial {
    pub fn new(
        project: &Project,
        merge: &Merge,
        merged: &Merged,
        place: Place,
    ) -> Result<Self, String> {
        let (compiler, caveat) = match place {
            _ if merge.host.is_rust() => {
                (Compiler::Rustc, "; Rust kernels are not run or timed on a GPU")
            }
            Place::Gpu => nvcc().map_or(
                (Compiler::Cpp, "; with no nvcc, it was not run or timed on the GPU"),
                |it| (Compiler::Nvcc(it), ""),
            ),
            Place::Host => (Compiler::Cpp, "; it was not run or timed on a GPU"),
        };
        let mut cases = vec![Case::new(merge, merged, RAGGED_ELEMENTS, false)?];
        if cases[0].is_assumed && matches!(compiler, Compiler::Nvcc(_)) {
            cases.push(Case::new(merge, merged, USUAL_ELEMENTS, true)?);
        }
        let source = if merge.host.is_rust() {
            rust::source(project, merge, merged, &cases[0])?
        } else {
            cpp::source(project, merge, merged, &cases)
        };
        Ok(Self { source, compiler, caveat })
    }

    fn build(&self) -> Result<TempDir, String> {
        // Contraction would join one stage's product with the next one's sum, and so change last bits.
        let (program, file, flags): (PathBuf, _, &[&str]) = match &self.compiler {
            Compiler::Nvcc(path) => (
                path.clone(),
                "trial.cu",
                &[
                    "-std=c++17",
                    "-O2",
                    "-w",
                    "-arch=native",
                    "-fmad=false",
                    "--expt-relaxed-constexpr",
                ],
            ),
            Compiler::Cpp => (
                env::var_os("CXX").unwrap_or("c++".into()).into(),
                "trial.cpp",
                &[
                    "-std=c++17",
                    "-O1",
                    "-w",
                    "-ffp-contract=off",
                    "-fno-strict-aliasing",
                    "-fwrapv",
                    "-U_FORTIFY_SOURCE",
                ],
            ),
            Compiler::Rustc => (
                "rustc".into(),
                "trial.rs",
                &["--edition=2021", "-Copt-level=1", "-Cdebug-assertions=off", "--cap-lints=allow"],
            ),
        };
        let compile = || -> io::Result<(Output, TempDir)> {
            let folder = tempfile::tempdir()?;
            fs::write(folder.path().join(file), &self.source)?;
            Ok((
                Command::new(&program)
                    .args(flags)
                    .arg(folder.path().join(file))
                    .arg("-o")
                    .arg(folder.path().join("trial"))
                    .output()?,
                folder,
            ))
        };
        let name = program.display();
        let (output, folder) =
            compile().map_err(|cause| format!("{name} cannot be run ({cause}): install it"))?;
        let log = String::from_utf8_lossy(&output.stderr);
        let first = log
            .lines()
            .find_map(|line| Some(line[line.find("error")?..].to_owned()))
            .unwrap_or_default();
        output.status.success().then_some(folder).ok_or_else(|| {
            format!("{name} cannot compile these kernels apart from their program ({first})")
        })
    }

    fn outcome(&self, folder: &Path) -> Result<Verification, String> {
        let output = Command::new(folder.join("trial"))
            .output()
            .map_err(|cause| format!("the trial did not start ({cause})"))?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let (outcome, detail, times) = match printed.trim_end().split('\t').collect::<Vec<_>>()[..]
        {
            ["agrees", place, how, ref times @ ..] => (
                Outcome::Agrees,
                format!("on {place}, the merge gave {how}{}", self.caveat),
                times.to_vec(),
            ),
            ["differs", place, how] => (Outcome::Differs, format!("on {place}, {how}"), Vec::new()),
            ["fails", why] => return Err(why.to_owned()),
            _ => {
                return Err(format!(
                    "the kernels did not end well on generated inputs ({})",
                    output.status
                ));
            }
        };
        let measured_us: Option<[f64; 2]> =
            times.iter().filter_map(|it| it.parse().ok()).collect::<Vec<_>>().try_into().ok();
        Ok(Verification {
            outcome,
            detail,
            measured_us,
            measured_speedup: measured_us.map(|[before, after]| before / after),
        })
    }
}

/// Builds all at once, and then runs one at a time, so that the times are each trial's own.
pub(crate) fn run(trials: Vec<Option<Result<Trial, String>>>) -> Vec<Option<Verification>> {
    let built: Vec<_> = trials
        .into_par_iter()
        .map(|it| it.map(|trial| trial.and_then(|trial| Ok((trial.build()?, trial)))))
        .collect();
    let not_run = |detail| Verification {
        outcome: Outcome::NotRun,
        detail,
        measured_us: None,
        measured_speedup: None,
    };
    built
        .into_iter()
        .map(|it| {
            Some(
                it?.and_then(|(folder, trial)| trial.outcome(folder.path()))
                    .unwrap_or_else(not_run),
            )
        })
        .collect()
}
