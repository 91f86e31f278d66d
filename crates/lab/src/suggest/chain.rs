//! Joins launches that pass data along into one pipeline.

use std::collections::{BTreeMap, HashMap};

use quote::{ToTokens, format_ident, quote};
use syn::{Expr, Ident, visit_mut::VisitMut};

use super::pointwise::{Body, Kernel};

type Kernels = BTreeMap<String, Kernel>;

/// A kernel, and a name for the data in each of its arguments.
#[derive(Clone)]
pub(super) struct Launch {
    pub kernel: String,
    pub arguments: Vec<String>,
}

/// The runs of `sequence` in which each launch takes something that an earlier one wrote.
pub(super) fn linked(sequence: &[Launch], kernels: &Kernels) -> Vec<Vec<Launch>> {
    let (mut chains, mut written) = (Vec::<Vec<Launch>>::new(), Vec::<&String>::new());
    for launch in sequence {
        let parameters = kernels.get(&launch.kernel).map(|kernel| &kernel.parameters);
        let Some(parameters) =
            parameters.filter(|parameters| parameters.len() == launch.arguments.len())
        else {
            written.clear();
            continue;
        };
        match chains.last_mut() {
            Some(chain) if launch.arguments.iter().any(|argument| written.contains(&argument)) => {
                chain.push(launch.clone())
            }
            _ => {
                written.clear();
                chains.push(vec![launch.clone()]);
            }
        }
        written.extend(
            parameters
                .iter()
                .zip(&launch.arguments)
                .filter(|(it, _)| it.is_written)
                .map(|(_, argument)| argument),
        );
    }
    chains.retain(|chain| chain.len() > 1);
    chains
}

/// Launches in which each kernel's first array is what the one before it wrote.
pub(super) fn by_name(names: &[String], kernels: &Kernels) -> Vec<Launch> {
    let mut previous: Option<String> = None;
    let launches = names.iter().zip(1..).map(|(name, number)| {
        let (mut passed, mut arguments) = (previous.take(), Vec::new());
        for parameter in &kernels[name].parameters {
            let is_only_written = parameter.is_written
                && kernels[name]
                    .body
                    .as_ref()
                    .is_ok_and(|body| !body.reads.contains(&parameter.name));
            // These are no identifiers, so the pipeline names the data after the kernels' parameters.
            let argument = passed
                .take_if(|_| parameter.is_array && !is_only_written)
                .unwrap_or(format!("{number} {}", parameter.name));
            previous = parameter.is_written.then(|| argument.clone()).or(previous.take());
            arguments.push(argument);
        }
        Launch { kernel: name.clone(), arguments }
    });
    launches.collect()
}

