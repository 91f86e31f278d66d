//! Reads the PTX of one codegen unit, and adds to it what Rust cannot say.

use std::{borrow::Cow, fs, path::Path};

use crate::{Error, fail, parameters, remainder, shared};

/// Ends the parameters of an entry that uses tensor maps; see the device layer's `ptx/hopper.rs`.
const TENSOR_MAPS: &str = ",\n\t.param .align 64 .b8 kfuse_tensor_maps[384]";

/// The functions that the driver links.
const FROM_DRIVER: [&str; 4] = ["vprintf", "__assertfail", "malloc", "free"];

pub(crate) struct Unit {
    pub header: String,
    pub items: Vec<Item>,
    /// The names that it expects another unit to define.
    pub imports: Vec<String>,
}

/// The definition of a function or a variable.
pub(crate) struct Item {
    pub name: String,
    pub text: String,
    pub kind: Kind,
    /// Whether other units may name it.
    pub is_exported: bool,
    /// Whether it needs `sm_90a`. Those instructions come from `asm!`, so the compiler need not know.
    pub is_specific: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Entry,
    Function,
    Variable,
}

impl Unit {
    pub fn read(path: &Path, target: u32) -> Result<Self, Error> {
        match fs::read_to_string(path) {
            Ok(ptx) => Self::parse(&ptx, target),
            Err(cause) => {
                fail!("cannot read {}: {cause}: unset any wrapper of rustc", path.display())
            }
        }
    }

    pub fn parse(ptx: &str, target: u32) -> Result<Self, Error> {
        let mut unit = Self { header: String::new(), items: Vec::new(), imports: Vec::new() };
        let (mut text, mut is_in_body) = (String::new(), false);
        let mut is_written_by_hand = false;
        for line in ptx.lines() {
            let (code, comment) = line.split_once("//").unwrap_or((line, ""));
            match comment.trim() {
                "kfuse_keep_loops_rolled" => {
                    text = text.replacen("\n{\n", "\n.pragma \"nounroll\";\n{\n", 1)
                }
                comment
                    if let Some(numbers) = comment.strip_prefix("kfuse_bounds ")
                        && let Some((threads, blocks)) = numbers.split_once(' ') =>
                {
                    let bounds = format!("\n)\n.maxntid {threads}, 1, 1\n.minnctapersm {blocks}\n");
                    text = text.replacen("\n)\n", &bounds, 1)
                }
                "kfuse_512_threads" => {
                    text = text.replacen("\n)\n", "\n)\n.maxntid 512, 1, 1\n", 1)
                }
                "kfuse_fetch_parameters" => text += &parameters::fetch(&text).unwrap_or_default(),
                "begin inline asm" => is_written_by_hand = true,
                "end inline asm" => is_written_by_hand = false,
                _ => {}
            }
            // In braces, a user's own truncation is not taken for the start of LLVM's remainder.
            let braced = (is_written_by_hand && code.trim_start().starts_with("cvt.rzi"))
                .then(|| format!("\t{{ {} }}", code.trim()));
            let code = match braced.as_deref().unwrap_or(code.trim_end()) {
                // At the start of a line, it would be taken for the function's end.
                "}" if is_written_by_hand => "\t}",
                code => code,
            };
            if [".version", ".target", ".address_size"].iter().any(|key| code.starts_with(key)) {
                unit.header += &format!("{code}\n");
            } else if !code.is_empty() {
                text += &without_function_number(code);
                text.push('\n');
                is_in_body = code == "{" || is_in_body && code != "}";
                if !is_in_body && (code == "}" || code.ends_with(';')) {
                    unit.add(std::mem::take(&mut text));
                }
            }
        }
        if !unit.header.contains(&format!(".target sm_{target}\n")) {
            fail!(
                "the compiler ignored the target sm_{target}: unset any wrapper that replaces rustc's flags"
            );
        }
        Ok(unit)
    }

    /// The linker writes its own declarations, so only definitions are kept.
    fn add(&mut self, text: String) {
        let is_import = text.starts_with(".extern ") && !text.starts_with(".extern .shared");
        let item = Item::new(match text.ends_with("}\n") {
            true => shared::place_atomics(shared::redirect(remainder::made_exact(text))),
            false if is_import => text,
            false => shared::declare(text),
        });
        if is_import && FROM_DRIVER.contains(&&*item.name) {
            self.items.push(Item { kind: Kind::Variable, is_exported: true, ..item });
        } else if is_import {
            self.imports.push(item.name);
        } else if item.kind == Kind::Variable || item.text.ends_with("}\n") {
            self.items.push(item);
        }
    }
}

impl Item {
    fn new(text: String) -> Self {
        let bare = [".visible ", ".weak "].iter().find_map(|linkage| text.strip_prefix(linkage));
        let (is_exported, bare) = (bare.is_some(), bare.unwrap_or(&text));
        let kind = match bare.trim_start_matches(".extern ").split_whitespace().next() {
            Some(".entry") => Kind::Entry,
            Some(".func") => Kind::Function,
            _ => Kind::Variable,
        };
        // The name is the first word that is no directive or number, after any return value.
        let returns = bare.split_once(".func").map(|(_, rest)| rest.trim_start());
        let returns = returns.filter(|rest| kind == Kind::Function && rest.starts_with('('));
        let rest = returns.and_then(|rest| rest.split_once(')')).map_or(bare, |(_, rest)| rest);
        let word = rest
            .split_whitespace()
            .find(|word| !word.starts_with(|c: char| c == '.' || c.is_ascii_digit()));
        let name = word.and_then(|word| identifiers(word).next()).unwrap_or_default().to_owned();

        let is_specific = text.contains("wgmma.");
        let text = match kind {
            Kind::Entry if is_specific => with_maps_and_bounds(&text),
            Kind::Entry => text,
            _ => bare.to_owned(),
        };
        Self { name, text, kind, is_exported, is_specific }
    }

