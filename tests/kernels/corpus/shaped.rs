//! Random pipelines of several shapes: views, reductions and scans along axes, calls and products.

use fastrand::Rng;

use crate::{EXPRESSIONS, PRECISIONS};

/// The pipeline that the others call.
pub const CALLEE: &str = "/// Generated.\n#[pipeline(precisions(f32))]\n\
    pub fn called(x: Tensor, y: Tensor) -> Tensor { let top = row_max(x * y); tanh(x - top) }\n";

/// A value with three axes, each a length in terms of the pipeline's sizes.
#[derive(Clone)]
struct Value {
    name: String,
    shape: [String; 3],
}

struct Writer {
    rng: Rng,
    parameters: Vec<String>,
    values: Vec<Value>,
    /// The 16-bit products take long to compile.
    has_products: bool,
}

pub fn pipeline(name: &str, index: u64) -> String {
    let precision = PRECISIONS[(index as usize % 8).saturating_sub(4)];
    let (rng, has_products) = (Rng::with_seed(index), precision == "f32");
    let mut writer = Writer { rng, parameters: Vec::new(), values: Vec::new(), has_products };
    let shape = ["a", "b", "c"].map(String::from);
    let first = writer.operand(&shape, "Tensor");
    writer.values.push(Value { name: first, shape });
    let body: String =
        (0..writer.rng.usize(4..=6)).map(|number| writer.statement(number)).collect();
    let earlier = &writer.values[writer.rng.usize(1..writer.values.len() - 1)].name;
    let (last, parameters) =
        (&writer.values[writer.values.len() - 1].name, writer.parameters.join(", "));
    format!(
        "/// Generated.\n#[pipeline(precisions({precision}), sizes(a, b, c))]\n\
         pub fn {name}({parameters}) -> (Tensor, Tensor) {{\n{body}    ({earlier}, {last})\n}}\n"
    )
}

impl Writer {
    fn operand(&mut self, shape: &[String], marker: &str) -> String {
        let name = format!("p{}", self.parameters.len());
        self.parameters.push(format!("#[shape({})] {name}: {marker}", shape.join(", ")));
        name
    }

    /// Something that broadcasts to `shape`: an earlier value, which makes a diamond, or a new operand.
    fn partner(&mut self, shape: &[String; 3]) -> String {
        let alike: Vec<&Value> = self.values.iter().filter(|value| value.shape == *shape).collect();
        match (self.rng.choice(alike), self.rng.u8(..6)) {
            (Some(value), 0..3) => value.name.clone(),
            (_, 3) => self.operand(&shape[2..], "PerColumn"),
            (_, 4) => self.operand(&shape[1..], "Tensor"),
            _ => self.operand(shape, "Tensor"),
        }
    }

    fn statement(&mut self, number: usize) -> String {
        let back = self.rng.usize(..2).min(self.values.len() - 1);
        let Value { name: x, mut shape } = self.values[self.values.len() - 1 - back].clone();
        let (axis, other) = (self.rng.usize(..3), self.rng.usize(..3));
        let length = shape[axis].clone();
        let changed = match self.rng.u8(..if self.has_products { 11 } else { 9 }) {
            0 => {
                shape.swap(axis, other);
                format!("op::transpose({x}, {axis}, {})", other as i32 - 3)
            }
            1 => {
                shape.rotate_left(1);
                format!("op::reshape({x}, [op::len({x}, 1), _, op::len({x}, 0)])")
            }
            2 => {
                shape[axis] = format!("usize::div_ceil({length}, 2)");
                format!("op::slice({x}, {axis}, .., 2)")
            }
            3 => {
                shape[axis] = format!("2 * ({length})");
                format!("op::concat([{x}, -{x}], {axis})")
            }
            4 => {
                shape[axis] = format!("{length} + 3");
                format!("op::pad({x}, {axis}, 1, 2, 0.5)")
            }
            5 | 6 => {
                let fold = ["mean", "max", "sum", "log_sum_exp"][self.rng.usize(..4)];
                let axes =
                    if axis == other { axis.to_string() } else { format!("[{axis}, {other}]") };
                format!("({x} - tanh(op::{fold}({x}, {axes})))")
            }
            7 if other == 0 => format!("({x} * row_mean({x}))"),
            7 => format!("tanh(op::cumsum({x}, {axis}, reverse = {}))", other == 1),
            8 => format!("called::inline({x}, {})", self.operand(&shape, "Tensor")),
            _ => {
                let weight = self.operand(&["a".into(), shape[2].clone()], "Tensor");
                shape[2] = "a".into();
                format!("matmul({x}, {weight})")
            }
        };
        let (name, partner) = (format!("v{number}"), self.partner(&shape));
        let expression = EXPRESSIONS[self.rng.usize(..EXPRESSIONS.len())];
        let expression = expression.replace('A', &format!("u{number}")).replace('B', &partner);
        let cut = if self.rng.u8(..8) == 0 { "#[cut] " } else { "" };
        let statement =
            format!("    let u{number} = {changed};\n    {cut}let {name} = {expression};\n");
        self.values.push(Value { name, shape });
        statement
    }
}
