//! The body of one kernel: a call of a skeleton, with closures that run its stages.
//!
//! In the emitted code value 7 is `value_7`, rounded to its type; `exact_7` is the same before
//! rounding, which a store does itself; and `array_7` is its place in memory.

use kfuse_plan::{
    Core, Edge, Extent, Fold, Graph, Kernel, Operator, Passing, Read, Source, StageId, Storage,
    Traversal, ValueId, order::HELD_CHUNKS,
};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::Ident;

use super::{Pipeline, element_type, stages::side};

pub(super) fn body(pipeline: &Pipeline, kernel: &Kernel, core: Core) -> TokenStream {
    let graph = &pipeline.program.graph;
    let mut emitter = Emitter { pipeline, graph, kernel, known: Vec::new() };
    let operands = emitter.operands();
    let scalars = emitter.hoist(&[Extent::Scalar]);
    let call = match kernel.traversal {
        Traversal::Elements(_) | Traversal::Columns => emitter.streamed(),
        Traversal::Rows => emitter.rows(core),
        Traversal::Tiles => emitter.tiles(),
        Traversal::Product(stage) => emitter.product(stage, core),
    };
    let tables = kernel.tables.iter().map(|&table| named("table", table));
    let stages = kernel.stages.iter().map(|&stage| &graph.stages[stage]);
    let looks_up_early =
        stages.filter(|it| it.domain == Extent::Scalar).any(|it| !it.tables.is_empty());
    let wait = looks_up_early.then(|| quote!(backend::await_inputs();));
    // The streaming skeletons find their addresses before they wait, unless a scalar comes first.
    let is_loaded_scalar =
        |&id: &ValueId| graph.values[id].extent == Extent::Scalar && !emitter.is_number(id);
    let is_streamed = matches!(kernel.traversal, Traversal::Elements(_) | Traversal::Columns);
    let fetch = (!is_streamed || kernel.loads.iter().any(is_loaded_scalar))
        .then(|| quote!(backend::fetch_parameters();));
    quote! {
        backend::begin(&arguments.space);
        #fetch #wait #operands #scalars #call #(#tables.report();)*
    }
}

struct Emitter<'a> {
    pipeline: &'a Pipeline,
    graph: &'a Graph,
    kernel: &'a Kernel,
    /// Values that are in scope where code is being emitted.
    known: Vec<ValueId>,
}

/// What one sweep over the elements computes.
struct Pass {
    stages: Vec<StageId>,
    /// Values that it reads from memory or from a plane.
    sources: Vec<ValueId>,
}

fn named(prefix: &str, value: ValueId) -> Ident {
    format_ident!("{prefix}_{value}")
}

