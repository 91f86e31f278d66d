//! Each kernel as a generic function, and its entry for each precision and back end.

use kfuse_plan::{DType, Kernel, KernelVariant, Operator, Precision, Storage, Traversal};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Ident;

use crate::{
    Module, anchored,
    body::{Role, body},
    joins,
    sharing::{Shared, outline},
    tokens::{self, element_type, on_gpu, on_host, optional},
};

/// What tells a kernel's instances apart. Precisions that agree on it share an entry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Instance {
    io: DType,
    intermediate: DType,
    vector_width: usize,
    /// The chunks in flight; for a product, its factors' elements in a vector.
    unroll: usize,
}

#[derive(Default)]
pub(crate) struct Emitted {
    gpu_functions: TokenStream,
    cpu_functions: TokenStream,
    entries: TokenStream,
    is_emulated: bool,
    pub shared: Shared,
}

/// The kernels, their GPU entries, and `CODE`: each precision's kernels in the planner's order,
/// and then its joins, with an entry for each variant.
pub(super) fn kernels(module: &Module, suffix: &str) -> TokenStream {
    let (host, precisions) = (on_host(), &module.precisions);
    let stem = module.stem.clone() + suffix;
    let mut emitted = Emitted { is_emulated: module.is_emulated, ..Emitted::default() };
    let mut tables = vec![Vec::new(); precisions.len()];
    for (index, kernel) in module.program.kernels.iter().enumerate() {
        if kernel.is_last_pass(&module.program.graph) {
            tables.iter_mut().for_each(|table| table.push(quote!(&[])));
            continue;
        }
        // Only a GPU joins a reduction to the kernel before it.
        let has_cpu =
            !module.program.joins.iter().any(|it| it.kind.grouping_kernel() == Some(index));
        let (mut variants, mut instances) = (Vec::new(), Vec::<(Instance, TokenStream)>::new());
        for (&precision, table) in precisions.iter().zip(&mut tables) {
            let instance = Instance::new(module, kernel, precision);
            let own_variants = kernel.variants(&module.program.graph, precision);
            if let Some((_, entries)) = instances.iter().find(|(other, _)| *other == instance) {
                table.push(entries.clone());
                continue;
            }
            let mut entries = Vec::new();
            for (number, &variant) in own_variants.iter().enumerate() {
                let has_cpu = has_cpu && (number == 0 || variant == KernelVariant::Listed);
                let name = suffixed(index, variant);
                let function = format_ident!("kernel_{name}");
                if !variants.contains(&variant) {
                    let of = |role| self::function(module, kernel, (variant, role), &function);
                    emitted.function(&function, of(Role::Gpu), has_cpu.then(|| of(Role::Cpu)));
                    variants.push(variant);
                }
                let (function, generics) = (emitted.shared.first(&function), instance.generics());
                entries.push(emitted.entry(
                    arguments_type(module, kernel, variant),
                    quote!(#function::#generics(arguments)),
                    &format_ident!("{stem}_{name}_{precision}"),
                    has_cpu,
                ));
            }
            table.push(quote!(&[#(&#entries),*]));
            instances.push((instance, quote!(&[#(&#entries),*])));
        }
    }
    for index in 0..module.program.joins.len() {
        let entries = joins::entries(module, index, &stem, &mut emitted);
        tables.iter_mut().zip(entries).for_each(|(table, entries)| table.push(entries));
    }
    let rows = precisions.iter().zip(tables).map(|(&precision, table)| {
        let precision = tokens::variant(precision);
        quote!((#precision, &[#(#table),*]))
    });
    let lints = quote!(#[allow(unused, non_snake_case, clippy::all, clippy::nursery, clippy::pedantic, clippy::restriction)]);
    let Emitted { gpu_functions, cpu_functions, entries, .. } = emitted;
    let [gpu_functions, cpu_functions] =
        [gpu_functions, cpu_functions].map(|it| anchored(it, module.anchor));
    let only_on_gpu = (!module.is_emulated).then(on_gpu);
    quote! {
        #only_on_gpu
        #lints
        mod gpu {
            use ::kfuse::__private::skeleton::{self, gpu as backend};
            #gpu_functions
        }
        #host
        #lints
        mod cpu {
            use ::kfuse::__private::skeleton::{self, cpu as backend};
            #cpu_functions
        }
        #entries
        #host
        static CODE: &[(::kfuse::Precision, &[&[&::kfuse::__private::Code]])] = &[#(#rows),*];
    }
}

/// The part of a name that tells one variant of kernel number `index` from all others.
pub(crate) fn suffixed(index: usize, variant: KernelVariant) -> String {
    format!("{index}{variant:?}").to_lowercase().replace("general", "")
}

/// A kernel's body as a generic function.
pub(crate) fn function(
    module: &Module,
    kernel: &Kernel,
    (variant, role): (KernelVariant, Role),
    name: &Ident,
) -> TokenStream {
    let (arguments, second) = match role {
        Role::Prologue => (arguments_with(kernel, "Rows"), quote!(window: backend::FactorWindow)),
        Role::AfterPrologue => (
            arguments_type(module, kernel, variant),
            quote!(prologue: impl Fn(backend::FactorWindow)),
        ),
        Role::Gpu | Role::Cpu | Role::Pass => (arguments_type(module, kernel, variant), quote!()),
    };
    let (body, generics) = (
        body(module, kernel, variant, role),
        quote!(Io: ::kfuse::Float, Intermediate: ::kfuse::Float, const L: usize, const U: usize),
    );
    // Only this pipeline's module can name these. With a block of its own in each `unsafe` one,
    // no statement has the span of that word.
    quote! {
        #[inline(always)]
        fn #name<#generics>(arguments: &#arguments, #second) {
            unsafe { { #body } }
        }
    }
}

impl Emitted {
    /// Adds the function `name`, unless an earlier one serves for it.
    pub fn function(&mut self, name: &Ident, gpu: TokenStream, cpu: Option<TokenStream>) {
        if self.shared.is_first(name, outline(&quote!(#gpu #cpu))) {
            self.gpu_functions.extend(gpu);
            self.cpu_functions.extend(cpu);
        }
    }

    /// An entry that makes `call`, given a reference to its `arguments`: `entry`, or an earlier one.
    pub fn entry(
        &mut self,
        arguments: TokenStream,
        call: TokenStream,
        entry: &Ident,
        has_cpu: bool,
    ) -> Ident {
        if !self.shared.is_first(entry, format!("{arguments} {call} {has_cpu}")) {
            return self.shared.first(entry);
        }
        let (gpu, host, label) = (on_gpu(), on_host(), entry.to_string());
        let on_host = quote! {
            #host
            #[inline(never)]
            pub(super) fn #entry(arguments: *const u8) {
                unsafe { { let arguments: &#arguments = &*arguments.cast(); #call } }
            }
        };
        self.cpu_functions.extend(has_cpu.then(|| on_host.clone()));
        self.gpu_functions.extend(quote! {
            #on_host
            #gpu
            #[unsafe(no_mangle)]
            extern "ptx-kernel" fn #entry(arguments: #arguments) {
                let arguments = &arguments;
                #call
            }
        });
        let on_cpu = optional(has_cpu.then(|| quote!(cpu::#entry)));
        let emulated = optional(self.is_emulated.then(|| quote!(gpu::#entry)));
        self.entries.extend(quote! {
            #host
            #[allow(non_upper_case_globals)]
            static #entry: ::kfuse::__private::Code = ::kfuse::__private::Code {
                entry: #label,
                origin: ::kfuse::__private::Origin::Pipeline,
                emulated: #emulated,
                cpu: #on_cpu,
            };
        });
        entry.clone()
    }
}

pub(crate) fn arguments_type(
    module: &Module,
    kernel: &Kernel,
    variant: KernelVariant,
) -> TokenStream {
    let product = kernel.products(&module.program.graph).next().map(|(_, it)| it);
    match kernel.traversal.name().split_at(1) {
        _ if variant == KernelVariant::Listed => arguments_with(kernel, "List"),
        _ if variant == KernelVariant::Grouped => arguments_with(kernel, "GroupedRows"),
        _ if variant == KernelVariant::Transposing => arguments_with(kernel, "Transposing"),
        _ if product.is_some_and(|it| it.operator == Operator::BatchedMatmul) => {
            arguments_with(kernel, "Batched")
        }
        _ if kernel.is_placed(&module.program.graph) => arguments_with(kernel, "Placed"),
        _ if product.is_some_and(|it| it.backward.is_some()) => {
            arguments_with(kernel, "AttentionGradient")
        }
        (initial, rest) => arguments_with(kernel, &(initial.to_uppercase() + rest)),
    }
}

/// The parameters of `kernel`, with the schedule of this `kind`.
pub(crate) fn arguments_with(kernel: &Kernel, kind: &str) -> TokenStream {
    let (operands, tables) = (kernel.operands().count(), kernel.tables.len());
    let (skeleton, schedule) =
        (quote!(::kfuse::__private::skeleton), format_ident!("{kind}Schedule"));
    quote!(#skeleton::Arguments<#skeleton::#schedule, #operands, #tables>)
}

impl Instance {
    pub fn new(module: &Module, kernel: &Kernel, precision: Precision) -> Self {
        let graph = &module.program.graph;
        let dtype = |storage: Storage| {
            let stages = kernel.stages.iter().map(|&stage| &graph.stages[stage]);
            let others =
                stages.flat_map(|stage| stage.results.iter().copied().chain(stage.random_reads()));
            let is_used =
                kernel.operands().chain(others).any(|id| graph.values[id].storage == storage);
            if is_used { storage.dtype(precision) } else { DType::F32 }
        };
        let (vector_width, unroll) = match (kernel.traversal, kernel.product(graph, precision)) {
            (Traversal::Tiles | Traversal::Sort(_), _) => (0, 0),
            (Traversal::Rows, _) => (kernel.vector_width(graph, precision), 0),
            (_, Some((_, size))) => (kernel.vector_width(graph, precision), 16 / size),
            _ => (kernel.vector_width(graph, precision), kernel.unroll(graph, precision)),
        };
        Self {
            io: dtype(Storage::Io),
            intermediate: dtype(Storage::Intermediate),
            vector_width,
            unroll,
        }
    }

    pub fn generics(self) -> TokenStream {
        let Self { io, intermediate, vector_width, unroll } = self;
        let (io, intermediate) = (element_type(io), element_type(intermediate));
        quote!(<#io, #intermediate, #vector_width, #unroll>)
    }
}
