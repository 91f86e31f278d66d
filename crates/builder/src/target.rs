//! Which GPU generations to compile for.

use std::{env, process::Command};

use crate::{Error, fail};

const TARGETS: [u32; 3] = [75, 80, 90];

pub(crate) fn chosen() -> Result<Vec<u32>, Error> {
    println!("cargo::rerun-if-env-changed=KFUSE_TARGETS");
    let mut targets = match env::var("KFUSE_TARGETS") {
        Ok(list) if !list.is_empty() => named(&list)?,
        _ => for_capabilities(&local_capabilities().unwrap_or_default()),
    };
    targets.sort_unstable();
    targets.dedup();
    Ok(targets)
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

fn local_capabilities() -> Option<String> {
    let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
    String::from_utf8(Command::new("nvidia-smi").args(query).output().ok()?.stdout).ok()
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
