//! `#[checked]`: describes a hand-written kernel to the commands that check, time and explain it.

mod options;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Ident, ItemFn, Result, Type, ext::IdentExt, spanned::Spanned};

use self::options::{Options, Size, Value};
use crate::{
    kernel::instances,
    rust_cuda::{slice_element, ungrouped},
    target::{on_host, outer_type, parameter_name},
};

/// Whose `#[kernel]` follows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Kfuse,
    RustCuda,
}

/// What the parameters add to the two functions of a harness.
#[derive(Default)]
struct Parts {
    /// Statements that push the entry's operands.
    operands: Vec<TokenStream>,
    arrays: Vec<Ident>,
    /// Statements that give the reference its slices and its values.
    bindings: Vec<TokenStream>,
}

pub(crate) fn expand(dialect: Dialect, options: TokenStream, item: TokenStream) -> TokenStream {
    // The kernel stays as it is, so that a mistake here causes no others.
    let harness = harness(dialect, options, item.clone()).unwrap_or_else(Error::into_compile_error);
    quote!(#item #harness)
}

fn harness(dialect: Dialect, options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let (options, function): (Options, ItemFn) = (syn::parse2(options)?, syn::parse2(item)?);
    let (signature, name) = (&function.sig, &function.sig.ident);
    let is_kernel =
        |it: &&syn::Attribute| it.path().segments.last().is_some_and(|it| it.ident == "kernel");
    let Some(attribute) = function.attrs.iter().find(is_kernel) else {
        return Err(Error::new(name.span(), "put `#[checked(…)]` above the `#[kernel]`"));
    };
    let (Some(grid), false) = (&options.grid, options.sizes.is_empty()) else {
        let remedy =
            "`#[checked]` needs `sizes(n = 1024)` and `grid = unsafe { Grid::covering(n, 256) }`";
        return Err(Error::new(name.span(), remedy));
    };
    let Parts { operands, arrays, bindings } = parts(&options, signature)?;
    let (label, type_names): (_, Vec<_>) =
        (name.unraw().to_string(), signature.generics.type_params().map(|it| &it.ident).collect());
    let (root, code, instances) = match dialect {
        Dialect::Kfuse => {
            let listed = attribute.meta.require_list().map(|list| list.tokens.clone());
            let instances = instances(listed.unwrap_or_default(), signature)?;
            (quote!(::kfuse), quote!(#name::__code::<#(#type_names),*>), instances)
        }
        Dialect::RustCuda => {
            let code = quote!(|| __kfuse::__private::LinkedKernel::code(#label));
            (quote!(::cuda_std::__private::kfuse), code, vec![Vec::new()])
        }
    };

    let size_names: Vec<&Ident> = options.sizes.iter().map(|size| &size.name).collect();
    let bind_sizes = quote!(let &[#(#size_names),*] = __sizes else { ::core::unreachable!() };);
    let sizes = options.sizes.iter().map(|Size { name, usual, step }| {
        let (name, step) = (name.to_string(), step.as_ref().map_or(quote!(1), |it| quote!(#it)));
        quote!(__harness::Size { name: #name, usual: #usual, step: #step })
    });
    let reference = options.reference.as_ref().map_or(quote!(None), |body| {
        quote!(Some(|__sizes, __arrays| {
            let [#(#arrays),*] = __arrays else { ::core::unreachable!() };
            // A size hides a parameter of the same name.
            #(#bind_sizes #bindings)*
            #bind_sizes
            #body
        }))
    });
    let against = options.against.as_ref().map(|other| other.unraw().to_string());
    let against = against.map_or(quote!(None), |other| quote!(Some(#other)));
    let tolerance = options.tolerance.as_ref().map_or(quote!(0.0), |it| quote!(#it));
    let description = quote! {
        name: #label,
        sizes: &[#(#sizes),*],
        code: #code,
        setup: |__sizes| {
            #bind_sizes
            let mut __operands = __kfuse::__private::Vec::new();
            #(#operands)*
            (#grid, __operands)
        },
        reference: #reference,
        against: #against,
        tolerance: #tolerance,
    };
    let host = on_host();
    let harnesses = instances.iter().map(|types| {
        let instance: Vec<String> =
            types.iter().map(|it| it.to_token_stream().to_string()).collect();
        let instance = instance.join(",");
        quote! {
            #host
            #[allow(unused, clippy::needless_range_loop, clippy::unnecessary_cast)]
            const _: () = {
                use #root as __kfuse;
                use __kfuse::{__private::harness as __harness, Grid};
                #(type #type_names = #types;)*
                const __DESCRIPTION: __harness::Description =
                    __harness::Description { instance: #instance, #description };
                __kfuse::__private::inventory::submit! {
                    unsafe { __harness::Harness::new(__DESCRIPTION) }
                }
            };
        }
    });
    Ok(quote!(#(#harnesses)*))
}

fn parts(options: &Options, signature: &syn::Signature) -> Result<Parts> {
    let parameters = signature.inputs.iter().map(parameter_name).collect::<Result<Vec<_>>>()?;
    let mut given = options.arguments.iter().map(|argument| &argument.name);
    if let Some(unknown) = given.find(|&name| parameters.iter().all(|it| it.0 != name)) {
        return Err(Error::new(unknown.span(), format!("the kernel has no parameter `{unknown}`")));
    }
    let mut parts = Parts::default();
    for (name, typed) in parameters {
        let (ty, is_size) = (&*typed.ty, options.sizes.iter().any(|size| size.name == *name));
        let value = options.arguments.iter().find(|it| it.name == *name).map(|it| &it.value);
        match (array_type(ty), value) {
            (Some(_), _) if is_size => {
                return Err(Error::new(
                    name.span(),
                    format!("give the size `{name}` another name"),
                ));
            }
            (Some(array), Some(Value::Array { role, shape, range })) => {
                parts.add_array((name, ty), array, (role.as_ref(), shape, range.as_deref()))?;
            }
            (Some(_), _) => {
                let remedy = format!("give its shape, as in `arguments({name} = [n])`");
                return Err(Error::new(name.span(), remedy));
            }
            (None, Some(Value::Other(value))) => parts.add_value(name, ty, quote!(#value)),
            (None, Some(Value::Array { role: None, shape, range: None })) => {
                parts.add_value(name, ty, quote!([#(#shape),*]));
            }
            (None, None) if is_size => {
                parts.add_value(
                    name,
                    ty,
                    quote!(#name.try_into().expect("the size fits its type")),
                );
            }
            (None, _) => {
                let remedy = format!("give its value, as in `arguments({name} = 1)`");
                return Err(Error::new(name.span(), remedy));
            }
        }
    }
    Ok(parts)
}

/// What a parameter points at, and whether the kernel may write there.
fn array_type(ty: &Type) -> Option<(&Type, bool)> {
    match ungrouped(ty) {
        Type::Ptr(pointer) => Some((&pointer.elem, pointer.mutability.is_some())),
        Type::Reference(reference) => match outer_type(&reference.elem) {
            Some((outer, Some(element))) if outer == "Global" => {
                Some((element, reference.mutability.is_some()))
            }
            _ => Some((slice_element(ty).unwrap_or(&reference.elem), false)),
        },
        _ => None,
    }
}

/// The `T` of `[[T; 4]; 4]`.
fn scalar(ty: &Type) -> &Type {
    if let Type::Array(array) = ungrouped(ty) { scalar(&array.elem) } else { ty }
}

impl Parts {
    fn add_array(
        &mut self,
        (name, ty): (&Ident, &Type),
        (item, is_mutable): (&Type, bool),
        (role, shape, range): (Option<&Ident>, &[syn::Expr], Option<&syn::Expr>),
    ) -> Result<()> {
        let start = match role {
            Some(role) if !is_mutable || range.is_some() => {
                let remedy =
                    format!("`{role}` is for an array that is written, and takes no range");
                return Err(Error::new(role.span(), remedy));
            }
            Some(role) if role == "out" => quote!(Output),
            Some(_) => quote!(Zeros),
            None if is_mutable => quote!(InPlace),
            None => quote!(Input),
        };
        let (element, label) = (scalar(item), name.unraw().to_string());
        let within = range.map(|range| quote!(.within::<#element>(#range)));
        let array = quote_spanned! {element.span()=>
            __harness::Array::new::<#element>(#label, &[#(#shape),*], __harness::Start::#start) #within
        };
        let length = slice_element(ty).map(|_| {
            quote! {
                let __length = __count * ::core::mem::size_of::<#element>() / ::core::mem::size_of::<#item>();
                __operands.push(__harness::Operand::Value(__kfuse::Parameter::value(__length)));
            }
        });
        self.operands.push(quote! {
            let __array = #array;
            let __count = __array.elements();
            __operands.push(__harness::Operand::Array(__array));
            #length
        });
        let mutability = is_mutable.then(|| quote!(mut));
        self.bindings.push(quote!(let #name: &#mutability [#element] = #name.elements();));
        self.arrays.push(name.clone());
        Ok(())
    }

    fn add_value(&mut self, name: &Ident, ty: &Type, value: TokenStream) {
        self.operands.push(quote! {
            __operands.push(__harness::Operand::Value(__kfuse::Parameter::value::<#ty>(#value)));
        });
        self.bindings.push(quote!(let #name: #ty = #value;));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_gets_its_remedy() {
        let kernel = "#[kernel] unsafe fn k(x: &Global<f32>, a: f32) {}";
        let rest = "sizes(n = 8), grid = unsafe { Grid::new(1, 1) }";
        let complaint = |options: &str, item: &str| {
            let outcome = harness(Dialect::Kfuse, options.parse().unwrap(), item.parse().unwrap());
            outcome.err().map_or(String::new(), |error| error.to_string())
        };
        assert_eq!(complaint(&format!("{rest}, arguments(x = [n], a = 1.0)"), kernel), "");
        for (options, remedy) in [
            ("sizes(n = 8), grid = Grid::new(1, 1)".into(), "grid = unsafe"),
            ("sizes(n = 8)".into(), "needs `sizes"),
            (format!("{rest}, shape = 1"), "use sizes, arguments"),
            (format!("{rest}, sizes(m = 1)"), "given twice"),
            (format!("{rest}, arguments(a = 1.0)"), "arguments(x = [n])"),
            (format!("{rest}, arguments(x = [n])"), "arguments(a = 1)"),
            (format!("{rest}, arguments(y = [n])"), "no parameter `y`"),
            (format!("{rest}, arguments(x = out [n], a = 1.0)"), "an array that is written"),
        ] {
            let found = complaint(&options, kernel);
            assert!(found.contains(remedy), "{options}: {found}");
        }
        assert!(complaint(rest, "unsafe fn k() {}").contains("above the `#[kernel]`"));
    }
}
