//! Finds the kernels in some Rust source, and the order in which each function launches them.

use std::{collections::BTreeMap, fs, path::Path};

use kfuse_runtime::{Result, error, require};
use quote::ToTokens;
use syn::{Expr, visit::Visit};

use super::{chain::Launch, pointwise::Kernel};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Sources {
    pub kernels: BTreeMap<String, Kernel>,
    /// The launches of each function and closure.
    pub sequences: Vec<Vec<Launch>>,
    current: Vec<Launch>,
}

pub(super) fn read(path: &Path) -> Result<Sources> {
    let mut sources = Sources::default();
    let is_own = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || name != "target" && !name.starts_with('.')
    };
    for entry in walkdir::WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_own) {
        let entry = entry.map_err(|cause| error!(Input, "cannot read the source: {cause}"))?;
        if !entry.path().is_file()
            || entry.depth() > 0 && entry.path().extension().is_none_or(|ending| ending != "rs")
        {
            continue;
        }
        let name = entry.path().display();
        require!(
            entry.metadata().map_or(0, |file| file.len()) <= MAX_FILE_BYTES,
            "{name} is over 16 MiB: name the kernel crate alone"
        );
        let text = fs::read_to_string(entry.path())
            .map_err(|cause| error!(Input, "cannot read {name} as UTF-8 text: {cause}"))?;
        if text.contains("kernel") || text.contains("launch") {
            sources.visit_file(
                &syn::parse_file(&text)
                    .map_err(|cause| error!(Input, "{name} is not valid Rust: {cause}"))?,
            );
        }
    }
    Ok(sources)
}

impl Sources {
    fn in_own_sequence(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = std::mem::take(&mut self.current);
        visit(self);
        self.sequences.push(std::mem::replace(&mut self.current, outer));
    }
}

impl Visit<'_> for Sources {
    fn visit_item_fn(&mut self, function: &syn::ItemFn) {
        if function.attrs.iter().any(|attribute| {
            attribute.path().segments.last().is_some_and(|last| last.ident == "kernel")
        }) {
            let kernels = self.kernels.entry(function.sig.ident.to_string());
            kernels
                .and_modify(|kernel| {
                    kernel.body =
                        Err("two kernels have that name, so name one crate or file".into())
                })
                .or_insert_with(|| Kernel::new(function));
        }
        self.in_own_sequence(|sources| syn::visit::visit_item_fn(sources, function));
    }

    fn visit_impl_item_fn(&mut self, function: &syn::ImplItemFn) {
        self.in_own_sequence(|sources| syn::visit::visit_impl_item_fn(sources, function));
    }

    fn visit_expr_closure(&mut self, closure: &syn::ExprClosure) {
        self.in_own_sequence(|sources| syn::visit::visit_expr_closure(sources, closure));
    }

    fn visit_expr_call(&mut self, call: &syn::ExprCall) {
        syn::visit::visit_expr_call(self, call);
        let Expr::Path(path) = &*call.func else { return };
        if let [.., kernel, last] = path.path.segments.iter().collect::<Vec<_>>()[..]
            && last.ident == "launch"
        {
            // The device and the grid come first.
            self.current.push(Launch {
                kernel: kernel.ident.to_string(),
                arguments: call.args.iter().skip(2).map(data_name).collect(),
            });
        }
    }
}

/// A name for the data in an argument: `x` for `&mut x`, `x.view()` or `operands.input("x")?`.
fn data_name(argument: &Expr) -> String {
    match argument {
        Expr::Reference(inner) => data_name(&inner.expr),
        Expr::Try(inner) => data_name(&inner.expr),
        Expr::Paren(inner) => data_name(&inner.expr),
        Expr::MethodCall(call) if call.method == "view" || call.method == "view_mut" => {
            data_name(&call.receiver)
        }
        Expr::MethodCall(call)
            if let [Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(name), .. })] =
                call.args.iter().collect::<Vec<_>>()[..] =>
        {
            name.value()
        }
        other => other.to_token_stream().to_string(),
    }
}
