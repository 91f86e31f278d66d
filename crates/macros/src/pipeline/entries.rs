//! Each kernel as a generic function, and its entry for each precision and back end.

use kfuse_plan::{DType, Kernel, Precision, Storage, Traversal};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::{Pipeline, element_type, skeleton, variant};
use crate::target::{on_gpu, on_host};

/// What tells a kernel's instances apart. Precisions that agree on it share an entry.
#[derive(Clone, Copy, PartialEq)]
struct Instance {
    io: DType,
    intermediate: DType,
    lanes: usize,
    unroll: usize,
}

/// The kernels, their GPU entries, and `CODE`: each precision's kernels in the planner's order.
pub(super) fn kernels(pipeline: &Pipeline) -> TokenStream {
    let (gpu, host) = (on_gpu(), on_host());
    let precisions = &pipeline.options.precisions;
    let (mut functions, mut entries) = (TokenStream::new(), TokenStream::new());
    let mut tables = vec![Vec::new(); precisions.len()];
    for (index, kernel) in pipeline.program.kernels.iter().enumerate() {
        let (function, arguments) = (format_ident!("kernel_{index}"), arguments_type(kernel));
        let body = skeleton::body(pipeline, kernel);
        functions.extend(quote! {
            #[inline(always)]
            pub(super) unsafe fn #function<
                Io: ::kfuse::Float,
                Intermediate: ::kfuse::Float,
                const L: usize,
                const U: usize,
            >(arguments: &#arguments) {
                unsafe { #body }
            }
        });
        let mut emitted: Vec<(Instance, syn::Ident)> = Vec::new();
        for (&precision, table) in precisions.iter().zip(&mut tables) {
            let instance = Instance::new(pipeline, kernel, precision);
            if let Some((_, entry)) = emitted.iter().find(|(other, _)| *other == instance) {
                table.push(entry.clone());
                continue;
            }
            let entry = format_ident!("{}_{index}_{precision}", pipeline.stem);
            let (label, generics) = (entry.to_string(), instance.generics());
            entries.extend(quote! {
                #gpu
                #[unsafe(no_mangle)]
                unsafe extern "ptx-kernel" fn #entry(arguments: #arguments) {
                    unsafe { gpu::#function::#generics(&arguments) }
                }

                #host
                #[allow(non_upper_case_globals)]
                static #entry: ::kfuse::__private::Code = ::kfuse::__private::Code {
                    entry: #label,
                    emulated: |arguments| unsafe { gpu::#function::#generics(&*arguments.cast()) },
                    cpu: Some(|arguments| unsafe { cpu::#function::#generics(&*arguments.cast()) }),
                };
            });
            table.push(entry.clone());
            emitted.push((instance, entry));
        }
    }
    let rows = precisions.iter().zip(tables).map(|(&precision, table)| {
        let precision = variant(precision);
        quote!((#precision, &[#(&#table),*]))
    });
    let lints = quote!(#[allow(unused, clippy::all, clippy::pedantic, clippy::restriction)]);
    quote! {
        #lints
        mod gpu {
            use ::kfuse::__private::skeleton::{self, gpu as backend};
            #functions
        }

        #host
        #lints
        mod cpu {
            use ::kfuse::__private::skeleton::{self, cpu as backend};
            #functions
        }

        #entries

        #host
        static CODE: &[(::kfuse::Precision, &[&::kfuse::__private::Code])] = &[#(#rows),*];
    }
}

fn arguments_type(kernel: &Kernel) -> TokenStream {
    let schedule = match kernel.traversal {
        Traversal::Elements(_) => quote!(ElementsSchedule),
        Traversal::Rows => quote!(RowsSchedule),
        Traversal::Columns => quote!(ColumnsSchedule),
        Traversal::Tiles => quote!(TilesSchedule),
    };
    let (skeleton, count) = (quote!(::kfuse::__private::skeleton), kernel.operands().count());
    quote!(#skeleton::Arguments<#skeleton::#schedule, #count>)
}

impl Instance {
    fn new(pipeline: &Pipeline, kernel: &Kernel, precision: Precision) -> Self {
        let graph = &pipeline.program.graph;
        let dtype = |storage: Storage| {
            let results =
                kernel.stages.iter().flat_map(|&stage| graph.stages[stage].results.clone());
            let is_used =
                kernel.operands().chain(results).any(|id| graph.values[id].storage == storage);
            if is_used { storage.dtype(precision) } else { DType::F32 }
        };
        let (lanes, unroll) = match kernel.traversal {
            Traversal::Tiles => (0, 0),
            Traversal::Rows => (kernel.lanes(graph, precision), 0),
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
