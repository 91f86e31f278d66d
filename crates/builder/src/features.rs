//! Asks cargo which features the packages of a build have.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use crate::{Error, tool};

/// `default` only names others, and a GPU has no `std`. The macros leave the same two out.
const HOST_ONLY: [&str; 2] = ["default", "std"];

#[derive(Debug, PartialEq)]
pub(crate) struct Package {
    pub name: String,
    /// Its folder, unless it comes from a registry or from git.
    pub folder: Option<PathBuf>,
    /// Those that the GPU build should have too.
    pub features: Vec<String>,
}

/// The libraries that the package in `folder` links, when it is built for `triple`.
pub(crate) fn resolve(folder: &Path, triple: &str) -> Result<Vec<Package>, Error> {
    let tree = |flags: &[&str]| {
        let mut cargo = tool::cargo("tree", folder);
        cargo.args(["--edges=normal,no-proc-macro", "--prefix=none", "--format={f}|{p}"]);
        tool::read(cargo.args(["--target", triple]).args(flags))
    };
    // Cargo does not tell a build script that it is offline. It has fetched all that the host needs,
    // so only a dependency for the GPU alone can be missing.
    let lines = tree(&["--offline"]).or_else(|_| tree(&[])).map_err(|cause| {
        Error(format!(
            "cannot find the dependencies of the GPU build; when online, run `cargo fetch`:\n{cause}"
        ))
    })?;
    let mut seen = HashSet::new();
    Ok(lines.lines().filter(|line| seen.insert(*line)).filter_map(parse).collect())
}

/// Reads `FEATURES|NAME VERSION (SOURCE)`. A package that has come before ends in `(*)`.
fn parse(line: &str) -> Option<Package> {
    let (features, package) = line.split_once('|').filter(|_| !line.ends_with(" (*)"))?;
    let source = package.split_once(" (").and_then(|(_, source)| source.strip_suffix(')'));
    let features = features.split(',').filter(|feature| !feature.is_empty());
    Some(Package {
        name: package.split(' ').next()?.to_owned(),
        folder: source.map(PathBuf::from).filter(|source| source.is_absolute()),
        features: features.filter(|it| !HOST_ONLY.contains(it)).map(str::to_owned).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_line_gives_the_folder_and_the_features_that_a_gpu_can_have() {
        let package = parse("default,fast,std|kernels v0.1.0 (/my (new) project|2/k)").unwrap();
        assert_eq!(package.folder, Some("/my (new) project|2/k".into()));
        assert_eq!((&*package.name, package.features), ("kernels", vec!["fast".into()]));
        assert_eq!(parse("|half v2.7.1").unwrap().folder, None);
        assert_eq!(parse("|k v1.0.0 (https://example.org/k#12ab)").unwrap().folder, None);
        assert_eq!(parse("|kernels v0.1.0 (/k) (*)"), None);
    }
}
