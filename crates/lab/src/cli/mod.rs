//! The command line. Each command has a file.

mod bench;
mod check;
mod device;
mod explain;
mod list;
mod results;
mod run;
mod suggest;
mod tune;

use std::{ffi::OsString, io::Write, process::ExitCode};

use clap::{
    CommandFactory, FromArgMatches, Parser, Subcommand,
    error::{ContextKind, ContextValue},
};
use kfuse_runtime::{ErrorKind, Pipeline, Ptx, Result, error, require};

pub use self::device::open_device;
use crate::{Pair, Subject, bench::CpuPeer};

/// Prints a line. A closed pipe, as with `| head`, is no reason to panic or to lose results.
macro_rules! say {
    ($($text:tt)*) => {
        $crate::cli::write_line(format_args!($($text)*))
    };
}

pub(crate) use say;

pub(crate) fn write_line(text: std::fmt::Arguments) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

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
    default_ops: Vec<String>,
    peers: Vec<CpuPeer>,
    commands: Vec<OwnCommand>,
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
    /// Run a pipeline on .npy, .safetensors, PNG or JPEG files
    Run(run::Options),
    /// List the pipelines and the hand-written pairs
    List,
    /// Property-test that every plan gives the same, right results
    Check(check::Options),
    /// Say what fused and why, what each kernel takes, and what each plan should gain
    Explain(explain::Options),
    /// Time the plans, launch shapes and register caps, and store the winners for `auto`
    Tune(tune::Options),
    /// Measure this GPU for the cost model
    Calibrate(tune::CalibrateOptions),
    /// Find hand-written kernels that could fuse, and print the pipeline that replaces them
    Suggest(suggest::Options),
    /// Show what got slower or faster between two result files
    Compare(results::CompareOptions),
    /// Draw one report over several result files
    Report(results::ReportOptions),
    /// Join the result files of one card, such as the parts of a long run
    Merge(results::MergeOptions),
}

fn exit_status(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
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
    let _ = usage.print();
    ExitCode::from(usage.exit_code() as u8)
}

impl Cli {
    /// The command line for the kernels in `ptx`.
    pub fn new(ptx: Ptx) -> Self {
        let subjects = Pipeline::all().into_iter().map(Subject::from).collect();
        Self { ptx, subjects, default_ops: Vec::new(), peers: Vec::new(), commands: Vec::new() }
    }

    /// Adds hand-written pairs.
    pub fn pairs(mut self, pairs: impl IntoIterator<Item = Pair>) -> Self {
        let pipelines = self.subjects.iter().position(|subject| subject.pipeline().is_some());
        let place = pipelines.unwrap_or(self.subjects.len());
        self.subjects.splice(place..place, pairs.into_iter().map(Subject::from));
        self
    }

    /// Makes `bench` time only these operations, unless it is given `--op` or `--quick`.
    pub fn default_ops(self, names: &[&str]) -> Self {
        Self { default_ops: names.iter().map(|&name| name.to_owned()).collect(), ..self }
    }

    /// Has `bench` time `function` beside the pipeline `op` on the CPU in f32, as the back end
    /// `name`. It gets each input as a slice, a number as a slice of one, and fills the one output.
    pub fn cpu_peer(mut self, name: &str, op: &str, function: fn(&[&[f32]], &mut [f32])) -> Self {
        self.peers.push(CpuPeer { name: name.to_owned(), op: op.to_owned(), function });
        self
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
        let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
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
            Command::Tune(options) => options.run(&self),
            Command::Calibrate(options) => options.run(&self),
            Command::Suggest(options) => options.run(),
            Command::Compare(options) => options.run(),
            Command::Report(options) => options.run(),
            Command::List => list::run(&self),
            Command::Check(options) => options.run(&self),
            Command::Merge(options) => options.run(),
        })
    }

    /// The subjects with these names, in that order; all of them for no names or for `all`.
    fn select(&self, names: &[String]) -> Result<Vec<&Subject>> {
        require!(
            !self.subjects.is_empty(),
            "this program has no pipelines: name their crate in it, as in `use kernels as _;`"
        );
        if names.is_empty() || names.iter().any(|name| name == "all") {
            return Ok(self.subjects.iter().collect());
        }
        let mut selected = Vec::new();
        for (index, name) in
            names.iter().enumerate().filter(|(index, name)| !names[..*index].contains(name))
        {
            let before = selected.len();
            selected.extend(self.subjects.iter().filter(|subject| subject.name() == names[index]));
            require!(selected.len() > before, "{}", self.unknown(name));
        }
        Ok(selected)
    }

    fn unknown(&self, name: &str) -> String {
        const MOST_TYPOS: usize = 2;
        let known = self.subjects.iter().map(Subject::name);
        let nearest = known.map(|known| (strsim::levenshtein(known, name), known));
        let (typos, nearest) = nearest.min_by_key(|&(typos, _)| typos).unwrap_or_default();
        let mut text = format!(
            "there is no operation `{name}`: the nearest is `{nearest}`, and `list` shows them all"
        );
        // The name may be one that a command of the program's own takes.
        if typos > MOST_TYPOS {
            for (command, summary, _) in &self.commands {
                text += &format!("\nSee also the command `{command}`. {summary}");
            }
        }
        text
    }

    fn pipeline(&self, name: &str) -> Result<&'static Pipeline> {
        let found: Vec<_> =
            self.select(&[name.to_owned()])?.into_iter().filter_map(Subject::pipeline).collect();
        match found[..] {
            [only] => Ok(only),
            [] => Err(error!(
                Input,
                "`{name}` is a hand-written pair, and this command takes a pipeline: `list` shows them"
            )),
            _ => Err(error!(
                Input,
                "`{name}` stands for {} pipelines, and this command takes one: give it a name of its own",
                found.len()
            )),
        }
    }
}
