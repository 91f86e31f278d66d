//! What is refused. `tests/onnx_agreement.py` checks the values of what is not.

use std::{ffi::OsString, fs, path::Path};

use fastrand::Rng;
use prost::Message;

use crate::{
    Result,
    element::Element,
    import,
    model::Model,
    names::Names,
    operators,
    proto::{self, kind},
    read::Source,
    rounding::Rounding,
    source,
};

fn input(name: &str, element: i32, lengths: &[Option<i64>]) -> proto::Value {
    let axes = lengths.iter().map(|&length| proto::Axis { length, name: "open".into() }).collect();
    let tensor = proto::TensorType { element, shape: Some(proto::Shape { axes }) };
    proto::Value { name: name.into(), declared: Some(proto::Type { tensor: Some(tensor) }) }
}

fn node(operator: &str, inputs: &[&str], output: &str) -> proto::Node {
    let (inputs, outputs) = (inputs.iter().map(|&it| it.into()).collect(), vec![output.into()]);
    proto::Node {
        operator: operator.into(),
        name: format!("to {output}"),
        inputs,
        outputs,
        ..Default::default()
    }
}

/// A model of `x`, which is `[open, 4]`, whose output is its last node's.
fn model(nodes: Vec<proto::Node>, initializers: Vec<proto::Tensor>) -> proto::Model {
    let outputs = vec![input(&nodes[nodes.len() - 1].outputs[0], 1, &[])];
    let graph = proto::Graph {
        nodes,
        initializers,
        inputs: vec![input("x", 1, &[None, Some(4)])],
        outputs,
    };
    proto::Model {
        graph: Some(graph),
        opsets: vec![proto::Opset { domain: String::new(), version: 18 }],
    }
}

fn with_data_in(location: &str) -> proto::Model {
    let external = vec![proto::Entry { key: "location".into(), value: location.into() }];
    let weight = proto::Tensor {
        name: "w".into(),
        shape: vec![4],
        element: 1,
        external,
        is_external: true,
        ..Default::default()
    };
    model(vec![node("Add", &["x", "w"], "y")], vec![weight])
}

/// Imports `bytes` from `folder` into its `out`.
fn import_in(folder: &Path, bytes: &[u8], flags: &[&str]) -> Result<()> {
    let (file, out) = (folder.join("My Net.onnx"), folder.join("out"));
    fs::write(&file, bytes).unwrap();
    let before = fs::read_dir(folder).unwrap().count();
    let words = ["import".as_ref(), file.as_os_str(), "--out".as_ref(), out.as_os_str()];
    let outcome = import(
        &words
            .into_iter()
            .map(OsString::from)
            .chain(flags.iter().map(Into::into))
            .collect::<Vec<_>>(),
    );
    assert!(outcome.is_ok() || fs::read_dir(folder).unwrap().count() == before, "a refusal wrote");
    outcome
}

fn refusal(bytes: &[u8]) -> String {
    import_in(tempfile::tempdir().unwrap().path(), bytes, &[]).unwrap_err()
}

fn translate(model: &proto::Model) -> Result<String> {
    let source = Source::decode(model.encode_to_vec().into(), ".".into())?;
    let model = Model::new(&source, &Default::default(), None)?;
    Ok(source::write(&model, "net", &[], &mut Names::default())?.text)
}