/// Nested pairs, `(a, (b, ()))`.
fn list<T: ToTokens>(items: impl IntoIterator<Item = T>) -> TokenStream {
    let items: Vec<T> = items.into_iter().collect();
    items.iter().rev().fold(quote!(()), |rest, item| quote!((#item, #rest)))
}

fn names(prefix: &str, values: &[ValueId]) -> TokenStream {
    list(values.iter().map(|&value| named(prefix, value)))
}

fn argument(read: &Read) -> Ident {
    match read.window {
        Some(window) => {
            format_ident!("window_{}_{}_{}", read.value, window.radius, window.edge as u8)
        }
        None => named("value", read.value),
    }
}

impl Emitter<'_> {
    fn extent(&self, value: ValueId) -> Extent {
        self.graph.values[value].extent
    }

    /// Whether `value` is passed among the kernel's parameters.
    fn is_number(&self, value: ValueId) -> bool {
        match self.graph.values[value].source {
            Source::Position(position) => position.extent() == Extent::Scalar,
            source => source == Source::Input(Passing::ByValue),
        }
    }

    fn stored_type(&self, value: ValueId) -> TokenStream {
        if matches!(self.graph.values[value].source, Source::Position(it) if it.extent() != Extent::Scalar)
        {
            return quote!(skeleton::Position);
        }
        match self.graph.values[value].storage {
            Storage::Io => quote!(Io),
            Storage::Intermediate => quote!(Intermediate),
            Storage::Fixed(dtype) => element_type(dtype),
        }
    }

    fn stores(&self, is_streamed: bool) -> Vec<ValueId> {
        let domain = self.kernel.traversal.domain();
        let stores = self.kernel.stores.iter().copied();
        stores.filter(|&value| (self.extent(value) == domain) == is_streamed).collect()
    }

    fn reductions(&self) -> Vec<StageId> {
        self.kernel.reductions(self.graph).map(|(stage, _)| stage).collect()
    }

    fn operands(&mut self) -> TokenStream {
        let domain = self.kernel.traversal.domain();
        let mut code = TokenStream::new();
        for (index, id) in self.kernel.operands().enumerate() {
            let (ty, array, value) = (self.stored_type(id), named("array", id), named("value", id));
            if self.is_number(id) {
                code.extend(quote!(let #value = arguments.number::<#ty>(#index);));
                self.known.push(id);
                continue;
            }
            let is_per_row = self.extent(id) == Extent::PerRow && domain == Extent::Full;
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
    fn hoist(&mut self, extents: &[Extent]) -> TokenStream {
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

    fn call(&self, stage: StageId) -> TokenStream {
        let (function, stage) = (self.pipeline.hidden(stage), &self.graph.stages[stage]);
        let tables = stage.tables.iter().map(|&table| named("table", table));
        let arguments = stage.reads.iter().map(argument).chain(tables);
        let call = quote!(super::super::#function(#(#arguments),*));
        match stage.reduction.map(|reduction| reduction.fold) {
            _ if stage.product.is_some() => quote!(product),
            Some(Fold::ArgMax) => {
                let column = stage.reads.last().map(argument);
                quote!((#call, #column))
            }
            _ => call,
        }
    }

    fn compute(&self, stages: &[StageId]) -> TokenStream {
        let statements = stages.iter().map(|&stage| {
            let id = self.graph.stages[stage].results[0];
            let (exact, value) = (named("exact", id), named("value", id));
            let (call, ty) = (self.call(stage), self.stored_type(id));
            quote!(let #exact = #call; let #value = <#ty as ::kfuse::Element>::rounded(#exact);)
        });
        statements.collect()
    }

    fn pass(&self, stores: &[ValueId], reductions: &[StageId], planes: &[ValueId]) -> Pass {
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

    /// The statements of a pass, then the pair of what it stores and the terms that it adds.
    fn evaluate(&self, pass: &Pass, stores: &[ValueId], reductions: &[StageId]) -> TokenStream {
        let is_fresh = |&value: &ValueId| {
            self.graph.producer(value).is_some_and(|id| pass.stages.contains(&id))
        };
        let stored =
            list(stores.iter().map(|id| named(if is_fresh(id) { "exact" } else { "value" }, *id)));
        let terms = list(reductions.iter().map(|&stage| self.call(stage)));
        let statements = self.compute(&pass.stages);
        quote!({ #statements (#stored, #terms) })
    }

    fn folds(&self, reductions: &[StageId]) -> TokenStream {
        let folds = reductions.iter().filter_map(|&stage| self.graph.stages[stage].reduction);
        list(folds.map(|reduction| {
            let fold = format_ident!("{}", format!("{:?}", reduction.fold));
            quote!(skeleton::#fold)
        }))
    }

    /// A pattern for the results of `reductions`, which brings them into scope.
    fn results(&mut self, reductions: &[StageId]) -> TokenStream {
        let results = || reductions.iter().map(|&stage| &self.graph.stages[stage].results);
        self.known.extend(results().flatten());
        list(results().map(|results| {
            let names = results.iter().map(|&value| named("value", value));
            quote!((#(#names),*))
        }))
    }

    /// The closure that goes on from whole or column results, and stores what comes of them.
    fn finish(&mut self, column_parameter: &TokenStream) -> TokenStream {
        let results = self.results(&self.reductions());
        let stores = self.stores(false);
        let pass = self.pass(&stores, &[], &[]);
        let column = if column_parameter.is_empty() { quote!(0) } else { quote!(column) };
        let both = |id: &ValueId| (named("value", *id), named("array", *id));
        let (loaded, from): (Vec<_>, Vec<_>) = pass.sources.iter().map(both).unzip();
        let (stored, to): (Vec<_>, Vec<_>) = stores.iter().map(both).unzip();
        let statements = self.compute(&pass.stages);
        quote! {
            #[inline(always)] move |#column_parameter #results| {
                #(let #loaded = backend::read_at(#from, #column);)*
                #statements
                #(backend::write_at(#to, #column, #stored);)*
            }
        }
    }

    fn streamed(&mut self) -> TokenStream {
        let (stores, reductions) = (self.stores(true), self.reductions());
        let pass = self.pass(&stores, &reductions, &[]);
        let (inputs, outputs) = (names("array", &pass.sources), names("array", &stores));
        let (values, folds) = (names("value", &pass.sources), self.folds(&reductions));
        let evaluate = self.evaluate(&pass, &stores, &reductions);
        let by_column: u64 = (0..u64::BITS)
            .zip(&pass.sources)
            .map(|(bit, &value)| u64::from(self.extent(value) == Extent::PerColumn) << bit)
            .sum();
        let (skeleton, finish) = match self.kernel.traversal {
            Traversal::Columns => (quote!(columns::<L, U, _, _, _>), self.finish(&quote!(column,))),
            _ => (quote!(elements::<L, U, #by_column, _, _, _>), self.finish(&quote!())),
        };
        quote! {
            backend::#skeleton(
                &arguments.space,
                &arguments.schedule,
                (#inputs, #outputs, #folds),
                #[inline(always)] move |#values| #evaluate,
                #finish,
            );
        }
    }

    fn product(&self, stage: StageId, core: Core) -> TokenStream {
        let product = self.graph.stages[stage].product.expect("the traversal names a product");
        let (ty, is_conv) = (self.stored_type(product.input), product.operator == Operator::Conv);
        let pooling = match product.operator {
            Operator::Depthwise => quote!(WEIGHTED),
            Operator::MaxPool => quote!(MAX),
            _ => quote!(MEAN),
        };
        let skeleton = match core {
            Core::Small => quote!(tiled::<#ty, 64, 4, #is_conv, L, _, _>),
            Core::Large => quote!(tiled::<#ty, 128, 8, #is_conv, L, _, _>),
            Core::HopperSmall => quote!(hopper_square::<#ty, 64, 4, #is_conv, L, _, _>),
            Core::HopperLarge => quote!(hopper_square::<#ty, 128, 8, #is_conv, L, _, _>),
            Core::HopperWide => quote!(hopper_wide::<#ty, L, _, _>),
            Core::General | Core::Held | Core::Spread => {
                unreachable!("these are no cores of a product")
            }
            Core::Taps => quote!(taps::<#ty, U, { skeleton::pooling::#pooling }, L, _, _>),
        };
        let stores = self.stores(true);
        let pass = self.pass(&stores, &[], &[]);
        let (inputs, outputs) = (names("array", &pass.sources), names("array", &stores));
        let (values, evaluate) =
            (names("value", &pass.sources), self.evaluate(&pass, &stores, &[]));
        quote! {
            backend::#skeleton(
                &arguments.space,
                &arguments.schedule,
                (#inputs, #outputs),
                #[inline(always)] move |product: f32, #values| #evaluate,
            );
        }
    }

    fn rows(&mut self, core: Core) -> TokenStream {
        let is_held = core != Core::General;
        let mut code = TokenStream::new();
        let mut staged = Vec::new();
        for (index, id) in self.kernel.operands().enumerate() {
            let (array, line, value) = (named("array", id), named("line", id), named("value", id));
            match (self.extent(id), index < self.kernel.loads.len()) {
                (Extent::Full | Extent::PerColumn, true) if is_held => {
                    code.extend(quote!(let #line = row.hold(#array);))
                }
                (Extent::Full, true) => staged.push(id),
                (Extent::Full | Extent::PerColumn, _) => {
                    code.extend(quote!(let #line = row.line(#array);))
                }
                (Extent::PerRow, true) => {
                    code.extend(quote!(let #value = row.read(#array);));
                    self.known.push(id);
                }
                _ => {}
            }
        }
        code.extend(is_held.then(|| quote!(row.await_team();)));
        let row_wide = [Extent::Scalar, Extent::PerRow];
        for round in self.kernel.rounds(self.graph) {
            code.extend(self.hoist(&row_wide));
            let pass = self.pass(&[], &round, &[]);
            let (lines, values) = (names("line", &pass.sources), names("value", &pass.sources));
            let (folds, evaluate) = (self.folds(&round), self.evaluate(&pass, &[], &round));
            let results = self.results(&round);
            code.extend(quote! {
                let #results = row.reduce((#lines, #folds), #[inline(always)] move |#values| (#evaluate).1);
            });
        }
        code.extend(self.hoist(&row_wide));
        for id in self.stores(false) {
            let (array, value) = (named("array", id), named("value", id));
            code.extend(quote!(row.write(#array, #value);));
        }
        let stores = self.stores(true);
        if !stores.is_empty() {
            let pass = self.pass(&stores, &[], &[]);
            let (lines, values) = (names("line", &pass.sources), names("value", &pass.sources));
            let (outputs, evaluate) = (names("line", &stores), self.evaluate(&pass, &stores, &[]));
            code.extend(
                quote!(row.map((#lines, #outputs), #[inline(always)] move |#values| #evaluate);),
            );
        }
        if is_held {
            let body = quote!(#[inline(always)] move |row| { #code });
            let turns = if core == Core::Held { HELD_CHUNKS } else { 1 };
            return quote!(backend::held_rows::<L, #turns>(&arguments.space, &arguments.schedule, #body););
        }
        let (arrays, lines) = (names("array", &staged), names("line", &staged));
        quote! {
            backend::rows::<L, _>(
                &arguments.space,
                &arguments.schedule,
                #arrays,
                #[inline(always)] move |row, #lines| { #code },
            );
        }
    }

    /// What a layer of a tile reads, its closure's parameters, and statements that unwrap them.
    fn layer(&self, pass: &Pass, planes: &[ValueId]) -> (TokenStream, TokenStream, TokenStream) {
        let (centres, loads): (Vec<ValueId>, Vec<ValueId>) =
            pass.sources.iter().partition(|value| planes.contains(value));
        let mut reads: Vec<Read> =
            centres.iter().map(|&value| Read { value, window: None }).collect();
        for read in pass.stages.iter().flat_map(|&stage| &self.graph.stages[stage].reads) {
            if read.window.is_some() && !reads.contains(read) {
                reads.push(*read);
            }
        }
        let windows = list(reads.iter().map(|read| {
            let (plane, side) = (named("plane", read.value), side(read).unwrap_or(1));
            let clamps = read.window.is_none_or(|window| window.edge == Edge::Clamp);
            quote!(#plane.windowed::<#side, #clamps>())
        }));
        let (arrays, values) = (names("array", &loads), names("value", &loads));
        let seen = list(reads.iter().map(argument));
        let centres = centres.iter().map(|&value| named("value", value));
        let unwrapped = centres.map(|value| quote!(let #value = #value.at(0, 0);)).collect();
        (quote!((#arrays, #windows)), quote!(#values, #seen), unwrapped)
    }

    fn tiles(&mut self) -> TokenStream {
        let planes = self.kernel.planes(self.graph);
        let margin = planes.iter().map(|plane| plane.margin as u32).max().unwrap_or(0);
        let (mut code, mut ready) = (TokenStream::new(), Vec::new());
        for plane in planes {
            let pass = self.pass(&[plane.value], &[], &ready);
            let (sources, parameters, unwrapped) = self.layer(&pass, &ready);
            let (name, value) = (named("plane", plane.value), named("value", plane.value));
            let (reach, statements) = (plane.margin as u32, self.compute(&pass.stages));
            let seen = self.pipeline.seen_type(plane.value);
            code.extend(quote! {
                let #name = tile.plane::<#seen, _, _>(#reach, #sources,
                    #[inline(always)] move |#parameters| { #unwrapped #statements #value });
            });
            ready.push(plane.value);
        }
        let (stores, reductions) = (self.stores(true), self.reductions());
        let pass = self.pass(&stores, &reductions, &ready);
        let (sources, parameters, unwrapped) = self.layer(&pass, &ready);
        let (outputs, evaluate) =
            (names("array", &stores), self.evaluate(&pass, &stores, &reductions));
        let (folds, finish) = (self.folds(&reductions), self.finish(&quote!()));
        quote! {
            backend::tiles::<#margin, _>(
                &arguments.space,
                &arguments.schedule,
                #folds,
                #[inline(always)] move |tile| {
                    #code
                    tile.output(#sources, #outputs, #[inline(always)] move |#parameters| { #unwrapped #evaluate });
                },
                #finish,
            );
        }
    }
}
