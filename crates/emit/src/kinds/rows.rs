//! The body of a kernel that reduces rows: a pass for each round of reductions, and one that stores.

use kfuse_plan::{
    Extent, KernelVariant, Position, Source, StageId, ValueId, order::ITEMS_IN_REGISTERS,
};
use proc_macro2::TokenStream;
use quote::quote;

use crate::body::{Emitter, Pass, Role, list, named, names};

/// From about so many instructions, the CPU loads a value faster than it computes it again.
const WORTH_KEEPING: u32 = 8;

impl Emitter<'_> {
    /// A GPU computes again in each pass what it needs. The CPU keeps costly values, if the row allows.
    pub(crate) fn rows_on_cpu(&mut self) -> TokenStream {
        let known = self.known.clone();
        let recomputing = self.rows(KernelVariant::General, false);
        self.known = known;
        let keeping = self.rows(KernelVariant::General, true);
        if keeping.to_string() == recomputing.to_string() {
            return keeping;
        }
        quote!(if backend::can_keep_rows(&arguments.space) { #keeping } else { #recomputing })
    }

    /// The costly values of `pass` that a later pass needs, given the stages that are `done` by its end.
    fn worth_keeping(&self, pass: &Pass, done: &[StageId], kept: &[ValueId]) -> Vec<ValueId> {
        let later = self.kernel.stages.iter().filter(|stage| !done.contains(stage));
        let reads = later.flat_map(|&stage| self.graph.stages[stage].read_values());
        let needed: Vec<ValueId> = reads.chain(self.stores(true)).collect();
        let mut known = kept.to_vec();
        for &stage in &pass.stages {
            let value = self.graph.stages[stage].results[0];
            let cone = self.pass(&[value], &[], &known).stages;
            let cost = cone.iter().map(|&stage| self.graph.stages[stage].operations);
            if self.extent(value) == Extent::Full
                && needed.contains(&value)
                && cost.fold(0, u32::saturating_add) >= WORTH_KEEPING
            {
                known.push(value);
            }
        }
        known.split_off(kept.len())
    }

    pub(crate) fn rows(&mut self, variant: KernelVariant, keeps: bool) -> TokenStream {
        let is_in_registers = variant != KernelVariant::General;
        let late = if variant == KernelVariant::Lean {
            self.kernel.late_loads(self.graph)
        } else {
            Vec::new()
        };
        let mut code = TokenStream::new();
        let mut staged = Vec::new();
        for (index, id) in self.kernel.operands().enumerate() {
            let (array, line, value) = (named("array", id), named("line", id), named("value", id));
            let is = |position| {
                is_in_registers && self.graph.values[id].source == Source::Position(position)
            };
            match (self.extent(id), index < self.kernel.loads.len()) {
                _ if is(Position::Column) && !late.contains(&id) => {
                    code.extend(quote!(let #line = row.column_numbers();))
                }
                // This changes nothing, but tells the compiler that rows are whole chunks.
                _ if is(Position::Columns) => {
                    code.extend(quote!(let #value = #value & !(L as i64 - 1);))
                }
                (Extent::Full | Extent::PerColumn, true)
                    if is_in_registers && !late.contains(&id) =>
                {
                    code.extend(quote!(let #line = row.load(#array);))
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
        code.extend(is_in_registers.then(|| quote!(row.await_team();)));
        let row_wide = [Extent::Scalar, Extent::PerRow];
        let (mut kept, mut done) = (Vec::new(), Vec::new());
        let mut of_columns = self.kernel.column_reductions(self.graph);
        for round in self.kernel.rounds(self.graph) {
            code.extend(self.hoist(&row_wide));
            code.extend(self.push_down_when_ready(&mut of_columns));
            let pass = self.pass(&[], &round, &kept);
            done.extend(pass.stages.iter().chain(&round));
            let fresh = if keeps { self.worth_keeping(&pass, &done, &kept) } else { Vec::new() };
            let (lines, values) = (sources(&pass.sources, &kept), names("value", &pass.sources));
            let (folds, evaluate) = (self.folds(&round), self.evaluate(&pass, &fresh, &round));
            let (results, rooms) = (self.results(&round), names("kept", &fresh));
            for &id in &fresh {
                let (room, ty, slot) = (named("kept", id), self.stored_type(id), kept.len());
                code.extend(quote!(let #room = row.room::<#ty>(#slot);));
                kept.push(id);
            }
            code.extend(match fresh.is_empty() {
                true => quote!(let #results = row.reduce((#lines, #folds), #[inline(always)] move |#values| (#evaluate).1);),
                false => quote!(let #results = row.reduce_keeping((#lines, #rooms, #folds), #[inline(always)] move |#values| #evaluate);),
            });
        }
        code.extend(self.hoist(&row_wide));
        code.extend(self.push_down_when_ready(&mut of_columns));
        assert!(of_columns.is_empty(), "the last round leaves every value of the row known");
        for id in self.stores(false) {
            let (array, value) = (named("array", id), named("value", id));
            code.extend(quote!(row.write(#array, #value);));
        }
        let stores = self.stores(true);
        if !stores.is_empty() {
            let pass = self.pass(&stores, &[], &kept);
            let (late, early): (Vec<_>, Vec<_>) =
                pass.sources.iter().partition(|id| late.contains(id));
            let (lines, values) = (sources(&early, &kept), names("value", &early));
            let (late_lines, late_values) = (names("line", &late), names("value", &late));
            let (outputs, evaluate) = (names("line", &stores), self.evaluate(&pass, &stores, &[]));
            let factor = self.stored_type(stores[0]);
            code.extend(match is_in_registers {
                _ if self.role == Role::Prologue => quote!(row.map_to_factor::<#factor, _>((#lines, window, number), #[inline(always)] move |#values| #evaluate);),
                true => quote!(row.map((#lines, #late_lines, #outputs), #[inline(always)] move |#values, #late_values| #evaluate);),
                false => quote!(row.map((#lines, #outputs), #[inline(always)] move |#values| #evaluate);),
            });
        }
        if variant == KernelVariant::Grouped {
            return self.grouped_rows(code);
        }
        if self.role == Role::Prologue {
            let body = quote!(#[inline(always)] move |row, number| { #code });
            return quote!(backend::factor_rows::<L>(&arguments.space, &arguments.schedule, window, #body););
        }
        if is_in_registers {
            let body = quote!(#[inline(always)] move |row| { #code });
            let turns = if variant == KernelVariant::Spread { 1 } else { ITEMS_IN_REGISTERS };
            return quote!(backend::register_rows::<L, #turns>(&arguments.space, &arguments.schedule, #body););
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

    /// Adds the row to the states of the `waiting` column reductions, once its own values for them are
    /// known. The sooner that is, the fewer registers the later passes hold.
    fn push_down_when_ready(&self, waiting: &mut Vec<StageId>) -> Option<TokenStream> {
        let pass = self.pass(&[], waiting, &[]);
        let is_line = |&id: &ValueId| matches!(self.extent(id), Extent::Full | Extent::PerColumn);
        (!waiting.is_empty() && pass.sources.iter().all(is_line)).then(|| {
            let reductions = std::mem::take(waiting);
            let (lines, values) = (names("line", &pass.sources), names("value", &pass.sources));
            let (folds, evaluate) = (self.folds(&reductions), self.evaluate(&pass, &[], &reductions));
            quote!(row.push_down((#lines, #folds), states, #[inline(always)] move |#values| (#evaluate).1);)
        })
    }

    /// A loop that runs `code` for each row of a group.
    fn grouped_rows(&self, code: TokenStream) -> TokenStream {
        let is_full = |&id: &ValueId| self.extent(id) == Extent::Full;
        let full: Vec<ValueId> = self.kernel.loads.iter().copied().filter(is_full).collect();
        let folds = self.folds(&self.kernel.column_reductions(self.graph));
        let arrays = names("array", &full);
        quote! {
            backend::grouped_rows::<L, _, _>(
                &arguments.space,
                &arguments.schedule,
                (#arrays, #folds),
                #[inline(always)] move |row, states| { #code },
            );
        }
    }
}

/// The lines from which `values` are read. One that is kept may also have a line that it is stored to.
fn sources(values: &[ValueId], kept: &[ValueId]) -> TokenStream {
    list(values.iter().map(|id| named(if kept.contains(id) { "kept" } else { "line" }, *id)))
}
