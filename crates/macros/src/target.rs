//! What both attributes need to emit code for two targets.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
};

pub(crate) use kfuse_emit::tokens::{on_gpu, on_host};
use proc_macro2::TokenStream;

/// The feature of a kernel crate that leaves the emulator's copies of its pipelines out.
const NO_EMULATOR: &str = "no-emulator";

/// The start of an item's entry names. It changes with the source, so stale PTX is never matched,
/// and items of one name in two modules do not collide.
pub(crate) fn entry_stem(name: &syn::Ident, source: &[&TokenStream]) -> String {
    let mut hasher = DefaultHasher::new();
    source.iter().for_each(|tokens| tokens.to_string().hash(&mut hasher));
    format!("{}_{:08x}", identifier(&name.to_string()), hasher.finish() as u32)
}

/// What follows the stem in an entry's name: a hash of the crate's features, if it has any on. If
/// the GPU's build and the host's ever differ in them, the launch fails, and computes nothing else.
pub(crate) fn features_suffix() -> String {
    let is_shared = |feature: &String| !["default", "std", NO_EMULATOR].contains(&&**feature);
    let features: BTreeSet<String> = cfg_values("feature").filter(is_shared).collect();
    let mut hasher = DefaultHasher::new();
    features.hash(&mut hasher);
    if features.is_empty() { String::new() } else { format!("_with{:08x}", hasher.finish() as u32) }
}

pub(crate) fn is_emulated() -> bool {
    cfg_values("feature").all(|feature| feature != NO_EMULATOR)
}

/// Whether this build is for a GPU, and `KFUSE_OPS` names only other pipelines than `name`.
pub(crate) fn is_left_out(name: &str) -> bool {
    !name.starts_with("kfuse_own_")
        && cfg_values("kfuse_ops").any(|ops| ops.split(',').all(|op| op != name))
}

/// The values of the flags `--cfg KEY="VALUE"`. A macro runs in the compiler's own process.
fn cfg_values(key: &str) -> impl Iterator<Item = String> {
    std::env::args_os().filter_map(move |argument| {
        let setting = argument.to_str()?.trim_start_matches("--cfg=").strip_prefix(key)?;
        Some(setting.strip_prefix("=\"")?.strip_suffix('"')?.to_owned())
    })
}

/// `text` with only the characters that PTX allows in a name.
pub(crate) fn identifier(text: &str) -> String {
    let text = text.trim_start_matches("r#");
    text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

/// The plain name that a parameter binds.
pub(crate) fn parameter_name(argument: &syn::FnArg) -> syn::Result<(&syn::Ident, &syn::PatType)> {
    if let syn::FnArg::Typed(typed) = argument
        && let syn::Pat::Ident(pattern) = &*typed.pat
    {
        return Ok((&pattern.ident, typed));
    }
    Err(syn::Error::new_spanned(argument, "write each parameter as `name: Type`"))
}

/// The last segment of a type's path, and its one type argument if it has one.
pub(crate) fn outer_type(ty: &syn::Type) -> Option<(&syn::Ident, Option<&syn::Type>)> {
    let path = match ty {
        syn::Type::Group(group) => return outer_type(&group.elem),
        syn::Type::Path(path) => path,
        _ => return None,
    };
    let last = path.path.segments.last()?;
    match &last.arguments {
        syn::PathArguments::None => Some((&last.ident, None)),
        syn::PathArguments::AngleBracketed(list) if list.args.len() == 1 => match &list.args[0] {
            syn::GenericArgument::Type(inner) => Some((&last.ident, Some(inner))),
            _ => None,
        },
        _ => None,
    }
}
