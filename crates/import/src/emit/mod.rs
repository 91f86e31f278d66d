//! A merged kernel as source.

pub(crate) mod edits;
mod kernel;
pub(crate) mod naming;
pub(crate) mod rewrite;
mod scope;
mod stage;
pub(crate) mod templates;

use self::{
    kernel::Writer,
    naming::{Naming, Parameter},
    rewrite::{braced, free_words},
};
use crate::{
    ir::{File, Language},
    merge::{
        Merge,
        stage::{Operand, Stage},
    },
    tokens::squeezed,
};

pub(crate) struct Merged<'a> {
    pub name: String,
    pub kernel: String,
    /// Its template parameters, which are names of the host's.
    pub templates: Vec<String>,
    /// Each parameter's stage and operand, and whether it is the length of that.
    pub arguments: Vec<(&'a Operand<'a>, bool)>,
    signature: String,
}

impl<'a> Merged<'a> {
    pub fn new(merge: &Merge<'a>, name: &str) -> Result<Self, String> {
        let (naming, is_rust) = (Naming::new(merge), merge.host.is_rust());
        let body = Writer { merge, naming: &naming, is_rust }.body()?;
        let is_used = |name: &str| free_words(&body).any(|it| it.text == name);
        let (mut declared, mut arguments) = (Vec::new(), Vec::new());
        for (place, it) in naming.parameters.iter().enumerate() {
            if is_used(&it.name) {
                declared.push(declaration(merge, &naming, it));
                arguments.push((it.operand, false));
            }
            let operands = merge
                .stages
                .iter()
                .zip(&naming.places)
                .flat_map(|(stage, places)| stage.operands.iter().zip(places));
            let slice = operands
                .filter(|(operand, at)| **at == place && operand.ty.is_slice)
                .map(|it| it.0)
                .next();
            if let Some(slice) = slice.filter(|_| is_used(&format!("{}_length", it.name))) {
                declared.push(format!("{}_length: usize", it.name));
                arguments.push((slice, true));
            }
        }
        let names = merge.stages.iter().map(|it| it.name()).collect::<Vec<_>>().join(", then ");
        let (declared, host) = (declared.join(", "), merge.host.found);
        let templates = templates::parameters(merge)?;
        let (comment, signature) = if is_rust {
            (
                format!("/// {names}.\n///\n/// # Safety\n/// As for those kernels."),
                rust_head(merge, name, &declared)?,
            )
        } else {
            let list: Vec<String> =
                templates.iter().map(|(name, kind)| format!("{kind} {name}")).collect();
            let template = if list.is_empty() {
                String::new()
            } else {
                format!("template <{}>\n", list.join(", "))
            };
            (format!("// {names}."), format!("{template}static __global__ void {name}({declared})"))
        };
        let (kernel, templates) = (
            format!("{comment}\n{}", braced(&signature, &body)),
            templates.iter().map(|it| it.0.to_owned()).collect(),
        );
        if !parses(&kernel, host.file.language) {
            return Err("their text could not be joined into one kernel".into());
        }
        Ok(Self { name: name.to_owned(), kernel, templates, arguments, signature })
    }
}

fn parses(text: &str, language: Language) -> bool {
    let mut file = File::new(Default::default(), language, text.to_owned());
    file.parse(&[&Default::default()]).is_ok() && file.contents.error.is_none()
}

fn declaration(
    merge: &Merge,
    naming: &Naming,
    Parameter { name, stage, operand, .. }: &Parameter,
) -> String {
    if merge.host.is_rust() {
        return format!("{name}: {}", stage.kernel.file.at(operand.declared.specifiers));
    }
    let ty = written_type(merge, stage, operand);
    let Some(array) = &operand.array else { return format!("{ty} {name}") };
    let is_only_one = naming
        .parameters
        .iter()
        .filter(|it| it.operand.array.as_ref().is_some_and(|it| it.root == array.root))
        .count()
        == 1;
    let restrict = if merge.is_restricted && is_only_one { " __restrict__" } else { "" };
    format!("{}{ty}*{restrict} {name}", if operand.ty.is_const { "const " } else { "" })
}

/// An operand's element type. A `typedef` is kept, since a flag may choose what it means.
fn written_type(merge: &Merge, stage: &Stage, operand: &Operand) -> String {
    let (own, namespace) = (&operand.declared.ty, &stage.kernel.function.namespace);
    let name = match stage.templates.get(&own.name) {
        Some(argument) => return argument.clone(),
        None if own.pointers == operand.ty.pointers => &own.name,
        None => &operand.ty.name,
    };
    let mut items = stage
        .kernel
        .file
        .contents
        .items
        .iter()
        .filter(|it| it.names.contains(name) && namespace.starts_with(&it.namespace));
    match items.find(|it| !merge.host.found.function.namespace.starts_with(&it.namespace)) {
        Some(item) => format!("::{}::{name}", item.namespace.join("::")),
        None => name.clone(),
    }
}

fn rust_head(merge: &Merge, name: &str, parameters: &str) -> Result<String, String> {
    let heads = merge.stages.iter().map(|stage| {
        let (file, function) = (stage.kernel.file, stage.kernel.function);
        let generics: Vec<&str> = function.templates.iter().map(|it| file.at(it.1)).collect();
        (
            file.at(function.attribute),
            if generics.is_empty() { String::new() } else { format!("<{}>", generics.join(", ")) },
        )
    });
    let heads: Vec<(&str, String)> = heads.collect();
    if heads.iter().any(|it| squeezed(&it.1) != squeezed(&heads[0].1)) {
        return Err("the kernels have different type parameters".into());
    }
    let lint =
        if merge.stages[0].site.launch.is_kfuses { "" } else { "improper_ctypes_definitions, " };
    let (attribute, generics) = &heads[heads.len() - 1];
    Ok(format!(
        "{attribute}\n#[allow({lint}unsafe_op_in_unsafe_fn, unused_assignments, unused_parens, unused_unsafe)]\npub unsafe fn {name}{generics}({parameters})"
    ))
}
