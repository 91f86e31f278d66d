//! Writes host code for a chain that the user names, and that the project does not launch as such.

use std::collections::HashMap;

use crate::{
    cuda::{self, Directives},
    ir::{File, Language},
    poly::{Poly, Symbol},
    project::{Found, Project},
    walk::{Action, Value, Walker},
};

/// A host in which each kernel's first input is the first output of the one before. Numbers of one
/// name are one number, and every other array is apart from all the rest.
pub(crate) fn host(project: &Project, names: &[String]) -> Result<File, String> {
    let kernels: Vec<Found> =
        names.iter().map(|name| find(project, name)).collect::<Result<_, _>>()?;
    let (home, is_rust) = (kernels[0].file, kernels[0].file.language == Language::Rust);
    if kernels.iter().any(|it| it.file.language != home.language) {
        return Err(
            "some of those kernels are CUDA C and some are Rust: name kernels of one language"
                .into(),
        );
    }
    let (mut numbers, mut arrays, mut launches) = (Vec::new(), Vec::<String>::new(), String::new());
    let (mut result, mut passed_on) = (None::<String>, Vec::new());
    for Found { file, function } in kernels.iter().copied() {
        let [input, output] = first_accesses(project, Found { file, function });
        let is_kfuses =
            function.parameters.iter().any(|it| file.at(it.specifiers).contains("Global"));
        let (mut arguments, previous) = (Vec::new(), result.take());
        for (index, parameter) in function.parameters.iter().enumerate() {
            let is_generic = function.templates.iter().any(|it| it.0 == parameter.ty.name);
            let (name, ty) = (
                &parameter.name,
                if is_generic && !is_rust { "float" } else { &parameter.ty.name },
            );
            if parameter.ty.pointers == 0 {
                let is_size = cuda::types::scalar(ty).is_some() && !cuda::types::is_float(ty);
                let is_known = |name: &str| numbers.iter().any(|(it, _)| it == name);
                let name = if is_size || !is_known(name) {
                    name.clone()
                } else {
                    format!("{name}_{}", numbers.len())
                };
                if !is_known(&name) {
                    numbers.push((name.clone(), ty.to_owned()));
                }
                arguments.push(name);
                continue;
            }
            let name = previous
                .clone()
                .filter(|_| input == Some(index))
                .inspect(|it| passed_on.push(it.clone()))
                .unwrap_or_else(|| {
                    let name = if arrays.contains(name) {
                        format!("{name}_{}", arrays.len())
                    } else {
                        name.clone()
                    };
                    launches += &if is_rust {
                        format!("let {name} = zeros();\n")
                    } else {
                        format!("{ty}* {name}; cudaMalloc(&{name}, 1);\n")
                    };
                    arrays.push(name.clone());
                    name
                });
            result = result.or((output == Some(index)).then(|| name.clone()));
            arguments.push(if parameter.ty.is_slice {
                format!("{name}, {name}.len()")
            } else {
                name
            });
        }
        let (name, arguments) = (&function.name, arguments.join(", "));
        launches += &match (is_rust, is_kfuses) {
            (true, true) => format!("{name}::launch(kfuse_device, kfuse_grid, {arguments});\n"),
            (true, false) => {
                format!("launch!(module.{name}<<<kfuse_grid, kfuse_block, 0, 0>>>({arguments}));\n")
            }
            (false, _) => format!("{name}<<<kfuse_grid, kfuse_block>>>({arguments});\n"),
        };
    }
    arrays.retain(|it| !passed_on.contains(it) || result.as_ref() == Some(it));
    let declare = |(name, ty): &(String, String)| {
        if is_rust { format!(", {name}: {ty}") } else { format!(", {ty} {name}") }
    };
    let (numbers, kept) = (numbers.iter().map(declare).collect::<String>(), arrays.join(", "));
    let head = if is_rust {
        "fn kfuse_chain(kfuse_device: Device, kfuse_grid: Grid, kfuse_block: Grid"
    } else {
        "void kfuse_chain(dim3 kfuse_grid, dim3 kfuse_block"
    };
    let mut file = File::new(
        "--chain".into(),
        home.language,
        format!("{head}{numbers}) {{\n{launches}keep({kept});\n}}\n"),
    );
    file.parse(&[&Directives::default()]).map_err(
        |_| "the parameters of those kernels are not understood: name a project that launches them",
    )?;
    for index in
        kernels.iter().flat_map(|it| &it.file.visible).copied().chain([project.files.len()])
    {
        file.visible.extend((!file.visible.contains(&index)).then_some(index));
    }
    Ok(file)
}

fn find<'a>(project: &'a Project, name: &str) -> Result<Found<'a>, String> {
    let kernels = || project.functions().filter(|it| it.function.is_kernel);
    match kernels().filter(|it| it.function.name == name).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [first, second, ..] => {
            let [first, second] = [first, second].map(|it| it.file.place(it.function.item.start));
            Err(format!("`{name}` is at {first} and at {second}: name one file"))
        }
        [] => {
            let known: Vec<&str> = kernels().map(|it| &*it.function.name).take(50).collect();
            Err(format!("there is no kernel `{name}`: --chain takes some of {}", known.join(", ")))
        }
    }
}

/// The first parameter that a kernel reads, and the first that it writes.
fn first_accesses(project: &Project, kernel: Found) -> [Option<usize>; 2] {
    let free = |name: &str| Poly::from(Symbol::Free(name.to_owned()));
    let numbers: Vec<_> =
        kernel.function.parameters.iter().map(|it| Some(Value::Number(free(&it.name)))).collect();
    let launch = [["a:", "b:", "c:"].map(free), ["d:", "e:", "f:"].map(free)];
    let log = Walker::kernel(project, kernel, (launch, HashMap::new()), &numbers);
    [false, true].map(|wants_written| {
        let parameters = log.events.iter().filter_map(|event| match &event.action {
            Action::Access(it)
                if wants_written && it.is_written
                    || !wants_written && it.is_read && !it.is_atomic =>
            {
                it.pointer.root.strip_prefix("argument:")?.parse().ok()
            }
            _ => None,
        });
        parameters.min()
    })
}
