//! Makes `%` on floats exact. LLVM computes `x − trunc(x / y)·y`, which is wrong for large quotients.
//!
//! `core` has no `trunc`, so a float that is truncated to a float is always such a quotient.

use std::collections::{HashMap, HashSet};

/// `function`, with each inexact remainder replaced.
pub(crate) fn made_exact(function: String) -> String {
    if !function.contains("cvt.rzi.f32.f32") && !function.contains("cvt.rzi.f64.f64") {
        return function;
    }
    // Quotients, of either sign; and remainders by a variable, each with its dividend.
    let (mut quotients, mut unselected) = (HashSet::new(), HashMap::new());
    let lines = function.split_inclusive('\n').map(|line| {
        let (instruction, operands) = line.trim().split_once(['\t', ' ']).unwrap_or_default();
        let operands: Vec<&str> = operands.split([',', ';']).map(str::trim).collect();
        let (operation, ty) = instruction.rsplit_once('.').unwrap_or_default();
        let is_quotient = |register: &str| quotients.contains(register);
        match (operation, &operands[..]) {
            ("cvt.rzi.f32" | "cvt.rzi.f64", &[result, ..]) if operation.ends_with(ty) => {
                quotients.insert(result);
            }
            ("neg", &[result, source, _]) if is_quotient(source) => drop(quotients.insert(result)),
            ("fma.rn", &[result, a, b, x, _]) if is_quotient(a) || is_quotient(b) => {
                let y = if is_quotient(a) { b } else { a };
                unselected.extend(y.starts_with('%').then_some((result, x)));
                return exact(ty, result, x, y);
            }
            ("add.rn" | "sub.rn", &[result, a, b, _]) if is_quotient(a) || is_quotient(b) => {
                return exact(ty, result, if is_quotient(b) { a } else { b }, "1.0");
            }
            // LLVM picks the dividend if the divisor is infinite, even where both are.
            ("selp", &[result, x, remainder, ..]) if unselected.get(remainder) == Some(&x) => {
                unselected.remove(remainder);
                return format!("\tmov.{ty} {result}, {remainder};\n");
            }
            _ => {}
        }
        line.to_owned()
    });
    lines.collect()
}

/// Long division. A quotient that is rounded towards zero leaves a remainder that the type holds
/// exactly. Where the quotient would overflow, a multiple of the divisor goes first.
fn exact(ty: &str, result: &str, x: &str, y: &str) -> String {
    let [largest, nan] = match ty {
        "f32" => ["0f7F7FFFFF", "0f7FFFFFFF"],
        _ => ["0d7FEFFFFFFFFFFFFF", "0d7FFFFFFFFFFFFFFF"],
    };
    format!(
        "\t{{ .reg .{ty} %signed, %rest, %size, %step, %times; .reg .pred %so;
\tmov.{ty} %signed, {x}; abs.{ty} %rest, %signed; mov.{ty} %size, {y}; abs.{ty} %size, %size;
\tsetp.le.{ty} %so, %rest, {largest}; setp.gt.and.{ty} %so, %size, 0.0, %so;
\tselp.{ty} %rest, %rest, {nan}, %so; mov.{ty} %step, %size;
$L__divide:
\tsetp.ge.{ty} %so, %rest, %size; @!%so bra $L__divided;
\tdiv.rz.{ty} %times, %rest, %step; setp.eq.{ty} %so, %times, {largest};
\t@%so mul.rn.{ty} %step, %step, 18446744073709551616.0; @%so bra $L__divide;
\tcvt.rzi.{ty}.{ty} %times, %times; neg.{ty} %times, %times;
\tfma.rn.{ty} %rest, %times, %step, %rest; mov.{ty} %step, %size; bra $L__divide;
$L__divided:
\tcopysign.{ty} {result}, %signed, %rest; }}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::made_exact;

    #[test]
    fn each_form_of_a_remainder_is_replaced_and_no_other_arithmetic() {
        let replaced =
            |lines: &str| made_exact(format!("\tcvt.rzi.f32.f32 \t%r4, %r3;\n{lines}\n"));
        let by_variable = replaced(
            "\tneg.f32 \t%r5, %r4;\n\tfma.rn.f32 \t%r6, %r5, %r2, %r1;\n\tselp.f32 \t%r7, %r1, %r6, %p1;",
        );
        for part in ["%signed, %r1;", "%size, %r2;", "copysign.f32 %r6,", "mov.f32 %r7, %r6;"] {
            assert!(by_variable.contains(part), "{by_variable}");
        }
        assert!(replaced("\tfma.rn.f32 \t%r6, %r4, 0fC0400000, %r1;").contains("%size, 0fC04"));
        assert!(replaced("\tsub.rn.f32 \t%r6, %r3, %r4;").contains("%size, 1.0;"));
        assert!(!replaced("\tfma.rn.f32 \t%r6, %r1, %r2, %r3;").contains("div.rz"));
    }
}
