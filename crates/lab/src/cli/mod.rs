//! The command line. Each command has a file.

mod bench;
mod check;
mod device;
mod explain;
mod kernels;
mod list;
mod mcp;
mod operands;
mod print;
mod ptx;
mod results;
mod run;
mod select;
mod suggest;
mod tune;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use clap::{
    CommandFactory, FromArgMatches, Parser, Subcommand,
    error::{ContextKind, ContextValue},
};
use kfuse_runtime::{ErrorKind, Pipeline, Ptx, Result, harness::Harness, note};

pub(crate) use self::print::say;
pub use self::{device::open_device, print::print_line};
use crate::{Pair, Subject, bench::CpuPeer};

/// kfuse's command line, over every pipeline in the program.
///
/// ```text
/// use my_kernels as _;
///
/// fn main() -> std::process::ExitCode {
///     kfuse::lab::Cli::new(kfuse::include_ptx!()).main()
/// }
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until `main` is called"]
pub struct Cli {
    ptx: Ptx,
    subjects: Vec<Subject>,
    kernels: Vec<&'static Harness>,
    default_ops: Vec<String>,
    peers: Vec<CpuPeer>,
    commands: Vec<OwnCommand>,
    weights: Option<PathBuf>,
}

/// A command's name, its summary, and what runs it.
type OwnCommand = (&'static str, &'static str, fn(&[OsString]) -> Result<()>);

/// Fuse GPU kernels written in Rust: check that nothing changed, and measure what was gained.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 success; 1 a failed check, a regression or a fault; 2 bad usage or input."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check and time fused against unfused; write results.json, results.csv and report.html
    Bench(bench::Options),
    /// Run a pipeline on .npy, .npz, .safetensors, PNG or JPEG files
    Run(run::Options),
    /// List the pipelines, with their operands' domains, and the hand-written pairs and kernels
    List(list::Options),
    /// Property-test that every plan gives the same, right results
    Check(check::Options),
    /// Say what fused and why, what each kernel takes, and what each plan should gain
    Explain(explain::Options),
    /// Print the PTX of a pipeline or of a hand-written kernel
    Ptx(ptx::Options),
    /// Time the plans, launch shapes and register caps, and store the winners for `auto`
    Tune(tune::Options),
    /// Measure this GPU for the cost model
    Calibrate(tune::CalibrateOptions),
    /// Find kernels in CUDA C or Rust source that can merge, and write the merged kernel and its pipeline
    Suggest(suggest::Options),
    /// Show what got slower or faster between two result files
    Compare(results::CompareOptions),
    /// Draw one report over several result files
    Report(results::ReportOptions),
    /// Join the result files of one card, such as the parts of a long run
    Merge(results::MergeOptions),
    /// Serve suggest, list, explain, check and bench to an assistant, over the Model Context Protocol
    Mcp,
}

fn exit_status(outcome: Result<()>) -> ExitCode {
    print::reserve_for_json(false);
    let Err(error) = outcome.and(print::take_failure()) else { return ExitCode::SUCCESS };
    note!("error: {error}");
    ExitCode::from(if matches!(error.kind(), ErrorKind::Input | ErrorKind::Unavailable) {
        2
    } else {
        1
    })
}

fn usage_status(mut usage: clap::Error) -> ExitCode {
    // Only `bench` has `--op`, and clap's own tip is to pass the flag as a name.
    if usage.get(ContextKind::InvalidArg) == Some(&ContextValue::String("--op".into())) {
        let tip = vec!["only `bench` takes `--op`: leave it out".into()];
        usage.insert(ContextKind::Suggested, ContextValue::StyledStrs(tip));
    }
    print::keep_failure(usage.print());
    if usage.exit_code() == 0 {
        exit_status(Ok(()))
    } else {
        ExitCode::from(usage.exit_code() as u8)
    }
}

