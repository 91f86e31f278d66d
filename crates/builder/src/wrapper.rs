//! The package that is compiled to PTX. It depends on the kernel crate as the host's build does.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use toml::{Table, Value, toml};

use crate::{
    Context, Error, fail,
    features::{self, Package},
    places::{Places, hash_of, watch, write_if_changed},
    target::TRIPLE,
};

/// A profile of its own, which no setting of the user's `release` reaches.
pub(crate) const PROFILE: &str = "kfuse-gpu";

pub(crate) struct Wrapper {
    pub folder: PathBuf,
    /// The kernel crate's name.
    pub package: String,
    /// Whether the kernel crate is written for rust-cuda.
    pub is_for_rust_cuda: bool,
}

/// The versions and the patches of the outer build. With others, the two builds' kernels could differ.
#[derive(Default)]
struct Workspace {
    lock: Vec<u8>,
    patches: Table,
}

impl Wrapper {
    /// The caller holds the cache's lock.
    pub fn write(places: &Places, kernel_crate: &Path) -> Result<Self, Error> {
        let (package, mut kernels) = find_kernels(places, kernel_crate)?;
        let folder = places.cache.join(format!("{package}-{}", hash_of(&places.package)));
        let library = format!("{}_ptx", package.replace('-', "_"));
        let workspace = Workspace::find(places)?;
        let on_host = host_packages(places, &workspace, &folder.join("host"))?;

        let own_folder = kernels.get("path").and_then(Value::as_str).map(PathBuf::from);
        let is_kernels = |it: &&Package| it.name == package && it.folder == own_folder;
        if let Some(found) = on_host.iter().find(is_kernels) {
            set_features(&mut kernels, &found.features);
        }
        let mut dependencies = toml! { kernels = kernels };
        workspace.write_package(&folder, &library, &dependencies)?;

        // The host may turn on a feature of a crate that the kernels use too. Those of a registry's
        // crate are left alone: most are on for some other crate's sake, and need `std`.
        let (on_gpu, known) = (features::resolve(&folder, TRIPLE)?, dependencies.len());
        for package in on_host.iter().filter(|it| !it.name.starts_with("kfuse")) {
            let Some(path) = &package.folder else { continue };
            let Some(twin) = on_gpu.iter().find(|it| it.folder == package.folder) else { continue };
            watch(&path.join("Cargo.toml"));
            if package.features.iter().any(|feature| !twin.features.contains(feature)) {
                let mut dependency = by_path(&package.name, path);
                set_features(&mut dependency, &package.features);
                dependencies.insert(format!("shared-{}", dependencies.len()), dependency.into());
            }
        }
        if dependencies.len() > known {
            workspace.write_package(&folder, &library, &dependencies)?;
            features::resolve(&folder, TRIPLE)?;
        }
        let is_for_rust_cuda = on_gpu.iter().any(|it| it.name == "kfuse-cuda-std");
        Ok(Self { folder, package, is_for_rust_cuda })
    }
}

/// The kernel crate's name, and a dependency on it.
fn find_kernels(places: &Places, kernel_crate: &Path) -> Result<(String, Table), Error> {
    let folder = places.package.join(kernel_crate);
    if places.is_published && !folder.join("Cargo.toml").is_file() {
        return published_kernels(&places.package, kernel_crate);
    }
    let folder = folder.canonicalize().context("find the kernel crate", &folder)?;
    let manifest = read_manifest(&folder.join("Cargo.toml"))?;
    match manifest.get("package").and_then(|table| table.get("name")?.as_str()) {
        Some(name) => Ok((name.to_owned(), by_path(name, &folder))),
        None => fail!("{} holds no package: name the kernel crate's folder", folder.display()),
    }
}

