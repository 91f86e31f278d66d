//! Lets `ptxas` join a product and a sum, as rust-cuda's compiler and nvcc do by default.

use std::collections::{HashMap, HashSet};

use crate::instruction::Instruction;

/// `module`, without the explicit rounding that keeps a product apart from the one sum that uses it.
///
/// A product with several uses stays rounded: maths functions compute its error, and add that back.
pub(crate) fn allowed(module: &str) -> String {
    module.split_inclusive("\n}\n").map(in_function).collect()
}

fn in_function(function: &str) -> String {
    let code: Vec<Instruction> = function.lines().map(Instruction::parse).collect();
    let is = |it: &Instruction, operations: &[&str]| {
        let rounded = it.opcode.strip_suffix(".rn.f32").or(it.opcode.strip_suffix(".rn.f64"));
        rounded.is_some_and(|operation| operations.contains(&operation))
    };
    let mut mentions = HashMap::<&str, usize>::new();
    code.iter().flat_map(|it| &it.operands).for_each(|it| *mentions.entry(it).or_default() += 1);
    let products = code.iter().filter(|it| is(it, &["mul"])).flat_map(Instruction::results);
    let products: HashSet<&str> = products.copied().filter(|it| mentions[it] == 2).collect();
    let terms = code.iter().filter(|it| is(it, &["add", "sub"])).flat_map(Instruction::sources);
    let joined: HashSet<&str> = terms.copied().filter(|it| products.contains(it)).collect();
    let lines = function.split_inclusive('\n').zip(&code).map(|(line, it)| {
        match it.operands.iter().any(|operand| joined.contains(operand)) {
            true => line.replacen(".rn.", ".", 1),
            false => line.to_owned(),
        }
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_product_whose_one_use_is_a_sum_is_joined() {
        let after = |uses: &str| super::allowed(&format!("\tmul.rn.f32 \t%r3, %r1, %r2;\n{uses}"));
        let sum = "\tadd.rn.f32 \t%r4, %r0, %r3;\n";
        assert_eq!(after(sum), "\tmul.f32 \t%r3, %r1, %r2;\n\tadd.f32 \t%r4, %r0, %r3;\n");
        for kept in [&format!("{sum}\tneg.f32 \t%r5, %r3;\n"), "\tdiv.rn.f32 \t%r4, %r3, %r0;\n"] {
            assert!(after(kept).starts_with("\tmul.rn.") && after(kept).ends_with(kept));
        }
    }
}