impl Cli {
    /// The command line for the kernels in `ptx`.
    pub fn new(ptx: Ptx) -> Self {
        let chosen = ptx.chosen();
        let is_carried = |name| chosen.is_empty() || chosen.iter().any(|op| op == name);
        let pipelines = Pipeline::all().into_iter().filter(|it| is_carried(it.name()));
        let kernels = Harness::all().into_iter().filter(|it| is_carried(it.description().name));
        let (subjects, kernels) = (pipelines.map(Subject::from).collect(), kernels.collect());
        Self {
            ptx,
            subjects,
            kernels,
            default_ops: chosen,
            peers: Vec::new(),
            commands: Vec::new(),
            weights: None,
        }
    }

    /// Adds hand-written pairs.
    pub fn pairs(mut self, pairs: impl IntoIterator<Item = Pair>) -> Self {
        let pipelines = self.subjects.iter().position(|subject| subject.pipeline().is_some());
        let place = pipelines.unwrap_or(self.subjects.len());
        self.subjects.splice(place..place, pairs.into_iter().map(Subject::from));
        self
    }

    /// Makes `bench` time only these operations, unless it is given `--op` or `--quick`.
    pub fn default_ops(mut self, names: &[&str]) -> Self {
        if self.ptx.chosen().is_empty() {
            self.default_ops = names.iter().map(|&name| name.to_owned()).collect();
        }
        self
    }

    /// Has `bench` time `function` beside the pipeline `op` on the CPU in f32, as the back end
    /// `name`. It gets each input as a slice, a number as a slice of one, and fills the one output.
    pub fn cpu_peer(mut self, name: &str, op: &str, function: fn(&[&[f32]], &mut [f32])) -> Self {
        self.peers.push(CpuPeer { name: name.to_owned(), op: op.to_owned(), function });
        self
    }

    /// Has `run NAME` take each operand that it is not given from `NAME.safetensors` in `folder`.
    pub fn weights(self, folder: impl Into<PathBuf>) -> Self {
        Self { weights: Some(folder.into()), ..self }
    }

    /// Adds a command of the program's own. `run` gets its name and the arguments after that.
    pub fn command(
        mut self,
        name: &'static str,
        summary: &'static str,
        run: fn(&[OsString]) -> Result<()>,
    ) -> Self {
        self.commands.push((name, summary, run));
        self
    }

    /// Runs the command that the program was started with.
    pub fn main(self) -> ExitCode {
        self.main_with(std::env::args_os())
    }

    /// Runs the command in `arguments`, the first of which is the program's name.
    pub fn main_with(
        self,
        arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    ) -> ExitCode {
        let mut arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
        // Only a command of the program's own knows its options.
        if let [_, first, name] = &mut arguments[..]
            && first == "help"
            && self.commands.iter().any(|command| name == command.0)
        {
            *first = std::mem::replace(name, "--help".into());
        }
        let is_asked =
            |command: &&OwnCommand| arguments.get(1).is_some_and(|name| name == command.0);
        if let Some((_, _, run)) = self.commands.iter().find(is_asked) {
            return exit_status(run(&arguments[1..]));
        }
        let own =
            self.commands.iter().map(|&(name, summary, _)| clap::Command::new(name).about(summary));
        let matches = Arguments::command().subcommands(own).try_get_matches_from(arguments);
        let command = match matches.and_then(|matches| Arguments::from_arg_matches(&matches)) {
            Ok(arguments) => arguments.command,
            Err(usage) => return usage_status(usage),
        };
        exit_status(match command {
            Command::Bench(options) => options.run(&self),
            Command::Run(options) => options.run(&self),
            Command::Explain(options) => options.run(&self),
            Command::Ptx(options) => options.run(&self),
            Command::Tune(options) => options.run(&self),
            Command::Calibrate(options) => options.run(&self),
            Command::Suggest(options) => options.run(&self),
            Command::Compare(options) => options.run(),
            Command::Report(options) => options.run(),
            Command::List(options) => options.run(&self),
            Command::Check(options) => options.run(&self),
            Command::Merge(options) => options.run(),
            Command::Mcp => mcp::run(),
        })
    }
}
