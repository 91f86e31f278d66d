//! Reads Rust, in kfuse's dialect or rust-cuda's: its items here, and its statements in `body`.

mod body;
mod calls;

use syn::spanned::Spanned;

use crate::ir::{Contents, Declared, File, Function, Item, Span, Statement, Type};

pub(crate) fn parse(file: &mut File) -> Result<(), (usize, String)> {
    // The parser would drop a byte-order mark, and count its spans without it.
    let text =
        file.text.replacen('\u{feff}', "   ", usize::from(file.text.starts_with('\u{feff}')));
    let tree = syn::parse_file(&text)
        .map_err(|cause| (cause.span().byte_range().start, format!("is not valid Rust ({cause})")));
    let outcome = tree.map(|tree| items(&tree.items, &mut file.contents));
    proc_macro2::extra::invalidate_current_thread_spans();
    outcome
}

fn span(node: &dyn Spanned) -> Span {
    let range = node.span().byte_range();
    Span { start: range.start, end: range.end }
}

fn path_text(path: &syn::Path) -> String {
    path.segments.iter().map(|it| it.ident.to_string()).collect::<Vec<_>>().join("::")
}

fn items(all: &[syn::Item], contents: &mut Contents) {
    for item in all {
        let name = match item {
            syn::Item::Fn(it) => {
                contents.functions.push(function(&it.attrs, &it.sig, &it.block, span(it)));
                &it.sig.ident
            }
            syn::Item::Const(it) => {
                let (ty, value) =
                    (Type { is_const: true, ..type_of(&it.ty) }, Some(body::expression(&it.expr)));
                contents.globals.push(Declared {
                    name: it.ident.to_string(),
                    ty,
                    value,
                    ..Declared::default()
                });
                &it.ident
            }
            syn::Item::Static(it) => {
                contents.globals.push(Declared {
                    name: it.ident.to_string(),
                    ty: type_of(&it.ty),
                    ..Declared::default()
                });
                &it.ident
            }
            syn::Item::Type(it) => {
                contents.aliases.insert(it.ident.to_string(), type_of(&it.ty));
                &it.ident
            }
            syn::Item::Struct(it) => &it.ident,
            syn::Item::Use(_) => {
                contents.items.push(Item {
                    names: vec!["use".into()],
                    namespace: Vec::new(),
                    span: span(item),
                });
                continue;
            }
            syn::Item::Mod(syn::ItemMod { content: Some((_, inner)), .. }) => {
                items(inner, contents);
                continue;
            }
            syn::Item::Impl(block) => {
                for member in &block.items {
                    if let syn::ImplItem::Fn(it) = member {
                        contents.functions.push(function(
                            &it.attrs,
                            &it.sig,
                            &it.block,
                            span(item),
                        ));
                    }
                }
                continue;
            }
            _ => continue,
        };
        contents.items.push(Item {
            names: vec![name.to_string()],
            namespace: Vec::new(),
            span: span(item),
        });
    }
}

fn function(
    attributes: &[syn::Attribute],
    signature: &syn::Signature,
    block: &syn::Block,
    item: Span,
) -> Function {
    let attribute = attributes
        .iter()
        .find(|it| it.path().segments.last().is_some_and(|last| last.ident == "kernel"));
    let parameters = signature.inputs.iter().filter_map(|input| {
        let syn::FnArg::Typed(typed) = input else { return None };
        let name = if let syn::Pat::Ident(it) = &*typed.pat {
            it.ident.to_string()
        } else {
            String::new()
        };
        let (specifiers, declarator) = (span(&typed.ty), span(typed));
        Some(Declared {
            name,
            ty: type_of(&typed.ty),
            specifiers,
            declarator,
            ..Declared::default()
        })
    });
    let mut statements = body::statements(&block.stmts, false);
    let result = match &signature.output {
        syn::ReturnType::Type(_, ty) => type_of(ty),
        syn::ReturnType::Default => Type::default(),
    };
    if let (syn::ReturnType::Type(..), Some(syn::Stmt::Expr(tail, None))) =
        (&signature.output, block.stmts.last())
        && let value = body::expression(tail)
        && let Some(last) = statements.last_mut()
        && (matches!(last.kind, Statement::Expr(_))
            || crate::cuda::types::scalar(&result.name).is_some())
    {
        last.kind = Statement::Return(Some(value));
    }
    Function {
        name: signature.ident.to_string(),
        namespace: Vec::new(),
        is_kernel: attribute.is_some(),
        is_private: false,
        templates: signature
            .generics
            .type_params()
            .map(|it| (it.ident.to_string(), span(it)))
            .collect(),
        parameters: parameters.collect(),
        result,
        body: statements,
        body_span: span(block),
        item,
        attribute: attribute.map(|it| span(it)).unwrap_or_default(),
        error: None,
    }
}

/// A slice, a raw pointer and a `&Global` are all pointers to their elements.
fn type_of(ty: &syn::Type) -> Type {
    let pointer = |element: &syn::Type, is_const| {
        let inner = type_of(element);
        Type { pointers: inner.pointers + 1, is_const, ..inner }
    };
    match ty {
        syn::Type::Ptr(it) => pointer(&it.elem, it.mutability.is_none()),
        syn::Type::Reference(it) => match &*it.elem {
            syn::Type::Slice(slice) => {
                Type { is_slice: true, ..pointer(&slice.elem, it.mutability.is_none()) }
            }
            syn::Type::Path(path)
                if let Some(last) =
                    path.path.segments.last().filter(|last| last.ident == "Global")
                    && let syn::PathArguments::AngleBracketed(list) = &last.arguments
                    && let Some(syn::GenericArgument::Type(element)) = list.args.first() =>
            {
                pointer(element, it.mutability.is_none())
            }
            other => {
                Type { is_reference: true, is_const: it.mutability.is_none(), ..type_of(other) }
            }
        },
        syn::Type::Array(it) => Type { is_array: true, ..type_of(&it.elem) },
        syn::Type::Path(it) => Type {
            name: it.path.segments.last().map(|it| it.ident.to_string()).unwrap_or_default(),
            ..Type::default()
        },
        syn::Type::Infer(_) => Type::default(),
        _ => Type { name: "()".into(), ..Type::default() },
    }
}
