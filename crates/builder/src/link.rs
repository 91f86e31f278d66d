//! Joins the codegen units' PTX, and keeps one of each kernel.

use std::collections::{BTreeSet, HashMap, HashSet, hash_map::Entry};

use crate::{
    Error, fail, stack, tables,
    unit::{Item, Kind, Unit, identifiers, renamed},
};

pub(crate) struct Linked {
    header: String,
    items: Vec<Item>,
    /// In the order of their names.
    pub kernels: Vec<Kernel>,
}

/// What becomes of entries whose code differs only in names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Twins {
    Merged,
    /// In one module, each may use a `static` of its own that other kernels see too.
    Apart,
}

pub(crate) struct Kernel {
    /// The entry, and then every other entry with the same code.
    pub names: Vec<String>,
    /// What the entry reaches, each item after those that it names. The entry is last.
    items: Vec<usize>,
}

impl Linked {
    /// The sysroot's units have the oldest target's header, and the others have the one to use.
    pub fn new(mut units: Vec<Unit>, sysroot: Vec<Unit>, twins: Twins) -> Result<Self, Error> {
        let header = units.first().map(|unit| unit.header.clone()).unwrap_or_default();
        // rustc's order varies from one build to the next, and the program's hash must not.
        units.sort_by_cached_key(|unit| {
            unit.items.iter().filter(|it| it.is_exported).map(|it| it.name.clone()).min()
        });
        units.extend(sysroot);
        separate_private_names(&mut units);
        let imports: HashSet<String> = units.iter().flat_map(|it| it.imports.clone()).collect();
        let mut items: Vec<Item> = units.into_iter().flat_map(|unit| unit.items).collect();
        let shared: BTreeSet<&str> = items.iter().flat_map(shared_names).collect();
        let shared: Vec<Item> = shared.into_iter().filter_map(Item::shared_array).collect();
        items.extend(shared);
        tables::fold(&mut items);

        let kernels = Symbols::new(&items, imports)?.kernels(twins)?;
        // Every program has the kernels of `kfuse-core`.
        if kernels.is_empty() {
            fail!(
                "the compiler made no kernel: make the kernel crate depend on kfuse or hold a `#[kernel]`, and unset any wrapper that replaces rustc's flags"
            );
        }
        Ok(Self { header, items, kernels })
    }

    /// Gives each kernel that calls through a pointer the stack for it.
    pub fn reserve_stacks(&mut self) {
        for Kernel { items, .. } in &self.kernels {
            if let Some(bytes) = stack::needed(items.iter().map(|&at| &self.items[at])) {
                let entry = &mut self.items[items[items.len() - 1]].text;
                *entry = stack::reserved(entry, bytes);
            }
        }
    }

    /// All that runs on any card of the target, and then what needs `sm_90a`, if anything does.
    pub fn whole(&self) -> (String, Option<String>) {
        let (specific, common): (Vec<&Kernel>, Vec<&Kernel>) =
            self.kernels.iter().partition(|kernel| self.is_specific(kernel));
        (self.module(&common), (!specific.is_empty()).then(|| self.module(&specific)))
    }

    /// A module that holds `kernels`, and only what they reach.
    pub fn module(&self, kernels: &[&Kernel]) -> String {
        let mut seen = HashSet::new();
        let reached = kernels.iter().flat_map(|it| &it.items).filter(|&&index| seen.insert(index));
        let items: Vec<&Item> = reached.map(|&index| &self.items[index]).collect();
        let mut text = match kernels.iter().any(|kernel| self.is_specific(kernel)) {
            true => self.header.replace(".target sm_90\n", ".target sm_90a\n"),
            false => self.header.clone(),
        };
        text.extend(items.iter().filter_map(|item| item.declaration()));
        // A function may name a table that points back at it, as a `dyn` value's does.
        let (variables, code) = items.into_iter().partition(|item| item.kind == Kind::Variable);
        text.extend(
            [each_after_those_it_names(variables), code].concat().iter().map(|it| &*it.text),
        );
        text
    }

    fn is_specific(&self, kernel: &Kernel) -> bool {
        kernel.items.iter().any(|&index| self.items[index].is_specific)
    }
}

/// PTX has no way to declare a variable early.
fn each_after_those_it_names(mut waiting: Vec<&Item>) -> Vec<&Item> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let names: HashSet<&str> = waiting.iter().map(|item| &*item.name).collect();
        let is_ready =
            |item: &&Item| identifiers(&item.text).all(|it| it == item.name || !names.contains(it));
        let (ready, rest): (Vec<_>, Vec<_>) = waiting.into_iter().partition(is_ready);
        if ready.is_empty() {
            return [ordered, rest].concat();
        }
        ordered.extend(ready);
        waiting = rest;
    }
    ordered
}

