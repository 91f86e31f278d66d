//! The command line, and the project that it writes.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use clap::Parser;
use kfuse_project::Project;
use safetensors::{Dtype, tensor::TensorView};

use crate::{
    Result,
    element::Element,
    evaluate::fixed,
    graph::Id,
    length::listed,
    model::{self, Bindings, Model},
    names::{Names, snake_case},
    read::Source,
    rounding::Rounding,
    source,
};

/// Write a project with a pipeline for each ONNX model, and its weights beside it
#[derive(Parser)]
#[command(bin_name = "kfuse import")]
struct Options {
    /// Each becomes a pipeline that is named after its file
    #[arg(value_name = "MODEL.onnx", required = true)]
    models: Vec<PathBuf>,
    /// A new or empty folder for the project
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Fix a length that the models leave open, as in batch=1
    #[arg(long = "size", value_name = "NAME=N", value_delimiter = ',', value_parser = parse_size)]
    sizes: Vec<(String, i64)>,
    /// The precisions to compile, with commas [default: the model's own]
    #[arg(long = "precision", value_name = "P", value_delimiter = ',', value_parser = ["f32", "f16", "bf16", "mixed"])]
    precisions: Vec<String>,
    /// Round after each operation as eager PyTorch does, and not once for each stage. This takes one precision of 16 bits
    #[arg(long = "round-like-pytorch")]
    rounds_like_pytorch: bool,
    /// Also add the terms of convolutions and of small group norms in PyTorch's order, which takes far more time and memory
    #[arg(long = "sum-like-pytorch", requires = "rounds_like_pytorch")]
    sums_like_pytorch: bool,
    /// Depend on kfuse in this repository, and not in the checkout that this program was built in
    #[arg(long, value_name = "URL")]
    git: Option<String>,
    /// Let `pip install .` make the project a Python module
    #[arg(long = "python")]
    has_python: bool,
}

impl Options {
    fn rounding(&self) -> Result<Option<Rounding>> {
        let to = |element| Ok(Some(Rounding { element, orders_sums: self.sums_like_pytorch }));
        match &self.precisions[..] {
            _ if !self.rounds_like_pytorch => Ok(None),
            [only] if only == "f16" => to(Element::F16),
            [only] if only == "bf16" => to(Element::Bf16),
            _ => Err("--round-like-pytorch needs one type to round to: give --precision f16 or --precision bf16".into()),
        }
    }
}

fn parse_size(text: &str) -> Result<(String, i64)> {
    let parsed = text
        .rsplit_once('=')
        .and_then(|(name, length)| Some((name.trim().into(), length.trim().parse().ok()?)));
    parsed
        .filter(|it: &(String, i64)| it.1 > 0)
        .ok_or("write a name and a length of 1 or more, as in batch=1".into())
}

