//! Each kernel as a generic function, and its entry for each precision and back end.

use kfuse_plan::{Core, DType, Kernel, Precision, Storage, Traversal};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Ident;

use super::{Pipeline, element_type, skeleton, variant};
use crate::target::{on_gpu, on_host};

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
/// with an entry for each core.
pub(super) fn kernels(pipeline: &Pipeline) -> TokenStream {
    let (host, precisions) = (on_host(), &pipeline.options.precisions);
    let (mut emitted, mut tables) = (Emitted::default(), vec![Vec::new(); precisions.len()]);
    for (index, kernel) in pipeline.program.kernels.iter().enumerate() {
        let (mut cores, mut instances) = (Vec::new(), Vec::<(Instance, TokenStream)>::new());
        for (&precision, table) in precisions.iter().zip(&mut tables) {
            let instance = Instance::new(pipeline, kernel, precision);
            let own_cores = kernel.cores(&pipeline.program.graph, precision);
            if let Some((_, entries)) = instances.iter().find(|(other, _)| *other == instance) {
                table.push(entries.clone());
                continue;
            }
            let mut entries = Vec::new();
            for (number, &core) in own_cores.iter().enumerate() {
                let name = format!("{index}{core:?}").to_lowercase().replace("general", "");
                let function = format_ident!("kernel_{name}");
                if !cores.contains(&core) {
                    emitted.function(pipeline, kernel, core, &function, number == 0);
                    cores.push(core);
                }
                entries.push(format_ident!("{}_{name}_{precision}", pipeline.stem));
                emitted.entry(kernel, instance, &function, &entries[number], number == 0);
            }
            table.push(quote!(&[#(&#entries),*]));
            instances.push((instance, quote!(&[#(&#entries),*])));
        }
    }
    let rows = precisions.iter().zip(tables).map(|(&precision, table)| {
        let precision = variant(precision);
        quote!((#precision, &[#(#table),*]))
    });
    let lints = quote!(#[allow(unused, clippy::all, clippy::pedantic, clippy::restriction)]);
    let Emitted { gpu_functions, cpu_functions, entries } = emitted;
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
    /// The CPU has one loop for all cores, and it goes with the first.
    fn function(
        &mut self,
        pipeline: &Pipeline,
        kernel: &Kernel,
        core: Core,
        name: &Ident,
        is_first: bool,
    ) {
        let (arguments, body) = (arguments_type(kernel), skeleton::body(pipeline, kernel, core));
        let function = quote! {
            #[inline(always)]
            pub(super) unsafe fn #name<
                Io: ::kfuse::Float,
                Intermediate: ::kfuse::Float,
                const L: usize,
                const U: usize,
            >(arguments: &#arguments) {
                unsafe { #body }
            }
        };
        self.cpu_functions.extend(is_first.then(|| function.clone()));
        self.gpu_functions.extend(function);
    }

    fn entry(
        &mut self,
        kernel: &Kernel,
        instance: Instance,
        function: &Ident,
        entry: &Ident,
        is_first: bool,
    ) {
        let (gpu, host, arguments) = (on_gpu(), on_host(), arguments_type(kernel));
        let (label, generics) = (entry.to_string(), instance.generics());
        let on_cpu = is_first
            .then(|| quote!(|arguments| unsafe { cpu::#function::#generics(&*arguments.cast()) }));
        let on_cpu = super::optional(on_cpu);
        self.entries.extend(quote! {
            #gpu
            #[unsafe(no_mangle)]
            unsafe extern "ptx-kernel" fn #entry(arguments: #arguments) {
                unsafe { gpu::#function::#generics(&arguments) }
            }
            #host
            #[allow(non_upper_case_globals)]
            static #entry: ::kfuse::__private::Code = ::kfuse::__private::Code {
                entry: #label,
                origin: ::kfuse::__private::Origin::Pipeline,
                emulated: Some(|arguments| unsafe { gpu::#function::#generics(&*arguments.cast()) }),
                cpu: #on_cpu,
            };
        });
    }
}

fn arguments_type(kernel: &Kernel) -> TokenStream {
    let schedule = match kernel.traversal {
        Traversal::Elements(_) => quote!(ElementsSchedule),
        Traversal::Rows => quote!(RowsSchedule),
        Traversal::Columns => quote!(ColumnsSchedule),
        Traversal::Tiles => quote!(TilesSchedule),
        Traversal::Product(_) => quote!(ProductSchedule),
    };
    let (operands, tables) = (kernel.operands().count(), kernel.tables.len());
    let skeleton = quote!(::kfuse::__private::skeleton);
    quote!(#skeleton::Arguments<#skeleton::#schedule, #operands, #tables>)
}

impl Instance {
    fn new(pipeline: &Pipeline, kernel: &Kernel, precision: Precision) -> Self {
        let graph = &pipeline.program.graph;
        let dtype = |storage: Storage| {
            let stages = kernel.stages.iter().map(|&stage| &graph.stages[stage]);
            let others =
                stages.flat_map(|stage| stage.results.iter().copied().chain(stage.whole_reads()));
            let is_used =
                kernel.operands().chain(others).any(|id| graph.values[id].storage == storage);
            if is_used { storage.dtype(precision) } else { DType::F32 }
        };
        let (lanes, unroll) = match (kernel.traversal, kernel.product(graph, precision)) {
            (Traversal::Tiles, _) => (0, 0),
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
