//! `suggest`

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use clap::Args;
use kfuse_import::{Card, Changed, Outcome, Place, Request};
use kfuse_runtime::{Device, Result, error, note, require, tuning};

use super::{Cli, print::say_json, say};
use crate::files::write_atomically;

/// Ends each copy. Only a file that has it is ever replaced.
const MARK: &str =
    "// `kfuse suggest --write` made this copy, and may replace it while this line stays.";

#[derive(Args)]
pub(super) struct Options {
    /// A project, a folder or one file, in CUDA C or Rust. Nothing in it is changed
    path: PathBuf,
    /// Kernels that run in this order, each on the result of the one before
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    chain: Vec<String>,
    /// Write a copy of each changed file here, with its merges made
    #[arg(long, value_name = "DIR")]
    write: Option<PathBuf>,
    /// Run each merge against its originals on generated inputs; on a GPU, time both
    #[arg(long)]
    verify: bool,
    /// The card to predict for: h200, h100, a100, t4 or a file [default: this machine's GPU, or h200]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Read no source outside this folder, whatever is linked or included
    #[arg(long, value_name = "DIR", hide = true)]
    within: Option<PathBuf>,
}

impl Options {
    pub fn run(self, cli: &Cli) -> Result<()> {
        let chain: Vec<String> = self.chain.iter().map(|it| it.trim().to_owned()).collect();
        require!(chain.len() != 1, "a chain has two kernels or more: write --chain a,b");
        let [source, copies, within] =
            [Some(&self.path), self.write.as_ref(), self.within.as_ref()]
                .map(|it| it?.canonicalize().ok());
        require!(within.is_some() == self.within.is_some(), "--within names no folder");
        require!(
            source.is_none() || source != copies,
            "the copies would replace the sources: give --write another folder"
        );
        let request = Request {
            path: &self.path,
            within: within.as_deref(),
            copies: copies.as_deref(),
            chain: &chain,
            card: &self.card(cli)?,
            verify: self
                .verify
                .then(|| if Device::has_nvidia_driver() { Place::Gpu } else { Place::Host }),
        };
        if self.verify {
            note!("Compiling and running each merge beside its originals");
        }
        let mut advice = kfuse_import::suggest(request).map_err(|why| error!(Input, "{why}"))?;
        let outcome =
            self.write.as_ref().map_or(Ok(Vec::new()), |it| self.write_copies(it, &advice.changed));
        advice.written = outcome.iter().flatten().map(|it| it.display().to_string()).collect();
        if self.write.is_some() && advice.changed.is_empty() {
            advice.notes.push("nothing merges, so no file is written".into());
        }
        if self.json {
            say_json(&advice)?
        } else {
            say!("{advice}")
        }
        outcome?;
        let withdrawn = advice
            .chains
            .iter()
            .filter(|it| it.verification.as_ref().is_some_and(|it| it.outcome == Outcome::Differs));
        match withdrawn.count() {
            0 => Ok(()),
            count => Err(error!(
                Mismatch,
                "{count} of the merges gave other results than their originals, and are left out"
            )),
        }
    }

    fn card(&self, cli: &Cli) -> Result<Card> {
        let profile = match &self.profile {
            Some(name) => tuning::profile_named(name)?,
            None => Device::cuda(cli.ptx, 0)
                .map_or_else(|_| tuning::profile_named("h200"), |it| Ok(tuning::profile_of(&it)))?,
        };
        let kfuse_plan::Profile {
            name,
            multiprocessors,
            cache_bytes,
            memory_gb_per_s,
            cache_gb_per_s,
            call_us,
            ..
        } = profile;
        Ok(Card { name, multiprocessors, cache_bytes, memory_gb_per_s, cache_gb_per_s, call_us })
    }

    /// Each copy keeps its place below the path that was named. Nothing is written unless all can be.
    fn write_copies(&self, folder: &Path, changed: &[Changed]) -> Result<Vec<PathBuf>> {
        let root =
            if self.path.is_dir() { &self.path } else { self.path.parent().unwrap_or(&self.path) };
        let mut places: Vec<PathBuf> = Vec::new();
        for Changed { path, .. } in changed {
            let below = path
                .strip_prefix(root)
                .ok()
                .filter(|it| it.components().all(|it| it != Component::ParentDir));
            let place = folder.join(below.unwrap_or(path.file_name().unwrap_or_default().as_ref()));
            let is_linked = place.ancestors().take_while(|it| *it != folder).any(Path::is_symlink);
            let is_source = place.canonicalize().ok() == path.canonicalize().ok();
            let is_free = !place.exists()
                || place.is_file() && fs::read_to_string(&place).is_ok_and(|it| it.contains(MARK));
            require!(
                is_free && !is_linked && !is_source && !places.contains(&place),
                "{} is taken, and is no earlier copy, so nothing is written: give --write another folder",
                place.display()
            );
            places.push(place);
        }
        for (place, Changed { text, .. }) in places.iter().zip(changed) {
            let parent = place.parent().unwrap_or(folder);
            fs::create_dir_all(parent).map_err(|cause| {
                error!(
                    Input,
                    "cannot make {}: {cause}; give --write another folder",
                    parent.display()
                )
            })?;
            let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
            let mark = if text.contains(MARK) {
                String::new()
            } else {
                format!("{newline}{MARK}{newline}")
            };
            write_atomically(place, &[text.as_bytes(), mark.as_bytes()])?;
        }
        Ok(places)
    }
}