fn shared_names(item: &Item) -> impl Iterator<Item = &str> {
    item.text.match_indices("kfuse_").filter_map(|(at, _)| identifiers(&item.text[at..]).next())
}

/// Two units may each have a private item of one name.
fn separate_private_names(units: &mut [Unit]) {
    let exported = units.iter().flat_map(|unit| &unit.items).filter(|item| item.is_exported);
    let mut taken: HashSet<String> = exported.map(|item| item.name.clone()).collect();
    for (number, unit) in units.iter_mut().enumerate() {
        let private = unit.items.iter().filter(|item| !item.is_exported).map(|it| it.name.clone());
        let clashing: Vec<String> = private.filter(|name| !taken.insert(name.clone())).collect();
        for name in clashing {
            let new = format!("{name}_$_unit{number}");
            unit.items.iter_mut().for_each(|item| item.rename(&name, &new));
        }
    }
}

struct Symbols<'a> {
    items: &'a [Item],
    by_name: HashMap<&'a str, usize>,
    /// The names that some unit expects, and that none defines.
    undefined: HashSet<String>,
}

impl<'a> Symbols<'a> {
    fn new(items: &'a [Item], mut undefined: HashSet<String>) -> Result<Self, Error> {
        let mut by_name = HashMap::new();
        for (index, item) in items.iter().enumerate() {
            undefined.remove(&item.name);
            if by_name.insert(&*item.name, index).is_some() && item.kind == Kind::Entry {
                fail!("two crates define the kernel `{}`: rename one of them", item.name);
            }
        }
        Ok(Self { items, by_name, undefined })
    }

    fn kernels(&self, twins: Twins) -> Result<Vec<Kernel>, Error> {
        let mut entries: Vec<usize> =
            (0..self.items.len()).filter(|&index| self.items[index].kind == Kind::Entry).collect();
        entries.sort_by_key(|&index| &self.items[index].name);
        let (mut kernels, mut by_code) = (Vec::<Kernel>::new(), HashMap::<String, usize>::new());
        for entry in entries {
            let (name, mut items) = (self.items[entry].name.clone(), Vec::new());
            self.reach(entry, &mut HashSet::from([entry]), &mut items)?;
            let code =
                if twins == Twins::Merged { self.without_names(&items) } else { name.clone() };
            match by_code.entry(code) {
                Entry::Occupied(first) => kernels[*first.get()].names.push(name),
                Entry::Vacant(place) => {
                    place.insert(kernels.len());
                    kernels.push(Kernel { names: vec![name], items });
                }
            }
        }
        Ok(kernels)
    }

    fn reach(
        &self,
        index: usize,
        seen: &mut HashSet<usize>,
        order: &mut Vec<usize>,
    ) -> Result<(), Error> {
        for name in identifiers(&self.items[index].text) {
            match self.by_name.get(name) {
                Some(&other) if seen.insert(other) => self.reach(other, seen, order)?,
                None if self.undefined.contains(name) => fail!(
                    "a kernel calls `{name}`, which does not exist on a GPU: use the functions of `kfuse::math`"
                ),
                _ => {}
            }
        }
        order.push(index);
        Ok(())
    }

