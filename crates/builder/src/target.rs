//! Which GPU generations to compile for.

use std::{env, fs::File, path::PathBuf, process::Command, time::UNIX_EPOCH};

use crate::{
    Error, fail,
    places::{Places, setting, watch},
};

pub(crate) const TRIPLE: &str = "nvptx64-nvidia-cuda";
pub(crate) const TARGETS: [u32; 3] = [75, 80, 90];

pub(crate) fn chosen(needs_gpu: bool, places: &Places) -> Result<Vec<u32>, Error> {
    // A package that is its own kernel crate runs its build script in the GPU build too.
    let is_inner_build = env::var("TARGET").is_ok_and(|target| target == TRIPLE);
    let mut targets = match setting("KFUSE_TARGETS") {
        _ if is_inner_build || setting("DOCS_RS").is_some() => Vec::new(),
        Some(list) => named(&list.to_string_lossy())?,
        None if needs_gpu => for_this_machine(places),
        None => Vec::new(),
    };
    targets.sort_unstable();
    targets.dedup();
    Ok(targets)
}

pub(crate) fn is_none_wanted() -> bool {
    setting("DOCS_RS").is_some() || setting("KFUSE_TARGETS").is_some_and(|list| list == "none")
}

fn for_this_machine(places: &Places) -> Vec<u32> {
    let program = format!("nvidia-smi{}", env::consts::EXE_SUFFIX);
    let folders = setting("PATH").unwrap_or_default();
    let program = env::split_paths(&folders).map(|it| it.join(&program)).find(|it| it.is_file());
    let targets = for_capabilities(&program.as_ref().and_then(capabilities).unwrap_or_default());

    // Cargo cannot watch a card. A new driver changes the program, a new card needs a restart,
    // which makes the device anew, and a machine with other cards lacks the marker.
    let names: String = targets.iter().map(|target| format!("-sm_{target}")).collect();
    let marker = env::temp_dir().join(format!("kfuse-built-for{names}"));
    if !places.is_published {
        // An old date, so that cargo does not take it for a change.
        let _ = File::create_new(&marker).and_then(|file| file.set_modified(UNIX_EPOCH));
    }
    let signs = program.into_iter().chain([marker, "/dev/nvidiactl".into()]);
    signs.filter(|path| path.exists()).for_each(|path| watch(&path));
    targets
}

fn named(list: &str) -> Result<Vec<u32>, Error> {
    let parse = |name: &str| match TARGETS.iter().find(|target| format!("sm_{target}") == name) {
        Some(&target) => Ok(target),
        None => fail!("KFUSE_TARGETS names `{name}`: use all, none, or some of sm_75,sm_80,sm_90"),
    };
    match list {
        "all" => Ok(TARGETS.to_vec()),
        "none" => Ok(Vec::new()),
        _ => list.split(',').map(|name| parse(name.trim())).collect(),
    }
}

fn capabilities(nvidia_smi: &PathBuf) -> Option<String> {
    let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
    String::from_utf8(Command::new(nvidia_smi).args(query).output().ok()?.stdout).ok()
}

/// The newest target that each card runs, from lines such as `8.6`.
fn for_capabilities(lines: &str) -> Vec<u32> {
    let capabilities = lines.lines().filter_map(|line| line.trim().replace('.', "").parse().ok());
    let newest = |capability: u32| TARGETS.into_iter().rfind(|&target| target <= capability);
    let targets: Vec<u32> = capabilities.filter_map(newest).collect();
    if targets.is_empty() { vec![90] } else { targets }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_gets_the_newest_target_that_it_runs() {
        assert_eq!(for_capabilities("7.5\n8.9\n12.0\n"), [75, 80, 90]);
        assert_eq!(for_capabilities("NVIDIA-SMI has failed"), [90]);
    }

    #[test]
    fn an_unknown_target_is_named_with_the_choices() {
        let message = named("sm_80,sm_61").unwrap_err().to_string();
        assert!(message.contains("`sm_61`") && message.contains("sm_75"), "{message}");
    }
}
