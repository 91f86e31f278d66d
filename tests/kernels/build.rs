//! Writes the corpus: random stage graphs with diamonds, dead stages, cuts and several outputs.

#[path = "corpus/shaped.rs"]
mod shaped;

use std::{env, fs, path::Path};

use fastrand::Rng;

const COOKBOOK: &str = "../../docs/cookbook.md";
const PIPELINES: u64 = 44;
const SHAPED: u64 = 16;
const PRECISIONS: [&str; 4] = ["f32", "f16", "bf16", "mixed"];
/// Indexed by an extent, whose bits say whether it varies by row (1) and by column (2).
const MARKERS: [&str; 4] = ["Scalar", "PerRow", "PerColumn", "Tensor"];
const FULL: usize = 3;
/// Each is defined everywhere, so that ordinary inputs give no NaN.
const EXPRESSIONS: [&str; 9] = [
    "A + B",
    "A * B",
    "A - 0.3 * B",
    "max(A, B)",
    "mul_add(A, B, A)",
    "A / (1.5 + abs(B))",
    "tanh(A) - B",
    "if A < B { sqrt(abs(A)) } else { B * 0.7 }",
    "A * sigmoid(B)",
];

#[derive(Clone)]
struct Value {
    name: String,
    extent: usize,
}

fn main() -> std::io::Result<()> {
    let mut source: String = (0..PIPELINES).map(pipeline).collect();
    let (count, name) = (PIPELINES + SHAPED, |index| format!("random_{index}"));
    source += shaped::CALLEE;
    source.extend((PIPELINES..count).map(|index| shaped::pipeline(&name(index), index)));
    let list: String = (0..count).map(|index| name(index) + "::pipeline(), ").collect();
    source += &format!(
        "/// The whole corpus.\n#[cfg(not(target_arch = \"nvptx64\"))]\n\
         pub fn all() -> [&'static kfuse::Pipeline; {count}] {{ [{list}] }}\n"
    );
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed={COOKBOOK}");
    let (folder, page) =
        (env::var_os("OUT_DIR").unwrap_or_default(), fs::read_to_string(COOKBOOK)?);
    let recipes = page.split("```").filter_map(|block| block.strip_prefix("rust"));
    fs::write(Path::new(&folder).join("cookbook.rs"), recipes.collect::<String>())?;
    fs::write(Path::new(&folder).join("corpus.rs"), source)
}

fn pipeline(index: u64) -> String {
    let mut rng = Rng::with_seed(index);
    let is_in_place = rng.u8(..4) == 0;
    let mut parameters = format!("a: Tensor, b: {}Tensor", if is_in_place { "&mut " } else { "" });
    let b = Value { name: if is_in_place { "(*b)" } else { "b" }.into(), extent: FULL };
    let mut values = vec![Value { name: "a".into(), extent: FULL }, b];
    for (name, marker, extent) in
        [("r", "PerRow", 1), ("c", "PerColumn", 2), ("s", "Scalar", 0), ("k", "f32", 0)]
    {
        if rng.u8(..3) == 0 {
            parameters += &format!(", {name}: {marker}");
            values.insert(0, Value { name: name.into(), extent });
        }
    }
    let (first_stage, count) = (values.len(), rng.usize(4..=7));
    let assigns_after = rng.usize(..count);
    let mut body = String::new();
    for number in 0..count {
        let (statement, value) = stage(&mut rng, &values, format!("v{number}"));
        body += &format!("    {}{statement}\n", if rng.u8(..8) == 0 { "#[cut] " } else { "" });
        if is_in_place && number == assigns_after {
            body += &format!("    *b = 0.5 * *b + {};\n", value.name);
        }
        values.push(value);
    }
    let mut outputs: Vec<&Value> =
        values[first_stage..values.len() - 1].iter().filter(|_| rng.u8(..4) == 0).collect();
    outputs.extend(values.last());
    let markers = outputs.iter().map(|value| MARKERS[value.extent]).collect::<Vec<_>>().join(", ");
    let names = outputs.iter().map(|value| &*value.name).collect::<Vec<_>>().join(", ");
    let (markers, names) = if outputs.len() > 1 {
        (format!("({markers})"), format!("({names})"))
    } else {
        (markers, names)
    };
    let precision = PRECISIONS[index as usize % 4];
    format!(
        "/// Generated.\n#[pipeline(precisions({precision}))]\npub fn random_{index}({parameters}) -> {markers} {{\n{body}    {names}\n}}\n"
    )
}

fn stage(rng: &mut Rng, values: &[Value], name: String) -> (String, Value) {
    // One operand is recent, which makes chains; the other is any, which makes diamonds.
    let (a, b) = (&values[values.len() - 1 - rng.usize(..2)], &values[rng.usize(..values.len())]);
    let domain = a.extent | b.extent;
    let expression =
        EXPRESSIONS[rng.usize(..EXPRESSIONS.len())].replace('A', &a.name).replace('B', &b.name);
    let (prefix, reduced) = if domain == FULL {
        [("", 0), ("row_", 1), ("row_", 1), ("column_", 2)][rng.usize(..4)]
    } else {
        ("", 0)
    };
    let (statement, extent) = match rng.u8(..12) {
        0..=2 if domain != 0 => {
            let fold = ["mean", "mean", "max", "min", "sum"][rng.usize(..5)];
            (format!("let {name} = {prefix}{fold}({expression});"), reduced)
        }
        3 if domain != 0 => {
            (format!("let (_, {name}) = {prefix}mean_variance({expression});"), reduced)
        }
        4 | 5 if a.extent == FULL => {
            let (radius, edge) = (rng.u8(1..=2), ["Clamp", "Zero"][rng.usize(..2)]);
            let window = format!("window({}, {radius}, {edge})", a.name.trim_matches(['(', ')']));
            (
                format!(
                    "let {name} = {window}.at(-1, {radius}) - {window}.at({radius}, -1) + {};",
                    b.name
                ),
                FULL,
            )
        }
        6 => (format!("let {name}: {} = {expression};", PRECISIONS[rng.usize(..3)]), domain),
        _ => (format!("let {name} = {expression};"), domain),
    };
    (statement, Value { name, extent })
}