pub(super) fn advice(chain: &[Launch], kernels: &Kernels) -> String {
    let title = chain.iter().map(|launch| &*launch.kernel).collect::<Vec<_>>().join(" → ");
    // The kernels' own locals keep their names, so no stage or operand may take one.
    let bodies = chain.iter().filter_map(|launch| kernels[&launch.kernel].body.as_ref().ok());
    let locals = bodies.flat_map(|body| &body.locals).filter_map(|local| {
        if let syn::Stmt::Local(local) = local { Some(&local.pat) } else { None }
    });
    let mut draft = Draft { taken: quote!(#(#locals)*).to_string(), ..Draft::default() };
    for launch in chain {
        let kernel = &kernels[&launch.kernel];
        if let Err(why) = kernel
            .body
            .as_ref()
            .map_err(String::clone)
            .and_then(|body| draft.add(launch, kernel, body))
        {
            return format!("{title} cannot fuse, because of `{}`: {why}.", launch.kernel);
        }
    }
    let (before, after, launches) = (draft.passes, draft.tensors + 1, chain.len());
    format!(
        "{title} can fuse: {launches} launches become 1, and {before} array passes become {after}. Expect about {launches}× on \
         small tensors, and {:.2}× on large ones. This returns the last result alone:\n\n{}",
        before as f64 / after as f64,
        draft.finish(&title.replace(" → ", "_")).trim_end()
    )
}

#[derive(Default)]
struct Draft {
    parameters: Vec<syn::FnArg>,
    /// Each stage's name, the type that it names, and its expression.
    stages: Vec<(Ident, Option<Ident>, Expr)>,
    /// The pipeline's name for each piece of data, and whether it is read by column.
    names: HashMap<String, (Ident, bool)>,
    /// Source text in which every word is a name that is in use.
    taken: String,
    is_generic: bool,
    /// Full-size inputs, and the arrays that the separate kernels read or write.
    tensors: usize,
    passes: usize,
}

impl Draft {
    fn fresh_name(&mut self, data: &str, fallback: &str) -> Ident {
        let base = syn::parse_str::<Ident>(data)
            .or_else(|_| syn::parse_str(fallback))
            .unwrap_or(format_ident!("value"));
        let is_free = |name: &Ident| {
            self.taken.split(|c: char| !c.is_alphanumeric() && c != '_').all(|word| name != word)
        };
        let numbered = (2u32..).map(|number| format_ident!("{base}_{number}"));
        let name = [base.clone()].into_iter().chain(numbered).find(is_free).unwrap_or(base);
        self.taken += &format!(" {name}");
        name
    }

    fn add(&mut self, launch: &Launch, kernel: &Kernel, body: &Body) -> Result<(), String> {
        let bound = || kernel.parameters.iter().zip(&launch.arguments);
        // f32 is the pipeline's own type in the precision f32; any other must be named.
        let named = |element: &Option<String>| {
            element
                .as_deref()
                .filter(|&it| it != "f32")
                .and_then(|it| syn::parse_str::<Ident>(it).ok())
        };
        let mut renames = HashMap::new();
        for (parameter, data) in
            bound().filter(|(parameter, _)| body.reads.contains(&parameter.name))
        {
            let is_by_column = body.per_column.contains(&parameter.name);
            let is_full = parameter.is_array && !is_by_column;
            if !self.names.contains_key(data) {
                let (name, element) =
                    (self.fresh_name(data, &parameter.name), named(&parameter.element));
                let inner = element.iter();
                self.parameters.push(match (parameter.is_array, is_by_column) {
                    (true, true) => syn::parse_quote!(#name: PerColumn #(<#inner>)*),
                    (true, false) => syn::parse_quote!(#name: Tensor #(<#inner>)*),
                    _ => element.map_or(
                        syn::parse_quote!(#name: f32),
                        |element| syn::parse_quote!(#name: #element),
                    ),
                });
                self.names.insert(data.clone(), (name, is_by_column));
                self.tensors += usize::from(is_full);
            }
            if self.names[data].1 != is_by_column {
                return Err(format!("`{}` is used both by element and by column", parameter.name));
            }
            self.passes += usize::from(is_full);
            renames.insert(parameter.name.clone(), self.names[data].0.clone());
        }
        let written = body
            .result
            .as_ref()
            .and_then(|(array, value)| Some((bound().find(|(it, _)| it.name == *array)?, value)));
        let ((parameter, data), value) =
            written.ok_or("it writes to something that is no parameter")?;
        let locals = &body.locals;
        let mut expression: Expr = if locals.is_empty() {
            value.clone()
        } else {
            syn::parse_quote!({ #(#locals)* #value })
        };
        Rename(&renames).visit_expr_mut(&mut expression);
        let name = self.fresh_name(data, &format!("after_{}", launch.kernel));
        self.names.insert(data.clone(), (name.clone(), false));
        self.stages.push((name, named(&parameter.element), expression));
        self.is_generic |= parameter.element.is_none();
        self.passes += 1;
        Ok(())
    }

    fn finish(mut self, name: &str) -> String {
        let Some((_, element, result)) = self.stages.pop() else { return String::new() };
        let (name, parameters, element) =
            (format_ident!("{}", name.replace("r#", "")), &self.parameters, element.iter());
        let stages = self.stages.iter().map(|(name, element, value)| {
            let element = element.iter();
            quote!(let #name #(: #element)* = #value;)
        });
        let options = (!self.is_generic).then(|| quote!((precisions(f32))));
        let function: syn::ItemFn = syn::parse_quote! {
            #[pipeline #options]
            pub fn #name(#(#parameters),*) -> Tensor #(<#element>)* { #(#stages)* #result }
        };
        prettyplease::unparse(&syn::File {
            shebang: None,
            attrs: Vec::new(),
            items: vec![function.into()],
        })
    }
}

struct Rename<'a>(&'a HashMap<String, Ident>);

impl VisitMut for Rename<'_> {
    fn visit_expr_path_mut(&mut self, path: &mut syn::ExprPath) {
        if let Some(name) = self.0.get(&path.to_token_stream().to_string()) {
            path.path = name.clone().into();
        }
    }
}
