//! The entries in which several kernels share a launch.

use kfuse_plan::{JoinKind, Kernel, KernelVariant};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use crate::{
    Module,
    body::Role,
    entries::{Emitted, Instance, arguments_type, arguments_with, function, suffixed},
};

/// Emits join number `index`, and gives the list of its entries for each precision.
pub(crate) fn entries(
    module: &Module,
    index: usize,
    stem: &str,
    emitted: &mut Emitted,
) -> Vec<TokenStream> {
    let (program, join) = (&module.program, &module.program.joins[index]);
    let members: Vec<&Kernel> = join.running().map(|it| &program.kernels[it]).collect();
    let (prologue, mut variants) = (format_ident!("prologue_{index}"), Vec::new());
    if join.kind == JoinKind::Prologue {
        let form = (KernelVariant::InRegisters, Role::Prologue);
        emitted.function(&prologue, function(module, members[0], form, &prologue), None);
    }
    let name_of = |kernel: usize| match join.kind {
        JoinKind::Passes(_) => format_ident!("pass_{index}_{kernel}"),
        _ => format_ident!("kernel_{kernel}"),
    };
    for kernel in join.running().filter(|_| matches!(join.kind, JoinKind::Passes(_))) {
        let (form, name) = ((KernelVariant::General, Role::Pass), name_of(kernel));
        emitted.function(&name, function(module, &program.kernels[kernel], form, &name), None);
    }
    let mut known: Vec<(Vec<Instance>, TokenStream)> = Vec::new();
    let lists = module.precisions.iter().map(|&precision| {
        let instances: Vec<_> = members.iter().map(|it| Instance::new(module, it, precision)).collect();
        if let Some((_, list)) = known.iter().find(|(other, _)| *other == instances) {
            return list.clone();
        }
        let generics: Vec<_> = instances.iter().map(|it| it.generics()).collect();
        let entries = join.variants(program, precision).iter().map(|&variant| {
            let name = suffixed(index, variant);
            let mut types: Vec<_> = members.iter().map(|it| arguments_type(module, it, variant)).collect();
            let call = if join.kind == JoinKind::Prologue {
                let product = format_ident!("after_prologue_{name}");
                if !variants.contains(&variant) {
                    emitted.function(&product, function(module, members[1], (variant, Role::AfterPrologue), &product), None);
                    variants.push(variant);
                }
                types[0] = arguments_with(members[0], "Rows");
                let [product, prologue] = [&product, &prologue].map(|it| emitted.shared.first(it));
                let (first, second) = (&generics[0], &generics[1]);
                quote!(#product::#second(&(arguments.1).0, #[inline(always)] |window| #prologue::#first(&arguments.0, window)))
            } else {
                let mut rest = quote!(arguments);
                let calls = join.running().zip(&generics).map(|(kernel, generics)| {
                    let function = emitted.shared.first(&name_of(kernel));
                    let call = quote!(#function::#generics(&#rest.0));
                    rest = quote!((#rest.1));
                    call
                });
                if join.kind == JoinKind::SideBySide {
                    // Each row of the grid runs one kernel. Its blocks past that kernel's last find no work.
                    let members = 0..members.len() as u32;
                    quote!(match backend::member() { #(#members => #calls,)* _ => {} })
                } else {
                    let calls: Vec<_> = calls.collect();
                    let (first, later) = (&calls[0], &calls[1..]);
                    quote!({ #first; #(unsafe { backend::end_pass() } #later;)* })
                }
            };
            let joined = types.iter().rfold(quote!(()), |rest, own| quote!(::kfuse::__private::skeleton::Joined<#own, #rest>));
            emitted.entry(joined, call, &format_ident!("{stem}_join{name}_{precision}"), false)
        });
        let list = quote!(&[#(&#entries),*]);
        known.push((instances, list.clone()));
        list
    });
    lists.collect()
}