#[test]
fn all_that_is_unsupported_is_listed_at_once() {
    let mut later = node("Relu", &["x"], "c");
    later.attributes.push(proto::Attribute {
        name: "novelty".into(),
        kind: kind::INTEGER,
        ..Default::default()
    });
    let foreign = proto::Node { domain: "com.example".into(), ..node("Relu", &["x"], "d") };
    let nodes = [
        node("Det", &["x"], "a"),
        node("Det", &["x"], "b"),
        later,
        foreign,
        node("Sum", &["a", "b", "c", "d"], "y"),
    ];
    let message = refusal(&model(nodes.into(), Vec::new()).encode_to_vec());
    for part in [
        "it has 3 faults",
        r#"the operator Det is not supported, in "to a", "to b""#,
        r#"the operator com.example.Relu is not supported, in "to d""#,
        r#"Relu in "to c": the attribute "novelty" is not supported"#,
    ] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn rounding_like_pytorch_needs_one_narrow_type() {
    let bytes = model(vec![node("Relu", &["x"], "y")], Vec::new()).encode_to_vec();
    for precision in ["--precision=f32", "--precision=f16,bf16"] {
        let flags = ["--round-like-pytorch", precision];
        let outcome = import_in(tempfile::tempdir().unwrap().path(), &bytes, &flags);
        assert!(outcome.unwrap_err().contains("give --precision f16 or"));
    }
}

#[test]
fn rounding_like_pytorch_leaves_the_f32s_of_a_narrow_model_whole() {
    let roundings = |element: i32| {
        let mut cast = node("Cast", &["x"], "wide");
        let to = proto::Attribute { name: "to".into(), kind: kind::INTEGER, ..Default::default() };
        cast.attributes.push(proto::Attribute { integer: 1, ..to });
        let mut file = model(vec![cast, node("Exp", &["wide"], "y")], Vec::new());
        file.graph.as_mut().unwrap().inputs = vec![input("x", element, &[Some(4)])];
        let source = Source::decode(file.encode_to_vec().into(), ".".into()).unwrap();
        let rounding = Rounding { element: Element::F16, orders_sums: false };
        let model = Model::new(&source, &Default::default(), Some(rounding)).unwrap();
        let module = source::write(&model, "net", &["f16".into()], &mut Names::default());
        module.unwrap().text.matches("f16::rounded(").count()
    };
    let (f32, f16) = (1, 10);
    assert_eq!([roundings(f32), roundings(f16)], [1, 0]);
}

#[test]
fn a_damaged_or_oversized_file_is_refused() {
    let whole = model(vec![node("Relu", &["x"], "y")], Vec::new()).encode_to_vec();
    (0..whole.len()).for_each(|length| assert!(refusal(&whole[..length]).contains("damaged")));
    assert!(refusal(b"version https://git-lfs.github.com/spec/v1\n").contains("git lfs pull"));
    let weight =
        |shape| proto::Tensor { name: "w".into(), shape, element: 1, ..Default::default() };
    let with = |shape| {
        refusal(&model(vec![node("Add", &["x", "w"], "y")], vec![weight(shape)]).encode_to_vec())
    };
    assert!(with(vec![4]).contains("0 elements for the shape [4]"));
    assert!(with(vec![1 << 20, 1 << 20]).contains("16 GiB"));

    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(3 << 30).unwrap();
    assert!(Source::open(file.path()).is_err_and(|why| why.contains("2 GiB")));
}

#[test]
fn external_data_is_read_only_from_the_models_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside"));
    fs::create_dir(&folder).unwrap();
    [(outside.clone(), 16), (folder.join("inside"), 16), (folder.join("short"), 15)]
        .into_iter()
        .for_each(|(path, bytes)| fs::write(path, vec![0; bytes]).unwrap());
    let outcome = |location: &str| import_in(&folder, &with_data_in(location).encode_to_vec(), &[]);
    let mut escapes = vec!["../outside", outside.to_str().unwrap()];
    #[cfg(unix)]
    escapes.extend(std::os::unix::fs::symlink(&outside, folder.join("link")).map(|()| "link"));
    for location in escapes {
        assert!(
            outcome(location).unwrap_err().contains("outside the model's folder"),
            "{location}"
        );
    }
    assert!(outcome("short").unwrap_err().contains("cut off"));
    assert!(outcome("absent").unwrap_err().contains("keep that file beside the model"));
    outcome("inside").unwrap();
    assert!(folder.join("out/my_net.safetensors").exists());
    assert!(outcome("inside").unwrap_err().contains("is in use"));
}

