//! Finds hand-written kernels that could fuse, and writes the pipeline that replaces them.

mod chain;
mod pointwise;
mod source;

use std::path::Path;

use kfuse_runtime::{Result, require};

use self::chain::Launch;

/// The advice for the sources under `path`. `named` is a chain that the user gives by hand.
pub(crate) fn advise(path: &Path, named: &[String]) -> Result<String> {
    let sources = source::read(path)?;
    let kernels = &sources.kernels;
    require!(
        !kernels.is_empty(),
        "there is no #[kernel] function under {}: name a project or its kernel crate",
        path.display()
    );
    for name in named {
        let known = || kernels.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        require!(
            kernels.contains_key(name),
            "there is no kernel `{name}`: --chain takes some of {}",
            known()
        );
    }
    let chains: Vec<Vec<Launch>> = match named {
        [] => {
            sources.sequences.iter().flat_map(|sequence| chain::linked(sequence, kernels)).collect()
        }
        _ => vec![chain::by_name(named, kernels)],
    };
    let mut parts: Vec<String> = Vec::new();
    for advice in chains.iter().map(|chain| chain::advice(chain, kernels)) {
        if !parts.contains(&advice) {
            parts.push(advice);
        }
    }
    if parts.is_empty() {
        parts.push("No launches pass data from one kernel to the next here. Name the project's root, or name them with --chain a,b.".into());
    }
    let is_chained = |name: &String| chains.iter().flatten().any(|launch| launch.kernel == *name);
    for (name, kernel) in kernels.iter().filter(|(name, _)| named.is_empty() && !is_chained(name)) {
        parts.extend(
            kernel.body.as_ref().err().map(|why| format!("`{name}` cannot be a stage: {why}.")),
        );
    }
    Ok(parts.join("\n\n"))
}
