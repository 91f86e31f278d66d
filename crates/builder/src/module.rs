//! Finishes the compiler's PTX, and splits it by entry: the driver compiles all that it is given.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
};

use crate::{Error, fail, parameters};

/// Starts each entry's module in an archive. The runtime splits on it.
const SEPARATOR: &str = "// kfuse_entry ";

/// Ends the parameters of an entry that uses `wgmma`; see the device layer's `ptx/hopper.rs`.
const TENSOR_MAPS: &str = ",\n\t.param .align 64 .b8 kfuse_tensor_maps[256]";
pub(crate) struct Module {
    header: String,
    items: Vec<Item>,
}

/// A function, a function's declaration, or a variable.
struct Item {
    name: String,
    text: String,
}

impl Module {
    pub fn parse(ptx: &str, target: u32) -> Result<Self, Error> {
        let (mut header, mut items, mut text) = (String::new(), Vec::new(), String::new());
        let mut is_in_body = false;
        for line in ptx.lines() {
            if line.trim() == "// kfuse_keep_loops_rolled" {
                text = text.replacen("\n{\n", "\n.pragma \"nounroll\";\n{\n", 1);
            }
            if line.trim() == "// kfuse_fetch_parameters" {
                text += &parameters::fetch(&text).unwrap_or_default();
            }
            let code = line.split("//").next().unwrap_or_default().trim_end();
            if [".version", ".target", ".address_size"].iter().any(|key| code.starts_with(key)) {
                header += &format!("{code}\n");
            } else if !code.is_empty() {
                text += &with_short_label(code);
                text.push('\n');
                is_in_body = code == "{" || is_in_body && code != "}";
                if !is_in_body && (code == "}" || code.ends_with(';')) {
                    items.push(Item::new(std::mem::take(&mut text)));
                }
            }
        }
        if !header.contains(&format!(".target sm_{target}\n")) {
            fail!(
                "the compiler ignored the target sm_{target}: unset any wrapper that replaces rustc's flags"
            );
        }
        if let Some(Item { name, .. }) =
            items.iter().find(|item| item.text.starts_with(".extern .func"))
        {
            fail!(
                "a kernel calls `{name}`, which does not exist on a GPU: use the functions of `kfuse::math`"
            );
        }
        let shared: BTreeSet<&str> =
            identifiers(ptx).filter(|name| name.starts_with("kfuse_")).collect();
        items.splice(0..0, shared.into_iter().filter_map(shared_array));
        Ok(Self { header, items })
    }

    /// All that runs on any card of the target, and then what needs `sm_90a`, if anything does.
    pub fn whole(&self) -> (String, Option<String>) {
        let part = |is_specific: bool| {
            let is_kept = move |&index: &usize| {
                !self.items[index].is_entry() || self.items[index].is_specific() == is_specific
            };
            self.assemble((0..self.items.len()).filter(is_kept))
        };
        (part(false), self.items.iter().any(Item::is_specific).then(|| part(true)))
    }

    /// A module for each entry, holding only what that entry reaches.
    pub fn by_entry(&self) -> String {
        let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, item) in self.items.iter().enumerate() {
            by_name.entry(&item.name).or_default().push(index);
        }
        let entries = self.items.iter().enumerate().filter(|(_, item)| item.is_entry());
        let modules = entries.map(|(index, entry)| {
            let (mut reached, mut pending) = (BTreeSet::from([index]), vec![index]);
            while let Some(index) = pending.pop() {
                let named =
                    identifiers(&self.items[index].text).filter_map(|name| by_name.get(name));
                pending.extend(named.flatten().filter(|&&other| reached.insert(other)));
            }
            format!("{SEPARATOR}{}\n{}", entry.name, self.assemble(reached))
        });
        modules.collect()
    }

    fn assemble(&self, indices: impl IntoIterator<Item = usize>) -> String {
        let items: Vec<&Item> = indices.into_iter().map(|index| &self.items[index]).collect();
        let header = match items.iter().any(|item| item.is_specific()) {
            true => self.header.replace(".target sm_90\n", ".target sm_90a\n"),
            false => self.header.clone(),
        };
        items.into_iter().fold(header, |text, item| text + &item.text)
    }
}

