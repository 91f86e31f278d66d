//! Each kernel as a generic function, and its entry for each precision and back end.

use kfuse_plan::{DType, Kernel, KernelVariant, Operator, Precision, Storage, Traversal};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Ident;

use crate::{
    Module, anchored,
    body::body,
    tokens::{self, element_type, on_gpu, on_host, optional},
};

/// What tells a kernel's instances apart. Precisions that agree on it share an entry.
#[derive(Clone, Copy, PartialEq)]
struct Instance {
    io: DType,
    intermediate: DType,
    lanes: usize,
    /// The chunks in flight; for a product, its factors' elements in a vector.
    unroll: usize,
}

#[derive(Default)]
struct Emitted {
    gpu_functions: TokenStream,
    cpu_functions: TokenStream,
    entries: TokenStream,
}

/// The kernels, their GPU entries, and `CODE`: each precision's kernels in the planner's order,
/// with an entry for each variant.
pub(super) fn kernels(module: &Module, suffix: &str) -> TokenStream {
    let (host, precisions) = (on_host(), &module.precisions);
    let stem = module.stem.clone() + suffix;
    let (mut emitted, mut tables) = (Emitted::default(), vec![Vec::new(); precisions.len()]);
    for (index, kernel) in module.program.kernels.iter().enumerate() {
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
                let name = format!("{index}{variant:?}").to_lowercase().replace("general", "");
                let function = format_ident!("kernel_{name}");
                if !variants.contains(&variant) {
                    emitted.function(module, kernel, variant, &function, number == 0);
                    variants.push(variant);
                }
                entries.push(format_ident!("{stem}_{name}_{precision}"));
                emitted.entry(
                    arguments_type(module, kernel, variant),
                    instance,
                    &function,
                    &entries[number],
                    number == 0,
                );
            }
            table.push(quote!(&[#(&#entries),*]));
            instances.push((instance, quote!(&[#(&#entries),*])));
        }
    }
    let rows = precisions.iter().zip(tables).map(|(&precision, table)| {
        let precision = tokens::variant(precision);
        quote!((#precision, &[#(#table),*]))
    });
    let lints = quote!(#[allow(unused, non_snake_case, clippy::all, clippy::nursery, clippy::pedantic, clippy::restriction)]);
    let Emitted { gpu_functions, cpu_functions, entries } = emitted;
    let [gpu_functions, cpu_functions] =
        [gpu_functions, cpu_functions].map(|it| anchored(it, module.anchor));
    quote! {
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

impl Emitted {
    /// The CPU has one loop for all variants, and it goes with the first.
    fn function(
        &mut self,
        module: &Module,
        kernel: &Kernel,
        variant: KernelVariant,
        name: &Ident,
        is_first: bool,
    ) {
        let arguments = arguments_type(module, kernel, variant);
        // Only this pipeline's module can name these. With a block of its own in each `unsafe` one,
        // no statement has the span of that word.
        let function = |body: TokenStream| {
            quote! {
            #[inline(always)]
            fn #name<
                           Io: ::kfuse::Float,
                           Intermediate: ::kfuse::Float,
                           const L: usize,
                           const U: usize,
                       >(arguments: &#arguments) {
                           unsafe { { #body } }
                       }
                   }
        };
        self.cpu_functions.extend(is_first.then(|| function(body(module, kernel, variant, true))));
        self.gpu_functions.extend(function(body(module, kernel, variant, false)));
    }

    fn entry(
        &mut self,
        arguments: TokenStream,
        instance: Instance,
        function: &Ident,
        entry: &Ident,
        is_first: bool,
    ) {
        let (gpu, host) = (on_gpu(), on_host());
        let (label, generics) = (entry.to_string(), instance.generics());
        let on_host = quote! {
            #host
            #[inline(never)]
            pub(super) fn #entry(arguments: *const u8) {
                unsafe { { #function::#generics(&*arguments.cast()) } }
            }
        };
        self.cpu_functions.extend(is_first.then(|| on_host.clone()));
        self.gpu_functions.extend(quote! {
            #on_host
            #gpu
            #[unsafe(no_mangle)]
            extern "ptx-kernel" fn #entry(arguments: #arguments) {
                #function::#generics(&arguments)
            }
        });
        let on_cpu = optional(is_first.then(|| quote!(cpu::#entry)));
        self.entries.extend(quote! {
            #host
            #[allow(non_upper_case_globals)]
            static #entry: ::kfuse::__private::Code = ::kfuse::__private::Code {
                entry: #label,
                origin: ::kfuse::__private::Origin::Pipeline,
                emulated: Some(gpu::#entry),
                cpu: #on_cpu,
            };
        });
    }
}

fn arguments_type(module: &Module, kernel: &Kernel, variant: KernelVariant) -> TokenStream {
    let mut products = kernel.products(&module.program.graph);
    let schedule = match kernel.traversal {
        _ if variant == KernelVariant::Transposing => quote!(TilesSchedule),
        _ if products.any(|(_, it)| it.operator == Operator::BatchedMatmul) => {
            quote!(BatchedSchedule)
        }
        Traversal::Elements(_) => quote!(ElementsSchedule),
        Traversal::Rows => quote!(RowsSchedule),
        Traversal::Columns => quote!(ColumnsSchedule),
        Traversal::Axes(_) => quote!(AxesSchedule),
        Traversal::Tiles => quote!(TilesSchedule),
        Traversal::Scan { .. } => quote!(ScanSchedule),
        Traversal::Sort(_) => quote!(SortSchedule),
        Traversal::Histogram(_) => quote!(HistogramSchedule),
        Traversal::Product(_) => quote!(ProductSchedule),
    };
    let (operands, tables) = (kernel.operands().count(), kernel.tables.len());
    let skeleton = quote!(::kfuse::__private::skeleton);
    quote!(#skeleton::Arguments<#skeleton::#schedule, #operands, #tables>)
}

impl Instance {
    fn new(module: &Module, kernel: &Kernel, precision: Precision) -> Self {
        let graph = &module.program.graph;
        let dtype = |storage: Storage| {
            let stages = kernel.stages.iter().map(|&stage| &graph.stages[stage]);
            let others =
                stages.flat_map(|stage| stage.results.iter().copied().chain(stage.whole_reads()));
            let is_used =
                kernel.operands().chain(others).any(|id| graph.values[id].storage == storage);
            if is_used { storage.dtype(precision) } else { DType::F32 }
        };
        let (lanes, unroll) = match (kernel.traversal, kernel.product(graph, precision)) {
            (Traversal::Tiles | Traversal::Sort(_), _) => (0, 0),
            (Traversal::Rows, _) => (kernel.lanes(graph, precision), 0),
            (_, Some((_, size))) => (kernel.lanes(graph, precision), 16 / size),
            _ => (kernel.lanes(graph, precision), kernel.unroll(graph, precision)),
        };
        Self { io: dtype(Storage::Io), intermediate: dtype(Storage::Intermediate), lanes, unroll }
    }

    fn generics(self) -> TokenStream {
        let Self { io, intermediate, lanes, unroll } = self;
        let (io, intermediate) = (element_type(io), element_type(intermediate));
        quote!(<#io, #intermediate, #lanes, #unroll>)
    }
}
