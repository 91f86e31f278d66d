//! The trial of a merge in CUDA C. The same text serves nvcc and the host's compiler.

use super::{
    case::{Argument, Case, Launch},
    items,
};
use crate::{emit::Merged, merge::Merge, project::Project, tokens::words};

const HOST: &str = include_str!("host.h");
const HARNESS: &str = include_str!("harness.h");

pub(super) fn source(project: &Project, merge: &Merge, merged: &Merged, cases: &[Case]) -> String {
    let (host, mut text) = (merge.host.found, format!("{HOST}\n{HARNESS}\n"));
    let macros: Vec<_> =
        items::files(project, merge).into_iter().flat_map(|it| &it.macros).collect();
    text.extend(
        macros.iter().map(|(name, value, _)| format!("#undef {name}\n#define {name} {value}\n")),
    );
    let within = |namespace: &[String], text: &str| {
        namespace
            .iter()
            .rev()
            .fold(text.to_owned(), |inner, name| format!("namespace {name} {{\n{inner}}}\n"))
    };
    for (file, item) in items::needed(project, merge) {
        text += &within(&item.namespace, &format!("{};\n", file.at(item.span)));
    }
    let mut own = format!("{}\n", merged.kernel);
    own += "static void kfuse_trial() {\n";
    for (name, span) in &host.function.templates {
        let is_type = words(host.file.at(*span)).any(|it| it == "typename" || it == "class");
        own += &if is_type {
            format!("using {name} = float;\n")
        } else {
            format!("constexpr int {name} = 8;\n")
        };
    }
    // What `AT_DISPATCH_FLOATING_TYPES` defines.
    if merged.templates.iter().any(|it| it == "scalar_t") && !own.contains("using scalar_t") {
        own += "using scalar_t = float;\n";
    }
    let is_unset = |name: &str| {
        project
            .globals(name, host.file)
            .iter()
            .any(|(_, it)| it.value.is_none() && it.ty.name == "float" && it.ty.pointers == 0)
    };
    let globals = merge
        .uses()
        .filter_map(|it| it.1.root.strip_prefix("global:").or(it.1.root.strip_prefix("fixed:")))
        .filter(|it| is_unset(it));
    own.extend(globals.map(|name| format!("kfuse::fill_symbol({name});\n")));
    let listed = |list: Vec<&str>| {
        if list.is_empty() { String::new() } else { format!("<{}>", list.join(", ")) }
    };
    let kernels = merge.stages.iter().map(|stage| {
        let (function, path) = (
            stage.kernel.function,
            stage.kernel.function.namespace.iter().map(|it| format!("::{it}")).collect::<String>(),
        );
        format!(
            "{path}::{}{}",
            function.name,
            listed(function.templates.iter().map(|it| &*stage.templates[&it.0]).collect())
        )
    });
    let kernels: Vec<String> = kernels
        .chain([
            merged.name.clone() + &listed(merged.templates.iter().map(String::as_str).collect())
        ])
        .collect();
    for case in cases {
        let arrays = case.arrays.iter().map(|it| {
            format!(
                "{{{:?}, kfuse::{}, {}, kfuse::{:?}}}",
                it.name,
                it.element.replace("bool", "boolean"),
                it.bytes,
                it.comparison
            )
        });
        let launches = case.launches.iter().zip(&kernels).enumerate();
        let mut launches: Vec<String> = launches
            .map(|(index, (it, kernel))| {
                launch(it, kernel, merge.shape(index.min(merge.stages.len() - 1)).cooperates)
            })
            .collect();
        let (last, arrays) =
            (launches.pop().unwrap_or_default(), arrays.collect::<Vec<_>>().join(", "));
        own += &format!(
            "kfuse::compare({}, {{{arrays}}}, [](char** kfuse_arrays) {{\n{}}}, [](char** kfuse_arrays) {{\n{last}}});\n",
            case.elements,
            launches.concat()
        );
    }
    let path: String = host.function.namespace.iter().map(|it| format!("{it}::")).collect();
    text + &within(&host.function.namespace, &(own + "}\n"))
        + &format!("int main() {{ return kfuse::run({path}kfuse_trial); }}\n")
}

fn launch(
    Launch { grid, block, shared_bytes, arguments }: &Launch,
    kernel: &str,
    cooperates: bool,
) -> String {
    let arguments = arguments.iter().map(|it| match it {
        Argument::Array(index, start, _) => {
            format!(", kfuse::Address{{kfuse_arrays[{index}] + {start}}}")
        }
        Argument::Null => ", nullptr".to_owned(),
        Argument::Integer(value) => format!(", {value}LL"),
        Argument::Float(value) => format!(", {value:?}"),
    });
    let [grid, block] = [grid, block].map(|[x, y, z]| format!("dim3({x}, {y}, {z})"));
    format!(
        "kfuse::launch({kernel}, {grid}, {block}, {shared_bytes}, {cooperates}{});\n",
        arguments.collect::<String>()
    )
}
