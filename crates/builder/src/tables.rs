//! Turns volatile reads of a table that nothing can change into constants.
//!
//! Some crates, such as `sha2`, read their constants so, to keep a processor's code short. On a GPU
//! each such read goes past the first-level cache, which makes a hash five times slower.

use std::collections::BTreeSet;

use crate::{
    instruction::Instruction,
    unit::{Item, Kind},
};

const READ: &str = "ld.volatile.global.b";

pub(crate) fn fold(items: &mut [Item]) {
    let readers = items.iter().filter(|item| item.text.contains(READ));
    let reads = readers.flat_map(|item| item.text.lines()).filter(|line| line.contains(READ));
    // The host may write a variable that has a plain name.
    let bases = reads.filter_map(|line| Instruction::parse(line).base);
    let names: BTreeSet<String> = bases.filter(|it| it.starts_with("_R")).map(Into::into).collect();
    for name in names {
        let is_table = |item: &Item| item.kind == Kind::Variable && item.name == name;
        let Some(bytes) = items.iter().find(|it| is_table(it)).and_then(contents) else { continue };
        let mut others = items.iter().filter(|it| !is_table(it)).flat_map(|it| it.text.lines());
        if others.any(|line| line.contains(&name) && Instruction::parse(line).operation() != "ld") {
            continue;
        }
        for item in items.iter_mut().filter(|item| item.text.contains(&name)) {
            let folded = |line: &str| constant(line, &name, &bytes).unwrap_or(line.to_owned());
            item.text = item.text.split_inclusive('\n').map(folded).collect();
        }
    }
}

/// The bytes of an array of bytes. Zeros at its end may be left out.
fn contents(table: &Item) -> Option<Vec<u8>> {
    let (_, list) = table.text.split_once(" .b8 ")?.1.split_once("= {")?;
    list.split_once('}')?.0.split(',').map(|byte| byte.trim().parse().ok()).collect()
}

/// What replaces `line`, if it is such a read of the table `name`.
fn constant(line: &str, name: &str, bytes: &[u8]) -> Option<String> {
    let read = Instruction::parse(line);
    let size = match read.opcode.strip_prefix(READ)? {
        "32" => 4,
        "64" => 8,
        _ => return None,
    };
    let (register, offset) = match read.operands[..] {
        [register, base] if base == name => (register, 0),
        [register, base, offset] if base == name => (register, offset.parse().ok()?),
        _ => return None,
    };
    // A load may fill a wider register, and a move may not.
    if register.starts_with("%rd") != (size == 8) || !line.trim_start().starts_with(READ) {
        return None;
    }
    let word = bytes.iter().skip(offset).take(size).rev();
    let value = word.fold(0u64, |value, &byte| value << 8 | u64::from(byte));
    Some(format!("\tmov.b{} {register}, {value:#x};\n", 8 * size))
}

#[cfg(test)]
mod tests {
    use crate::unit::Unit;

    #[test]
    fn a_table_is_folded_only_if_nothing_can_write_it() {
        let entry = |name: &str, more: &str| {
            let text = format!(
                ".target sm_90\n.global .align 4 .b8 {name}[8] = {{9, 9, 9, 9, 1, 2}};\n\
                 .visible .entry k()\n{{\n\tld.volatile.global.b32 \t%r1, [{name}+4];\n{more}}}\n"
            );
            let mut items = Unit::parse(&text, 90).unwrap().items;
            super::fold(&mut items);
            items.remove(1).text
        };
        assert!(entry("_RK", "").contains("mov.b32 %r1, 0x201;"));
        let (stored, pointed) = ("\tst.global.b32 [_RK], 0;\n", "\tmov.b64 %rd1, _RK;\n");
        for kept in [entry("PLAIN", ""), entry("_RK", stored), entry("_RK", pointed)] {
            assert!(kept.contains("ld.volatile"), "{kept}");
        }
    }
}