    /// Shared memory has no syntax in Rust, so the device layer names it and this declares it.
    pub fn shared_array(name: &str) -> Option<Self> {
        if name == "kfuse_dynamic_shared" || name == "kfuse_block_dynamic" {
            return Some(Self::new(format!(".extern .shared .align 16 .b8 {name}[];\n")));
        }
        let bytes: usize = name.strip_prefix("kfuse_shared_")?.split_once('_')?.1.parse().ok()?;
        Some(Self::new(format!(".shared .align 16 .b8 {name}[{}];\n", bytes.max(1))))
    }

    /// A function's declaration, which must come before any call of it.
    pub fn declaration(&self) -> Option<String> {
        let (head, _) = (self.kind == Kind::Function).then(|| self.text.split_once("\n{\n"))??;
        Some(format!("{};\n", head.split("\n.pragma").next()?))
    }

    /// Gives the symbol `old`, and its parameters, the name `new` wherever this item names them.
    pub fn rename(&mut self, old: &str, new: &str) {
        self.text = renamed(&self.text, old, new);
        if self.name == old {
            new.clone_into(&mut self.name);
        }
    }
}

fn with_maps_and_bounds(entry: &str) -> String {
    let maps = if entry.contains("kfuse_tensor_maps") { TENSOR_MAPS } else { "" };
    if entry.contains(".minnctapersm") {
        return entry.replacen("\n)\n", &format!("{maps}\n)\n"), 1);
    }
    // A block whose warps trade registers has a multiprocessor to itself, and others share one.
    let (threads, blocks) = if entry.contains("setmaxnreg.") { (384, 1) } else { (288, 2) };
    let end = format!("{maps}\n)\n.maxntid {threads}, 1, 1\n.minnctapersm {blocks}\n");
    entry.replacen("\n)\n", &end, 1)
}

/// Drops the function's number from labels and from its stack, so that like kernels read alike.
fn without_function_number(code: &str) -> Cow<'_, str> {
    if !code.contains("__") {
        return code.into();
    }
    for (prefix, short) in [("$L__BB", "$L"), ("__local_depot", "__local_depot")] {
        if let Some((before, rest)) = code.split_once(prefix) {
            let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            let after = after.strip_prefix('_').unwrap_or(after);
            return format!("{before}{short}{}", without_function_number(after)).into();
        }
    }
    code.into()
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$'
}

/// The words of `text` that may be symbols: no register, directive or part of an instruction.
pub(crate) fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !is_in_name(c) && c != '%' && c != '.');
    words.filter(|word| !word.is_empty() && !word.bytes().any(|it| it == b'%' || it == b'.'))
}

/// `text` with `new` for each use of the symbol `old` or of one of its parameters.
pub(crate) fn renamed(text: &str, old: &str, new: &str) -> String {
    let (mut result, mut done) = (String::with_capacity(text.len()), 0);
    for (start, _) in text.match_indices(old) {
        let (before, after) = (&text[..start], &text[start + old.len()..]);
        let is_joined = |c: char| is_in_name(c) || c == '%' || c == '.';
        let ends = !after.starts_with(is_joined) || after.starts_with("_param_");
        if ends && !before.ends_with(is_joined) {
            result.extend([&text[done..start], new]);
            done = start + old.len();
        }
    }
    result + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_label_loses_its_functions_number() {
        let short = without_function_number("@%p1 bra $L__BB12_3; $L__BB12_40 __local_depot7[8]");
        assert_eq!(short, "@%p1 bra $L3; $L40 __local_depot[8]");
    }

    #[test]
    fn a_rename_spares_longer_names_and_instructions() {
        let text = "call add, (add_param_0); add.f32 %add, add_more, my_add;";
        assert_eq!(
            renamed(text, "add", "f"),
            "call f, (f_param_0); add.f32 %add, add_more, my_add;"
        );
    }

    #[test]
    fn a_users_own_truncation_is_no_remainder() {
        let is_divided = |cut: &str| {
            let body = format!("{cut}\n\tadd.rn.f32 \t%r3, %r1, %r2;");
            let text = format!(".target sm_80\n.visible .entry k()\n{{\n{body}\n}}\n");
            Unit::parse(&text, 80).unwrap().items[0].text.contains("div.rz")
        };
        let cut = "\tcvt.rzi.f32.f32 %r2, %r1;";
        assert!(
            is_divided(cut)
                && !is_divided(&format!("\t// begin inline asm\n{cut}\n\t// end inline asm"))
        );
    }

    #[test]
    fn a_brace_on_a_line_of_its_own_in_assembly_does_not_end_the_function() {
        let body = "\t// begin inline asm\n\t{\nexit;\n}\n\t// end inline asm\n\tret;";
        let text = format!(".target sm_80\n.visible .entry k()\n{{\n{body}\n}}\n");
        let items = Unit::parse(&text, 80).unwrap().items;
        assert!(items.len() == 1 && items[0].text.ends_with("ret;\n}\n"));
    }

    #[test]
    fn the_wrong_target_is_refused() {
        assert!(Unit::parse(".version 8.1\n.target sm_30\n", 80).is_err());
        assert!(Unit::parse("", 80).is_err());
    }
}