    /// The code of `items`, with each called by its place among them.
    fn without_names(&self, items: &[usize]) -> String {
        let code: String = items.iter().map(|&index| &*self.items[index].text).collect();
        items.iter().enumerate().fold(code, |code, (place, &index)| {
            renamed(&code, &self.items[index].name, &format!("#{place}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLER: &str = ".extern .func  (.param .b32 func_retval0) helper\n(\n\t.param .b32 helper_param_0\n)\n;\n\
        .global .align 4 .b8 table_$_0[1] = {7};\n\
        .visible .entry first(\n\t.param .u64 first_param_0\n)\n{\n\t// kfuse_keep_loops_rolled\n\
        \tcall helper;\n\tmov.u32 %r1, kfuse_shared_7_1024;\n\tld.u8 %r2, [table_$_0];\n}\n\
        .visible .entry second()\n{\n\tret;\n}\n";
    const HELPER: &str = ".global .align 4 .b8 table_$_0[4] = {1, 2, 3, 4};\n\
        .visible .func  (.param .b32 func_retval0) helper(\n\t.param .b32 helper_param_0\n)\n{\n\tmov.u64 %rd1, table_$_0;\n}\n";

    fn link(units: &[&str]) -> Result<Linked, Error> {
        link_with(units, Twins::Merged)
    }

    fn link_with(units: &[&str], twins: Twins) -> Result<Linked, Error> {
        let unit = |text| Unit::parse(&format!(".version 8.1\n.target sm_90\n{text}"), 90).unwrap();
        Linked::new(units.iter().copied().map(unit).collect(), vec![unit("")], twins)
    }

    #[test]
    fn each_entry_keeps_what_it_reaches_and_nothing_else() {
        let linked = link(&[CALLER, HELPER]).unwrap();
        let [first, second] = [0, 1].map(|index| linked.module(&[&linked.kernels[index]]));
        for needed in ["{1, 2, 3, 4}", "kfuse_shared_7_1024[1024]", "mov.u64 %rd1", "nounroll"] {
            assert!(first.contains(needed) && !second.contains(needed), "{needed}\n{first}");
        }
        assert!(!first.contains(".extern") && second.starts_with(".version 8.1\n.target sm_90\n"));
    }

    #[test]
    fn private_items_of_one_name_stay_apart_in_any_order() {
        let (module, _) = link(&[CALLER, HELPER]).unwrap().whole();
        for needed in ["table_$_0[1]", "[table_$_0]", "_unit1[4]", "%rd1, table_$_0_$_unit1;"] {
            assert!(module.contains(needed), "{needed}\n{module}");
        }
        assert_eq!(module, link(&[HELPER, CALLER]).unwrap().whole().0);
    }

    #[test]
    fn entries_are_merged_only_if_all_that_they_reach_is_equal() {
        let entry = |name: &str, value: u8| {
            format!(
                ".global .b8 of_{name}[1] = {{{value}}};\n.visible .entry {name}(\n\t.param .u64 {name}_param_0\n)\n\
                 {{\n\tld.u8 %r1, [of_{name}];\n}}\n"
            )
        };
        let linked = link(&[&entry("c", 1), &entry("b", 2), &entry("a", 1)]).unwrap();
        let names: Vec<String> = linked.kernels.iter().map(|it| it.names.join(" ")).collect();
        assert_eq!(names, ["a c", "b"]);
        let linked = link_with(&[&entry("c", 1), &entry("a", 1)], Twins::Apart).unwrap();
        assert!(["[of_a]", "[of_c]"].iter().all(|own| linked.whole().0.contains(own)));
    }

    #[test]
    fn a_variable_comes_before_every_use_even_in_a_cycle_of_calls() {
        let cycle = ".global .u64 methods[1] = {show};\n.global .u64 value[1] = {generic(methods)};\n\
            .func show()\n{\n\tmov.b64 %rd1, value;\n}\n.visible .entry k()\n{\n\tmov.b64 %rd1, methods;\n}\n";
        let (module, _) = link(&[cycle]).unwrap().whole();
        let places = ["show();", "methods[1]", "value[1]", "%rd1, value"].map(|it| module.find(it));
        assert!(places[0].is_some() && places.is_sorted(), "{module}");
    }

    #[test]
    fn only_a_kernel_that_calls_through_a_pointer_reserves_stack() {
        let indirect = "\t.local .b8 __local_depot[40];\n\tp: .callprototype ()_ ();\n\tmov";
        let mut linked = link(&[CALLER, &HELPER.replace("\tmov", indirect)]).unwrap();
        linked.reserve_stacks();
        let [first, second] = [0, 1].map(|index| linked.module(&[&linked.kernels[index]]));
        for needed in ["__room[2096]", "stackrestore", ".maxnreg"] {
            assert!(first.contains(needed) && !second.contains(needed), "{needed}\n{first}");
        }
    }

    #[test]
    fn only_an_entry_with_wgmma_gets_hoppers_own_target_and_tensor_maps() {
        let with = |body: &str| link(&[&CALLER.replace("call helper", body)]).unwrap();
        assert!(!with("wgmma.fence.sync.aligned").whole().1.unwrap().contains(".align 64"));
        let linked = with("wgmma.fence.sync.aligned; mov.u64 m, kfuse_tensor_maps");
        let (common, specific) = linked.whole();
        assert!(common.contains(".target sm_90\n") && !common.contains("wgmma"), "{common}");
        let specific = specific.unwrap();
        assert!(specific.contains(".target sm_90a\n") && !specific.contains("second"));
        assert!(specific.contains("first_param_0,\n\t.param .align 64"), "{specific}");
    }

    #[test]
    fn a_missing_function_no_kernel_and_two_of_one_name_are_refused() {
        let refusal = |units: &[&str]| link(units).err().unwrap().to_string();
        assert!(refusal(&[CALLER]).contains("calls `helper`"));
        assert!(refusal(&[HELPER]).contains("made no kernel"));
        assert!(
            refusal(&[CALLER, CALLER, HELPER]).contains("two crates define the kernel `first`")
        );
    }
}
