//! `ptx`

use clap::Args;
use kfuse_plan::{Precision, occupancy::parse_capability};
use kfuse_runtime::{Pipeline, Result, error, require};

use super::{Cli, say};

#[derive(Args)]
pub(super) struct Options {
    /// A pipeline, a hand-written kernel, or one entry
    name: String,
    /// Only a pipeline's kernels in this precision: f32, f16, bf16 or mixed [default: all]
    #[arg(long, value_name = "P")]
    precision: Option<Precision>,
    /// The PTX that a card of this compute capability runs, such as 8.6 [default: the newest built]
    #[arg(long, value_name = "CC", value_parser = parse_capability)]
    capability: Option<u32>,
}

/// An entry is a function's name, and then a hash of its source, unless it is written for rust-cuda.
fn function_of(entry: &str) -> &str {
    let is_hash = |word: &str| word.len() == 8 && word.bytes().all(|it| it.is_ascii_hexdigit());
    let mut ends = entry.match_indices('_').map(|(at, _)| at);
    let end = ends.rfind(|&at| entry[at + 1..].split('_').next().is_some_and(is_hash));
    end.map_or(entry, |end| &entry[..end])
}

impl Options {
    pub fn run(self, cli: &Cli) -> Result<()> {
        let Self { name, precision, capability } = self;
        let target = cli.ptx.targets().filter(|&it| it <= capability.unwrap_or(u32::MAX)).max();
        let target = target.ok_or_else(|| {
            error!(
                Unavailable,
                "this program has no PTX for that card: build it with `--features cuda`, and the card's target in KFUSE_TARGETS"
            )
        })?;
        let wanted = precision.map(|precision| entries_in(&name, precision)).transpose()?;
        let (modules, mut is_found) = (cli.ptx.distinct_modules(target)?, false);
        for (entries, module) in &modules {
            let is_wanted = |entry: &&String| match &wanted {
                Some(wanted) => wanted.contains(&entry.as_str()),
                None => **entry == name || function_of(entry) == name,
            };
            if let Some(entry) = entries.iter().find(is_wanted) {
                let named = module.replace(&format!(" {}(", entries[0]), &format!(" {entry}("));
                let parameters = [&entries[0], entry].map(|it| format!("{it}_param_"));
                say!("// {entry}\n{}", named.replace(&parameters[0], &parameters[1]));
                is_found = true;
            }
        }
        let known = modules.iter().flat_map(|(entries, _)| entries).map(|it| function_of(it));
        require!(
            is_found,
            "this program's PTX has no kernel `{name}`: the nearest is `{}`",
            known.min_by_key(|known| strsim::levenshtein(known, &name)).unwrap_or_default()
        );
        Ok(())
    }
}

/// The entries of the pipeline `name` in one precision.
fn entries_in(name: &str, precision: Precision) -> Result<Vec<&'static str>> {
    let pipelines = Pipeline::all().into_iter().filter(|pipeline| pipeline.name() == name);
    let kernels = pipelines.flat_map(|it| it.definition().code).filter(|it| it.0 == precision);
    let entries: Vec<_> = kernels.flat_map(|it| it.1.concat()).map(|code| code.entry).collect();
    require!(!entries.is_empty(), "`{name}` is no pipeline in {precision}: leave --precision out");
    Ok(entries)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_entry_is_traced_to_its_function() {
        let entries = ["add_one_12ab34cd_f16", "add_00000000_with12ab34cd", "sha256", "a_b"];
        assert_eq!(entries.map(super::function_of), ["add_one", "add", "sha256", "a_b"]);
    }
}