impl Item {
    fn new(text: String) -> Self {
        // The name is the first word that is no directive or number, after any return value.
        let returns = text
            .find(".func")
            .map(|at| text[at + 5..].trim_start())
            .filter(|rest| rest.starts_with('('));
        let rest = returns.and_then(|rest| rest.split_once(')')).map_or(&*text, |(_, rest)| rest);
        let word = rest
            .split_whitespace()
            .find(|word| !word.starts_with(|c: char| c == '.' || c.is_ascii_digit()));
        let name = word.and_then(|word| identifiers(word).next()).unwrap_or_default().to_owned();
        let mut item = Self { name, text };
        if item.is_entry() && item.is_specific() {
            // A block whose warps trade registers has a multiprocessor to itself, and others share one.
            let (threads, blocks) =
                if item.text.contains("setmaxnreg.") { (384, 1) } else { (288, 2) };
            let end =
                format!("{TENSOR_MAPS}\n)\n.maxntid {threads}, 1, 1\n.minnctapersm {blocks}\n");
            item.text = item.text.replacen("\n)\n", &end, 1);
        }
        item
    }

    /// Whether it needs `sm_90a`. Those instructions come from `asm!`, so the compiler need not know.
    fn is_specific(&self) -> bool {
        self.text.contains("wgmma.")
    }

    fn is_entry(&self) -> bool {
        self.text.starts_with(".visible .entry")
    }
}

/// Drops the function's number from a label. Like kernels then read alike, and compress better.
fn with_short_label(code: &str) -> Cow<'_, str> {
    let parts = code
        .split_once("$L__BB")
        .and_then(|(before, rest)| Some((before, rest.split_once('_')?.1)));
    parts.map_or(code.into(), |(before, after)| {
        format!("{before}$L{}", with_short_label(after)).into()
    })
}

fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '$')
        .filter(|word| word.len() > 1)
}

/// Shared memory has no syntax in Rust, so the device layer names it and this declares it.
fn shared_array(name: &str) -> Option<Item> {
    if name == "kfuse_dynamic_shared" {
        return Some(Item::new(format!(".extern .shared .align 16 .b8 {name}[];\n")));
    }
    let bytes: usize = name.strip_prefix("kfuse_shared_")?.split_once('_')?.1.parse().ok()?;
    Some(Item::new(format!(".shared .align 16 .b8 {name}[{}];\n", bytes.max(1))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = "// comment\n.version 8.0\n.target sm_90\n.address_size 64\n\
        .func  (.param .b32 func_retval0) helper\n(\n\t.param .b32 helper_param_0\n)\n;\n\
        .global .align 4 .b8 table_$_0[4] = {1, 2, 3, 4};\n\
        .visible .entry first(\n\t.param .u64 first_param_0\n)\n{\n\t// kfuse_keep_loops_rolled\n\
        \tcall helper;\n\tmov.u32 %r1, kfuse_shared_7_1024;\n}\n\
        .visible .entry second()\n{\n\tret;\n}\n\
        .func  (.param .b32 func_retval0) helper(\n\t.param .b32 helper_param_0\n)\n{\n\tmov.u64 %rd1, table_$_0;\n}\n";

    #[test]
    fn each_entry_keeps_what_it_reaches_and_nothing_else() {
        let archive = Module::parse(PTX, 90).unwrap().by_entry();
        let modules: Vec<&str> = archive.split(SEPARATOR).skip(1).collect();
        for needed in ["table_$_0[4]", "kfuse_shared_7_1024[1024]", "mov.u64 %rd1", "nounroll"] {
            assert!(
                modules[0].contains(needed) && !modules[1].contains(needed),
                "{needed}\n{archive}"
            );
        }
        assert!(modules[1].starts_with("second\n.version 8.0\n.target sm_90\n"));
    }

    #[test]
    fn only_an_entry_with_wgmma_gets_hoppers_own_target_and_tensor_maps() {
        let module =
            Module::parse(&PTX.replace("call helper", "wgmma.fence.sync.aligned"), 90).unwrap();
        let (common, specific) = module.whole();
        assert!(common.contains(".target sm_90\n") && !common.contains("wgmma"), "{common}");
        let specific = specific.unwrap();
        assert!(specific.contains(".target sm_90a\n") && !specific.contains("second"));
        assert!(specific.contains("first_param_0,\n\t.param .align 64"), "{specific}");
    }

    #[test]
    fn every_label_loses_its_functions_number() {
        assert_eq!(
            with_short_label("@%p1 bra $L__BB12_3; // $L__BB12_40"),
            "@%p1 bra $L3; // $L40"
        );
    }

    #[test]
    fn the_wrong_target_and_a_missing_function_are_refused() {
        assert!(Module::parse(PTX, 80).is_err());
        let calling = format!("{PTX}.extern .func  (.param .b32 func_retval0) expf\n(\n)\n;\n");
        assert!(Module::parse(&calling, 90).err().unwrap().to_string().contains("`expf`"));
    }
}
