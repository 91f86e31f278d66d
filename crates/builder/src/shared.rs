//! Moves a `static` into shared memory, for which Rust has no syntax.
//!
//! The compiler takes it for a global variable. This follows its address through each function, and
//! corrects the accesses. Where an address may lead to either memory, they all become generic.

use std::collections::HashSet;

use crate::instruction::Instruction;

/// Starts the name of each such variable; see the attribute `address_space`.
const PREFIX: &str = "kfuse_block_";

/// The definition of a variable, in the memory where it belongs. Shared memory has no first value.
pub(crate) fn declare(variable: String) -> String {
    let Some((_, rest)) = variable.split_once(".global .align ") else { return variable };
    let declaration = rest.split(['=', ';']).next().unwrap_or_default().trim_end();
    match declaration.split_once(' ').filter(|(_, named)| named.contains(PREFIX)) {
        // Sixteen bytes let `ptxas` join neighbouring loads.
        Some((align, named)) => {
            format!(".visible .shared .align {} {named};\n", align.parse().unwrap_or(0).max(16u32))
        }
        None => variable,
    }
}

/// `function`, with each access to such a variable corrected.
pub(crate) fn redirect(function: String) -> String {
    if !function.contains(PREFIX) {
        return function;
    }
    let code: Vec<Instruction> = function.lines().map(Instruction::parse).collect();
    let is_symbol = |word: &str| word.starts_with(PREFIX);
    let (shared, is_certain) =
        derived(&code, |it| it.operation() == "mov" && it.sources().iter().any(|it| is_symbol(it)));
    let is_followed = is_certain && code.iter().all(|it| keeps_hold(it, &shared));
    let is_shared = |word: &str| is_symbol(word) || is_followed && shared.contains(word);
    let lines = function.split_inclusive('\n').zip(&code).map(|(line, it)| {
        let pointer = it.base.or(it.sources().first().copied()).unwrap_or_default();
        let opcode = match it.operation() {
            "mov" if !is_followed && is_symbol(pointer) => "cvta.shared.u64".to_owned(),
            _ if !it.opcode.contains(".global") => return line.to_owned(),
            _ if is_shared(pointer) => it.opcode.replace(".global", ".shared").replace(".nc", ""),
            _ if is_followed => return line.to_owned(),
            // A global address is its own generic one.
            "cvta" => "mov.b64".to_owned(),
            _ => it.opcode.replace(".global", "").replace(".nc", ""),
        };
        line.replacen(it.opcode, &opcode, 1)
    });
    lines.collect()
}

/// `function`, with its memory named in each atomic whose address has one origin. Atomics are
/// written in `asm!`, so the compiler cannot do it, and a generic one is slower.
pub(crate) fn place_atomics(function: String) -> String {
    const SCOPES: [&str; 3] = [".relaxed.cta.", ".relaxed.gpu.", ".relaxed.sys."];
    if !SCOPES.iter().any(|scope| function.contains(&format!("atom{scope}"))) {
        return function;
    }
    let code: Vec<Instruction> = function.lines().map(Instruction::parse).collect();
    let is_entry = function.starts_with(".visible .entry");
    let pointers = code.iter().filter(|it| is_entry && it.operands.contains(&".ptr"));
    let pointers: Vec<&str> = pointers.filter_map(|it| it.operands.last().copied()).collect();
    let (shared, _) = derived(&code, |it| it.opcode == "cvta.shared.u64");
    let (global, _) = derived(&code, |it| {
        it.opcode == "ld.param.b64" && it.base.is_some_and(|base| pointers.contains(&base))
    });
    let lines = function.split_inclusive('\n').zip(&code).map(|(line, it)| {
        let is_placed = it.opcode.contains(".shared") || it.opcode.contains(".global");
        let is_atomic = it.opcode.starts_with("atom.relaxed") && !is_placed;
        let Some(base) = it.base.filter(|_| is_atomic) else { return line.to_owned() };
        let space = match (shared.contains(base), global.contains(base)) {
            (true, false) => "shared",
            (false, true) => "global",
            _ => return line.to_owned(),
        };
        let atomic = line.trim().replacen("atom", &format!("atom.{space}"), 1);
        let atomic = atomic.replacen(&format!("[{base}"), "[%placed", 1);
        format!("\t{{ .reg .b64 %placed; cvta.to.{space}.u64 %placed, {base}; {atomic} }}\n")
    });
    lines.collect()
}

