//! The body of one kernel: a call of a skeleton, with closures that run its stages.
//!
//! In the emitted code value 7 is `value_7`, rounded to its type; `exact_7` is the same before
//! rounding, which a store does itself; and `array_7` is its place in memory.

use kfuse_plan::{
    Extent, Fold, Graph, Kernel, KernelVariant, Read, StageId, Storage, Traversal, ValueId,
};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::Ident;

use crate::{Module, tokens::element_type};

/// What a kernel's body is emitted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Gpu,
    /// The CPU's one loop.
    Cpu,
    /// Leaving its result in a product's `window`.
    Prologue,
    /// A product that calls a `prologue` for its input.
    AfterPrologue,
    /// One of a block's passes over its own columns.
    Pass,
}

/// The body of `kernel` with the loop `variant`.
pub(super) fn body(
    module: &Module,
    kernel: &Kernel,
    variant: KernelVariant,
    role: Role,
) -> TokenStream {
    let graph = &module.program.graph;
    let mut emitter = Emitter { module, graph, kernel, role, known: Vec::new() };
    let operands = emitter.operands();
    let scalars = emitter.hoist(&[Extent::Scalar]);
    let call = match kernel.traversal {
        _ if role == Role::Prologue => emitter.rows(KernelVariant::InRegisters, false),
        Traversal::Scan { is_reverse, .. } => emitter.scan(is_reverse, variant),
        Traversal::Rows if role == Role::Cpu => emitter.rows_on_cpu(),
        Traversal::Rows => emitter.rows(variant, false),
        Traversal::Tiles => emitter.tiles(),
        Traversal::Product(stage) => emitter.product(stage, variant),
        Traversal::Attention(stage) => emitter.attention(stage, variant),
        _ => emitter.streamed(variant),
    };
    let tables = kernel.tables.iter().map(|&table| named("table", table));
    let stages = kernel.stages.iter().map(|&stage| &graph.stages[stage]);
    let looks_up_early =
        stages.filter(|it| it.domain == Extent::Scalar).any(|it| !it.tables.is_empty());
    let wait = looks_up_early.then(|| quote!(backend::await_inputs();));
    // The streaming skeletons find their addresses before they wait, unless a scalar comes first.
    let is_loaded_scalar =
        |&id: &ValueId| graph.values[id].extent == Extent::Scalar && !graph.is_number(id);
    let is_streamed = matches!(
        kernel.traversal,
        Traversal::Elements(_) | Traversal::Columns | Traversal::Axes(_)
    );
    let fetch = (!is_streamed || kernel.loads.iter().any(is_loaded_scalar))
        .then(|| quote!(backend::fetch_parameters();));
    let start =
        (role != Role::Prologue).then(|| quote!(backend::begin(&arguments.space); #fetch #wait));
    quote! {
        #start #operands #scalars #call #(#tables.report();)*
    }
}

pub(crate) struct Emitter<'a> {
    pub module: &'a Module,
    pub graph: &'a Graph,
    pub kernel: &'a Kernel,
    pub role: Role,
    /// Values that are in scope where code is being emitted.
    pub known: Vec<ValueId>,
}

/// What one sweep over the elements computes.
pub(crate) struct Pass {
    pub stages: Vec<StageId>,
    /// Values that it reads from memory or from a plane.
    pub sources: Vec<ValueId>,
}

pub(crate) fn named(prefix: &str, value: ValueId) -> Ident {
    format_ident!("{prefix}_{value}")
}

/// Nested pairs, `(a, (b, ()))`.
pub(crate) fn list<T: ToTokens>(items: impl IntoIterator<Item = T>) -> TokenStream {
    let items: Vec<T> = items.into_iter().collect();
    items.iter().rev().fold(quote!(()), |rest, item| quote!((#item, #rest)))
}

pub(crate) fn names(prefix: &str, values: &[ValueId]) -> TokenStream {
    list(values.iter().map(|&value| named(prefix, value)))
}

pub(crate) fn argument(read: &Read) -> Ident {
    match read.window {
        Some(window) => {
            format_ident!("window_{}_{}_{}", read.value, window.radius, window.edge as u8)
        }
        None => named("value", read.value),
    }
}

impl Emitter<'_> {
    pub(crate) fn extent(&self, value: ValueId) -> Extent {
        self.graph.values[value].extent
    }

    pub(crate) fn stored_type(&self, value: ValueId) -> TokenStream {
        if !self.graph.is_in_memory(value) && !self.graph.is_number(value) {
            return quote!(skeleton::Position);
        }
        match self.graph.values[value].storage {
            Storage::Io => quote!(Io),
            Storage::Intermediate => quote!(Intermediate),
            Storage::Fixed(dtype) => element_type(dtype),
        }
    }

    pub(crate) fn stores(&self, is_streamed: bool) -> Vec<ValueId> {
        let stores = self.kernel.stores.iter().copied();
        stores.filter(|&value| self.kernel.streams(self.graph, value) == is_streamed).collect()
    }

    pub(crate) fn reductions(&self) -> Vec<StageId> {
        self.kernel.reductions(self.graph).map(|(stage, _)| stage).collect()
    }

    pub(crate) fn operands(&mut self) -> TokenStream {
        let domain = self.kernel.traversal.domain();
        let mut code = TokenStream::new();
        for (index, id) in self.kernel.operands().enumerate() {
            let (ty, array, value) = (self.stored_type(id), named("array", id), named("value", id));
            if self.graph.is_number(id) {
                code.extend(quote!(let #value = arguments.number::<#ty>(#index);));
                self.known.push(id);
                continue;
            }
            let is_per_row = self.kernel.is_per_row(self.graph, id);
            code.extend(quote!(let #array = arguments.array::<#ty, #is_per_row>(#index);));
            let is_load = index < self.kernel.loads.len();
            if is_load && self.extent(id) == Extent::Scalar && domain != Extent::Scalar {
                code.extend(quote!(let #value = backend::read_at(#array, 0);));
                self.known.push(id);
            }
        }
        for (index, &id) in self.kernel.tables.iter().enumerate() {
            let (ty, table) = (self.stored_type(id), named("table", id));
            code.extend(
                quote!(let #table = &backend::Table::<#ty>::new(&arguments.tables[#index]);),
            );
        }
        code
    }

    /// Computes here, once, each stage of these `extents` whose arguments are in scope.
    pub(crate) fn hoist(&mut self, extents: &[Extent]) -> TokenStream {
        let mut code = TokenStream::new();
        for &id in &self.kernel.stages {
            let stage = &self.graph.stages[id];
            if extents.contains(&stage.domain)
                && stage.reduction.is_none()
                && !self.known.contains(&stage.results[0])
                && stage.read_values().all(|value| self.known.contains(&value))
            {
                code.extend(self.compute(&[id]));
                self.known.push(stage.results[0]);
            }
        }
        code
    }

    /// A call of the function that holds the stage's expression.
    pub(crate) fn function_call(&self, stage: StageId) -> TokenStream {
        let (function, stage) =
            (self.module.hidden(self.module.twins[stage]), &self.graph.stages[stage]);
        let tables = stage.tables.iter().map(|&table| named("table", table));
        let arguments = stage.reads.iter().map(argument).chain(tables);
        quote!(super::super::#function(#(#arguments),*))
    }

    pub(crate) fn call(&self, stage: StageId) -> TokenStream {
        let (call, stage) = (self.function_call(stage), &self.graph.stages[stage]);
        match stage.reduction.map(|reduction| reduction.fold) {
            _ if stage.product.is_some() => named("product", stage.results[0]).into_token_stream(),
            Some(fold @ (Fold::ArgMax | Fold::ArgMin)) => {
                let (sign, place) =
                    ((fold == Fold::ArgMin).then(|| quote!(-)), stage.reads.last().map(argument));
                quote!((#sign #call, #place))
            }
            Some(Fold::Custom) => quote!(skeleton::Custom(#call)),
            _ => call,
        }
    }

    pub(crate) fn compute(&self, stages: &[StageId]) -> TokenStream {
        let statements = stages.iter().map(|&stage| {
            let id = self.graph.stages[stage].results[0];
            if self.graph.is_update(id) {
                let mut reads = self.graph.stages[stage].reads.iter().map(argument);
                let (table, place) = (named("table", id), reads.next());
                let (offsets, values): (Vec<i64>, Vec<_>) = (0..).zip(reads).unzip();
                return quote!(#(#table.put(#place + #offsets, #values);)*);
            }
            let (exact, value) = (named("exact", id), named("value", id));
            let (call, ty) = (self.call(stage), self.stored_type(id));
            quote!(let #exact = #call; let #value = <#ty as ::kfuse::Element>::rounded(#exact);)
        });
        statements.collect()
    }

    pub(crate) fn pass(
        &self,
        stores: &[ValueId],
        reductions: &[StageId],
        planes: &[ValueId],
    ) -> Pass {
        let terms = reductions.iter().flat_map(|&stage| self.graph.stages[stage].read_values());
        let roots: Vec<ValueId> = stores.iter().copied().chain(terms).collect();
        let known = [&self.known, planes].concat();
        let (stages, mut sources) = self.kernel.cone(self.graph, roots.iter().copied(), &known);
        let reads = || stages.iter().flat_map(|&stage| &self.graph.stages[stage].reads);
        sources.retain(|&value| {
            let is_pointwise = reads().any(|read| *read == Read { value, window: None });
            !self.known.contains(&value) && (is_pointwise || roots.contains(&value))
        });
        Pass { stages, sources }
    }

    /// The pass of a kernel that has only one, which runs its updates too.
    pub(crate) fn sole_pass(&self, stores: &[ValueId], reductions: &[StageId]) -> Pass {
        let roots: Vec<_> = stores.iter().copied().chain(self.kernel.updates(self.graph)).collect();
        self.pass(&roots, reductions, &[])
    }

    /// A bit for each of the values that `pass` loads, which is set if that is per-column.
    pub(crate) fn by_column(&self, pass: &Pass) -> u64 {
        let each = (0..u64::BITS).zip(&pass.sources);
        each.map(|(bit, &value)| u64::from(self.extent(value) == Extent::PerColumn) << bit).sum()
    }

    /// The statements of a pass, then the pair of what it stores and the terms that it adds.
    pub(crate) fn evaluate(
        &self,
        pass: &Pass,
        stores: &[ValueId],
        reductions: &[StageId],
    ) -> TokenStream {
        let is_fresh = |&value: &ValueId| {
            self.graph.producer(value).is_some_and(|id| pass.stages.contains(&id))
        };
        let stored =
            list(stores.iter().map(|id| named(if is_fresh(id) { "exact" } else { "value" }, *id)));
        let terms = list(reductions.iter().map(|&stage| self.call(stage)));
        let statements = self.compute(&pass.stages);
        quote!({ #statements (#stored, #terms) })
    }

    pub(crate) fn folds(&self, reductions: &[StageId]) -> TokenStream {
        let folds = reductions.iter().filter_map(|&stage| self.graph.stages[stage].reduction);
        list(folds.map(|reduction| match reduction.fold {
            Fold::ArgMin => quote!(skeleton::ArgMax),
            Fold::Custom => quote!(skeleton::Custom::default()),
            Fold::Any => quote!(skeleton::Logical::<0>),
            Fold::All => quote!(skeleton::Logical::<1>),
            fold => {
                let fold = format_ident!("{}", format!("{fold:?}"));
                quote!(skeleton::#fold)
            }
        }))
    }

    /// A pattern for the results of `reductions`, which brings them into scope.
    pub(crate) fn results(&mut self, reductions: &[StageId]) -> TokenStream {
        let results = || reductions.iter().map(|&stage| &self.graph.stages[stage].results);
        self.known.extend(results().flatten());
        list(results().map(|results| {
            let names = results.iter().map(|&value| named("value", value));
            quote!((#(#names),*))
        }))
    }

    /// The closure that goes on from reduced results, which are among its `parameters`, and stores what
    /// comes of them in `column`. If it `has_rows`, that is in the row that the parameter `first` names.
    pub(crate) fn finish(
        &self,
        parameters: &TokenStream,
        column: &TokenStream,
        has_rows: bool,
    ) -> TokenStream {
        let stores = self.stores(false);
        let pass = self.pass(&stores, &[], &[]);
        let both = |id: &ValueId| (named("value", *id), named("array", *id));
        let (loaded, from): (Vec<_>, Vec<_>) = pass.sources.iter().map(both).unzip();
        let (stored, to): (Vec<_>, Vec<_>) = stores.iter().map(both).unzip();
        let statements = self.compute(&pass.stages);
        let batch = has_rows.then(|| quote!(.starting_at(first)));
        quote! {
            #[inline(always)] move |#parameters| {
                #(let #loaded = backend::read_at(#from #batch, #column);)*
                #statements
                #(backend::write_at(#to #batch, #column, #stored);)*
            }
        }
    }
}