/// Publishing turns a dependency on a folder into one on a version.
fn published_kernels(package: &Path, kernel_crate: &Path) -> Result<(String, Table), Error> {
    let dependencies = |file: &str| -> Result<Table, Error> {
        let table = read_manifest(&package.join(file))?.remove("dependencies");
        Ok(table.and_then(|table| table.try_into().ok()).unwrap_or_default())
    };
    let (original, published) = (dependencies("Cargo.toml.orig")?, dependencies("Cargo.toml")?);
    let key = original.iter().find_map(|(key, dependency)| {
        (Path::new(dependency.get("path")?.as_str()?) == kernel_crate).then_some(&**key)
    });
    // A dependency that the workspace declares has lost its path, and goes by its folder's name.
    let key = key.or(kernel_crate.file_name().and_then(|name| name.to_str())).unwrap_or_default();
    let Some(Value::Table(mut dependency)) = published.get(key).cloned() else {
        fail!(
            "this published package has no dependency that was at `{}`: give that `path` in its own [dependencies]",
            kernel_crate.display()
        );
    };
    dependency.remove("optional");
    let name = dependency.entry("package").or_insert(key.into()).as_str().unwrap_or(key).to_owned();
    Ok((name, dependency))
}

/// What the calling package links, with the features that it has in this build.
fn host_packages(
    places: &Places,
    workspace: &Workspace,
    folder: &Path,
) -> Result<Vec<Package>, Error> {
    let variable = |name: &str| env::var(name).unwrap_or_default();
    let own = places.package.canonicalize().context("find", &places.package)?;
    let (mut caller, features) =
        (by_path(&variable("CARGO_PKG_NAME"), &own), variable("CARGO_CFG_FEATURE"));
    let features = features.split(',').filter(|feature| !feature.is_empty()).map(str::to_owned);
    set_features(&mut caller, &features.collect::<Vec<_>>());
    watch(&own.join("Cargo.toml"));
    workspace.write_package(folder, "kfuse_host", &toml! { caller = caller })?;
    features::resolve(folder, &variable("TARGET"))
}

fn by_path(name: &str, folder: &Path) -> Table {
    let path = folder.to_string_lossy().into_owned();
    toml! {
        package = name
        path = path
    }
}

fn set_features(dependency: &mut Table, features: &[String]) {
    dependency.insert("default-features".into(), false.into());
    dependency.insert("features".into(), features.to_vec().into());
}

impl Workspace {
    /// The project that is being built is around its target folder, unless that has been moved.
    fn find(places: &Places) -> Result<Self, Error> {
        let entry = format!("name = {:?}", env::var("CARGO_PKG_NAME").unwrap_or_default());
        let found = places.out.ancestors().chain(places.package.ancestors()).find_map(|root| {
            let lock = fs::read_to_string(root.join("Cargo.lock")).ok()?;
            lock.contains(&entry).then_some((root, lock))
        });
        let Some((root, lock)) = found else { return Ok(Self::default()) };
        watch(&root.join("Cargo.lock"));
        let mut patches = read_manifest(&root.join("Cargo.toml"))?;
        patches.retain(|key, _| key == "patch");
        anchor_paths(&mut patches, root);
        Ok(Self { lock: lock.into(), patches })
    }

    fn write_package(&self, folder: &Path, name: &str, dependencies: &Table) -> Result<(), Error> {
        // `false` is ThinLTO within each crate. Without that second pass, softmax takes 96 registers for 56.
        let profile = toml! {
            inherits = "release"
            lto = false
            panic = "unwind"
        };
        let (dependencies, profiles) =
            (dependencies.clone(), Table::from_iter([(PROFILE.to_owned(), profile.into())]));
        let mut manifest = toml! {
            dependencies = dependencies
            profile = profiles
            [package]
            name = name
            version = "0.0.0"
            edition = "2024"
            [lib]
            path = "lib.rs"
            [workspace]
        };
        manifest.extend(self.patches.clone());
        write_if_changed(&folder.join("Cargo.toml"), manifest.to_string())?;
        // Cargo drops what this package does not use, and a feature may need it again.
        write_if_changed(&folder.join("Cargo.lock"), &self.lock)?;
        write_if_changed(&folder.join("lib.rs"), "#![no_std]\n")
    }
}

fn read_manifest(path: &Path) -> Result<Table, Error> {
    watch(path);
    fs::read_to_string(path).context("read", path)?.parse::<Table>().context("parse", path)
}

fn anchor_paths(table: &mut Table, root: &Path) {
    for (key, value) in table {
        match value {
            Value::String(path) if key == "path" => *path = root.join(&*path).display().to_string(),
            Value::Table(inner) => anchor_paths(inner, root),
            _ => {}
        }
    }
}