#[test]
fn a_size_can_be_fixed_by_its_name() {
    let (folder, bytes) = (
        tempfile::tempdir().unwrap(),
        model(vec![node("Relu", &["x"], "y")], Vec::new()).encode_to_vec(),
    );
    let message = import_in(folder.path(), &bytes, &["--size", "opne=3"]).unwrap_err();
    assert!(message.contains(r#"those that are open are ["open"]"#), "{message}");
    import_in(folder.path(), &bytes, &["--size", "open=3"]).unwrap();
    let text = fs::read_to_string(folder.path().join("out/kernels/src/models/my_net.rs")).unwrap();
    assert!(text.contains("#[shape(3, 4)] x: Tensor"), "{text}");
}

#[test]
fn a_files_names_stay_names() {
    let name = "y\"); } mod $1$ @NAME@ {\n//";
    let text = translate(&model(vec![node("Relu", &["x"], name)], Vec::new())).unwrap();
    assert!(text.contains("let y_mod_1_NAME = relu(x);\n    (y_mod_1_NAME,)"), "{text}");
}

#[test]
fn the_manual_lists_just_the_supported_operators() {
    let page = include_str!("../../../docs/onnx.md");
    let table = page.split("\n## ").find(|it| it.starts_with("Operators")).unwrap();
    let cells = table.lines().filter_map(|line| line.split('|').nth(2)).skip(2);
    let mut listed: Vec<&str> = cells.flat_map(|cell| cell.split(',')).map(str::trim).collect();
    let mut supported: Vec<&str> = operators::all().map(|it| it.0).collect();
    listed.sort_unstable();
    supported.sort_unstable();
    assert_eq!(listed, supported);
}

fn arbitrary_node(rng: &mut Rng, operator: &str, values: &[String], output: &str) -> proto::Node {
    const NAMES: &str = "axis axes keepdims perm pads strides dilations kernel_shape group to k blocksize \
        output_shape output_padding ceil_mode batch_dims num_outputs num_groups transA q_num_heads";
    let inputs: Vec<&str> = (0..rng.usize(..=3) + rng.usize(..=2))
        .map(|_| &*values[rng.usize(..values.len())])
        .collect();
    let attributes = (0..rng.usize(..3)).map(|_| proto::Attribute {
        name: rng.choice(NAMES.split_whitespace().collect::<Vec<_>>()).unwrap().into(),
        kind: [kind::INTEGER, kind::INTEGERS][rng.usize(..2)],
        integer: awkward(rng),
        integers: (0..rng.usize(..5)).map(|_| awkward(rng)).collect(),
        ..Default::default()
    });
    proto::Node { attributes: attributes.collect(), ..node(operator, &inputs, output) }
}

fn awkward(rng: &mut Rng) -> i64 {
    rng.choice([0, 0, 1, 1, 1, 2, 2, 3, 4, -1, -1, -2, 1 << 31, i64::MAX, i64::MIN]).unwrap()
}

#[test]
fn no_node_makes_it_panic() {
    let (operators, mut accepted): (Vec<_>, _) = (operators::all().collect(), 0);
    for seed in 0..100_000 {
        let mut rng = Rng::with_seed(seed);
        let mut values: Vec<String> = ["a", "a", "b", "c", "d", ""].map(Into::into).into();
        let inputs = ["a", "b"].map(|name| {
            let lengths: Vec<_> = (0..rng.usize(..6))
                .map(|_| rng.choice([None, Some(0), Some(1), Some(2), Some(2)]).unwrap())
                .collect();
            input(name, rng.choice([1, 1, 1, 7, 9]).unwrap(), &lengths)
        });
        let weights = ["c", "d"].map(|name| {
            let signed: Vec<i64> = (0..rng.usize(..5)).map(|_| awkward(&mut rng)).collect();
            let shape = if signed.len() == 1 && rng.bool() {
                Vec::new()
            } else {
                vec![signed.len() as i64]
            };
            let floats = signed.iter().map(|&it| it as f32).collect();
            proto::Tensor {
                name: name.into(),
                element: rng.choice([1, 7, 7]).unwrap(),
                shape,
                signed,
                floats,
                ..Default::default()
            }
        });
        let nodes = (0..rng.usize(1..3)).map(|place| {
            let (operator, output) =
                (operators[rng.usize(..operators.len())].0, format!("y{place}"));
            let node = arbitrary_node(&mut rng, operator, &values, &output);
            values.push(output);
            node
        });
        let mut model = model(nodes.collect(), weights.into());
        model.graph.as_mut().unwrap().inputs = inputs.into();
        let outcome = std::panic::catch_unwind(|| translate(&model));
        accepted +=
            usize::from(outcome.unwrap_or_else(|_| panic!("seed {seed}: {model:?}")).is_ok());
    }
    assert!(accepted > 2000, "only {accepted} models were valid");
}

#[test]
fn a_vector_that_is_too_long_for_a_row_is_reduced_as_a_whole() {
    for (length, is_row) in [(1 << 30, true), ((1 << 30) + 1, false)] {
        let mut model = model(vec![node("ReduceSum", &["x"], "y")], Vec::new());
        model.graph.as_mut().unwrap().inputs = vec![input("x", 1, &[Some(length)])];
        assert_eq!(translate(&model).unwrap().contains("row_sum("), is_row);
    }
}