/// Runs the command. The first of the `arguments` is its name. An error is a refusal, after which nothing is written.
pub fn import(arguments: &[OsString]) -> Result<()> {
    let options = Options::try_parse_from(arguments).unwrap_or_else(|usage| usage.exit());
    let rounding = options.rounding()?;
    let (git, has_python) = (options.git.as_deref(), options.has_python);
    let project = Project { folder: &options.out, git, has_python };
    project.require_free()?;
    let unwritable = |cause: io::Error| {
        format!("cannot write {}: {cause}; choose another folder with --out", options.out.display())
    };
    // The project takes shape beside its place, and moves there in one step.
    let place = std::path::absolute(&options.out).map_err(unwritable)?;
    let place = place.canonicalize().unwrap_or(place);
    let nearest = place.ancestors().skip(1).find(|it| it.exists()).unwrap_or(&place);
    let scratch =
        tempfile::Builder::new().prefix(".kfuse").tempdir_in(nearest).map_err(unwritable)?;
    let draft = scratch.path().join("project");
    fs::create_dir(&draft).map_err(unwritable)?;

    let mut pipelines = Names::default();
    let names = options.models.iter().map(|path| {
        pipelines.fresh(&snake_case(&path.file_stem().unwrap_or_default().to_string_lossy()))
    });
    let (names, bindings): (Vec<String>, Bindings) =
        (names.collect(), options.sizes.iter().cloned().collect());
    let (mut files, mut refusals, mut report, mut open_sizes) =
        (BTreeMap::new(), Vec::new(), Vec::new(), Vec::new());
    let mut first_flags: Option<String> = None;
    for (path, name) in options.models.iter().zip(&names) {
        let outcome = Source::open(path).and_then(|source| {
            open_sizes.extend(model::size_names(&source.graph));
            let model = Model::new(&source, &bindings, rounding)?;
            let module = source::write(&model, name, &options.precisions, &mut pipelines)?;
            write_weights(&model, &module.weights, &draft.join(format!("{name}.safetensors")))?;
            files.insert(format!("kernels/src/models/{name}.rs"), module.text);
            let inputs = model.inputs.iter().map(|&id| &model.graph.nodes[id].name);
            let signature = format!("{name}({})", listed(inputs.clone()));
            report.push(format!("{} is the pipeline `{signature}`.", path.display()));
            first_flags.get_or_insert(inputs.map(|it| format!(" --in {it}={it}.npy")).collect());
            report.extend(model.notes.iter().map(|note| format!("  note: {note}")));
            Ok(())
        });
        refusals.extend(outcome.err().map(|why| format!("{}: {why}", path.display())));
    }
    require!(
        refusals.is_empty(),
        "{}\nNothing was written. The manual's page on ONNX lists what is supported.",
        refusals.join("\n")
    );
    open_sizes.sort();
    open_sizes.dedup();
    if let Some((name, _)) = options.sizes.iter().find(|it| !open_sizes.contains(&it.0)) {
        return Err(format!(
            "no model leaves a size {name:?} open: those that are open are {open_sizes:?}"
        ));
    }
    files.extend(own_files(&names, &first_flags.unwrap_or_default(), has_python));
    project.write(&draft, files).map_err(unwritable)?;
    fs::create_dir_all(place.parent().unwrap_or(&place))
        .and_then(|()| fs::rename(&draft, &place))
        .map_err(unwritable)?;
    // The work is done, so a closed pipe is no failure.
    _ = writeln!(
        io::stdout(),
        "{}\nMade {}. Its README.md says what to try.",
        report.join("\n"),
        options.out.display()
    );
    Ok(())
}

/// What stands in place of the files of `new`'s example. `inputs` are the first model's `--in` flags.
fn own_files(names: &[String], inputs: &str, has_python: bool) -> [(String, String); 4] {
    let modules: String = names.iter().map(|name| format!("    pub mod {name};\n")).collect();
    let exports: String =
        names.iter().map(|name| format!("pub use models::{name}::{name};\n")).collect();
    let library = format!(
        "//! A pipeline for each model.\n#![no_std]\n\npub mod models {{\n{modules}}}\n\n{exports}"
    );
    let in_python = if has_python { include_str!("../template/python.md") } else { "" };
    let readme = [include_str!("../template/README.md"), in_python].concat();
    let readme = readme.replace("@FIRST@", &names[0]).replace(" @INPUTS@", inputs);
    let readme = readme.replace("@MODELS@", &listed(names.iter().map(|it| format!("`{it}`"))));
    let main = include_str!("../template/main.rs");
    let files = [
        ("kernels/src/lib.rs", library),
        ("README.md", readme),
        ("host/src/main.rs", main.into()),
        ("host/tests/kernels.rs", String::new()),
    ];
    files.map(|(place, text)| (place.into(), text))
}

fn write_weights(model: &Model, weights: &[(String, Id)], path: &Path) -> Result<()> {
    let encoded = weights.iter().filter_map(|(name, id)| {
        let node = &model.graph.nodes[*id];
        Some((name, node.element, fixed(&node.shape)?, model.graph.known(*id)?.bytes(node.element)))
    });
    let encoded: Vec<_> = encoded.collect();
    let views = encoded.iter().map(|(name, element, shape, bytes)| {
        Ok((name, TensorView::new(dtype(*element), shape.clone(), bytes)?))
    });
    let outcome = views
        .collect::<std::result::Result<Vec<_>, _>>()
        .and_then(|views| safetensors::serialize_to_file(views, None, path));
    outcome.map_err(|cause| format!("its weights cannot be written: {cause}"))
}

fn dtype(element: Element) -> Dtype {
    let by_width = |all: [Dtype; 4]| all[element.bytes().ilog2() as usize];
    match element {
        Element::F32 => Dtype::F32,
        Element::F16 => Dtype::F16,
        Element::Bf16 => Dtype::BF16,
        Element::Bool => Dtype::BOOL,
        Element::Signed(_) => by_width([Dtype::I8, Dtype::I16, Dtype::I32, Dtype::I64]),
        Element::Unsigned(_) => by_width([Dtype::U8, Dtype::U16, Dtype::U32, Dtype::U64]),
    }
}
