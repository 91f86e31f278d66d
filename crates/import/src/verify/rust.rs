//! The trial of a merge in Rust, which runs on the host.

use super::{
    case::{Argument, Case, Comparison, Launch},
    items,
};
use crate::{
    emit::Merged,
    ir::Span,
    merge::{Merge, stage::Operand},
    project::Project,
};

const HARNESS: &str = include_str!("harness.rs.in");

pub(super) fn source(
    project: &Project,
    merge: &Merge,
    merged: &Merged,
    case: &Case,
) -> Result<String, String> {
    let last = merge.stages[merge.stages.len() - 1];
    if merge.shape(merge.stages.len() - 1).cooperates {
        return Err(format!(
            "the threads of `{}` work together, which the trial of Rust kernels does not model",
            last.name()
        ));
    }
    if let Some(it) = case.arrays.iter().find(|it| it.element.ends_with("f16")) {
        return Err(format!("the host has no `{}`", it.element));
    }
    let is_kfuses = last.site.launch.is_kfuses;
    let mut text = format!(
        "{HARNESS}\ntype Index1d = {};\nmod kernels {{\nuse super::prelude::*;\n",
        if is_kfuses { "usize" } else { "u32" }
    );
    for (file, item) in items::needed(project, merge) {
        let mut own = file.at(item.span).to_owned();
        for Span { start, end } in file
            .contents
            .functions
            .iter()
            .filter(|it| it.is_kernel && it.item == item.span)
            .map(|it| it.attribute)
        {
            own.replace_range(start - item.span.start..end - item.span.start, "");
        }
        text += &(own + "\n");
    }
    text += &merged.kernel.replacen(last.kernel.file.at(last.kernel.function.attribute), "", 1);
    let own = merge.stages.iter().map(|it| {
        (it.name(), it.kernel.function.templates.len(), it.operands.iter().collect::<Vec<_>>())
    });
    let all = own.chain([(
        &*merged.name,
        last.kernel.function.templates.len(),
        merged.arguments.iter().map(|it| it.0).collect(),
    )]);
    let mut launches: Vec<String> = all
        .zip(&case.launches)
        .map(|((name, generics, operands), it)| {
            launch(it, &format!("{name}::<{}>", "f32,".repeat(generics)), &operands, is_kfuses)
        })
        .collect();
    let arrays = case.arrays.iter().map(|it| {
        format!(
            "({:?}, {:?}, {}, {}, {}),",
            it.name,
            it.element,
            it.bytes,
            it.comparison != Comparison::None,
            it.comparison == Comparison::Close
        )
    });
    let (merged, arrays) = (launches.pop().unwrap_or_default(), arrays.collect::<String>());
    let chains = format!(
        "|kfuse_arrays| unsafe {{\n{}}}, |kfuse_arrays| unsafe {{\n{merged}}}",
        launches.concat()
    );
    Ok(format!(
        "{text}\npub fn kfuse_trial() {{ super::compare({}, &[{arrays}], [{chains}]) }}\n}}\nfn main() {{ kernels::kfuse_trial() }}\n",
        case.elements
    ))
}

fn launch(
    Launch { grid, block, arguments, .. }: &Launch,
    kernel: &str,
    operands: &[&Operand],
    is_kfuses: bool,
) -> String {
    let arguments = arguments.iter().zip(operands).map(|(it, operand)| match it {
        Argument::Array(index, start, length) if is_kfuses => {
            format!("Global::at(kfuse_arrays[{index}].add({start}), {length}),")
        }
        Argument::Array(index, start, length) if operand.ty.is_slice => format!(
            "std::slice::from_raw_parts_mut(kfuse_arrays[{index}].add({start}).cast(), {length}),"
        ),
        Argument::Array(index, start, _) => format!("kfuse_arrays[{index}].add({start}) as _,"),
        Argument::Null => "0 as _,".to_owned(),
        Argument::Integer(value) if operand.ty.name == "bool" => format!("{value} != 0,"),
        Argument::Integer(value) => format!("({value}_i64) as _,"),
        Argument::Float(value) => format!("({value:?}_f64) as _,"),
    });
    format!("super::launch({grid:?}, {block:?}, || {kernel}({}));\n", arguments.collect::<String>())
}