/// The registers that always hold an offset from an address that `is_origin` made; and whether no
/// other register ever does.
fn derived<'a>(
    code: &[Instruction<'a>],
    is_origin: impl Fn(&Instruction) -> bool,
) -> (HashSet<&'a str>, bool) {
    let mut held = HashSet::new();
    loop {
        let carries = |it: &&Instruction| {
            is_origin(it)
                || matches!(it.operation(), "mov" | "add" | "or" | "sub" | "mad" | "selp")
                    && it.sources().iter().any(|source| held.contains(source))
        };
        let reached: HashSet<&str> =
            code.iter().filter(carries).flat_map(Instruction::results).copied().collect();
        if reached.len() == held.len() {
            break;
        }
        held = reached;
    }
    let possible = held.clone();
    loop {
        let is_offset = |it: &Instruction| {
            // Each source is such an address, or never is, or (`None`) only sometimes.
            let kind = |word| {
                held.contains(word).then_some(true).or((!possible.contains(word)).then_some(false))
            };
            let sources: Option<Vec<bool>> = it.sources().iter().map(kind).collect();
            it.results().len() == 1
                && matches!(
                    (it.operation(), sources.as_deref()),
                    ("mov", Some([true]))
                        | ("add" | "or", Some([true, false] | [false, true]))
                        | ("sub", Some([true, false]))
                        | ("mad", Some([false, false, true]))
                        | ("selp", Some([true, true, false]))
                )
        };
        let others = code.iter().filter(|it| !is_origin(it) && !is_offset(it));
        let spoiled: HashSet<&str> = others.flat_map(Instruction::results).copied().collect();
        let count = held.len();
        held.retain(|register| !spoiled.contains(register));
        if held.len() == count {
            return (held, count == possible.len());
        }
    }
}

/// Whether `instruction` uses the `shared` registers only in ways that work in any memory.
fn keeps_hold(instruction: &Instruction, shared: &HashSet<&str>) -> bool {
    let uses = instruction.sources().iter().filter(|&source| shared.contains(source)).count();
    let is_global = instruction.opcode.contains(".global");
    match instruction.operation() {
        _ if uses == 0 => true,
        "mov" | "add" | "or" | "sub" | "mad" | "selp" => true,
        "setp" => uses == 2,
        "cvta" => instruction.opcode == "cvta.global.u64",
        _ => is_global && uses == 1 && instruction.base.is_some_and(|it| shared.contains(it)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = ".visible .entry k(\n\t.param .u64 .ptr .align 1 k_param_0\n)\n{\n\
        \tld.param.b64 \t%rd1, [k_param_0];\n\tcvta.to.global.u64 \t%rd2, %rd1;\n\
        \tmov.b64 \t%rd3, kfuse_block_static_1;\n\tadd.s64 \t%rd4, %rd9, %rd3;\n";

    fn assert_becomes(body: &str, parts: &[&str]) {
        let code = place_atomics(redirect(format!("{START}{body}}}\n"))).replace(" \t", " ");
        parts.iter().for_each(|part| assert!(code.contains(part), "{part}\n{code}"));
    }

    #[test]
    fn a_variable_loses_its_value_and_others_stay_global() {
        let variable = |name| format!(".visible .global .align 4 .b8 {name}[8] = {{1, 2}};\n");
        let shared = ".visible .shared .align 16 .b8 kfuse_block_static_1[8];\n";
        assert_eq!(declare(variable("kfuse_block_static_1")), shared);
        assert_eq!(declare(variable("table")), variable("table"));
    }

    #[test]
    fn only_accesses_that_come_from_the_variable_are_moved() {
        assert_becomes(
            "$L1:\n\tld.global.v2.b32 \t{%r1, %r2}, [%rd4+8];\n\t@%p1 st.global.b32 \t[%rd2], %r1;\n\
             \tadd.s64 \t%rd4, %rd4, 4;\n\tst.global.b32 \t[kfuse_block_static_1+4], %r2;\n",
            &["ld.shared.v2.b32 {", "st.global.b32 [%rd2]", "st.shared.b32 [kfuse", "mov.b64 %rd3"],
        );
    }

    #[test]
    fn an_address_that_is_mixed_or_escapes_makes_the_accesses_generic() {
        let uses = [
            "selp.b64 \t%rd5, %rd4, %rd2, %p1",
            "mov.b64 \t%rd4, %rd2",
            "st.global.b64 \t[%rd2], %rd4",
            "setp.eq.b64 \t%p1, %rd4, %rd2",
            "sub.s64 \t%rd5, %rd2, %rd4",
        ];
        for used in uses {
            assert_becomes(
                &format!("\t{used};\n\tld.global.b32 \t%r1, [%rd4];\n"),
                &["cvta.shared.u64 %rd3, kfuse", "ld.b32 %r1", "mov.b64 %rd2, %rd1"],
            );
        }
    }

    #[test]
    fn an_atomic_is_placed_only_where_its_address_has_one_origin() {
        let atomic = |base| format!("\tatom.relaxed.gpu.add.u32 %r1, [{base}], %r2;\n");
        let addresses = "\tcvta.global.u64 \t%rd5, %rd4;\n\tadd.s64 \t%rd6, %rd1, 4;\n\
            \tselp.b64 \t%rd7, %rd5, %rd6, %p1;\n";
        assert_becomes(
            &[addresses, &atomic("%rd5"), &atomic("%rd6"), &atomic("%rd7")].concat(),
            &["%placed, %rd5; atom.shared.", "%placed, %rd6; atom.global.", &atomic("%rd7")],
        );
    }
}
