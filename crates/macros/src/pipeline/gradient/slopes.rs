//! The derivatives of a pipeline's stages, as functions beside it.
//!
//! They stand in the author's module, where the stages' own names resolve. So a gradient can go through
//! a pipeline of another crate that uses private functions.

use kfuse_emit::anchored;
use kfuse_plan::{
    Counted, Derived, Extent, Fold, Graph, Operator, Position, Source, StageId, ValueId,
};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{Error, Expr, ExprCall, Ident, Pat, Result, visit_mut::VisitMut};

use super::{
    is_float, operands,
    syntax::{bound_in, is_look_up, look_ups, path_of, words},
    tangent::{Seed, tangent},
};
use crate::pipeline::{
    Pipeline,
    body::{self, StageSource},
    callees::{self, Callee},
    expression::plain_name,
    operations::estimate,
};

/// What a function gives. A number counts among its stage's reads, and then its tables.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// From the stage's gradient, that of a read.
    Read(usize),
    /// The same for the element that one look-up reads. The next function is its `Place`.
    LookUp(usize, Access),
    /// From the table's rows and columns, which element that is; or −1.
    Place(usize),
    /// From a gradient, a score and its place, the gradient of that score before attention adjusts it.
    Score,
}

/// What the syntax shows of a look-up's index.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// `(row(), …)`.
    OwnRow,
    /// `(name, column())`, for this read of one row's number.
    WholeRow(usize),
    Scattered,
}

#[derive(Clone)]
pub(super) struct Slope {
    pub name: String,
    pub role: Role,
    /// The reads and tables that it takes, after its role's own parameters.
    pub uses: Vec<usize>,
    pub operations: u32,
    code: TokenStream,
}

#[derive(Clone, Default)]
pub(in crate::pipeline) struct Slopes {
    /// Whether each value depends on an operand that the option names.
    pub(super) is_active: Vec<bool>,
    pub(super) of_stage: Vec<Vec<Slope>>,
}

/// Each read and then each table of a stage, with its name there.
pub(super) fn slots(source: &StageSource) -> Vec<(&Ident, ValueId)> {
    let reads = source.arguments.iter().map(|it| (&it.name, it.read.value));
    reads.chain(source.tables.iter().map(|(name, value)| (name, *value))).collect()
}

impl Role {
    fn slot(self) -> Option<usize> {
        match self {
            Self::Read(slot) | Self::LookUp(slot, _) | Self::Place(slot) => Some(slot),
            Self::Score => None,
        }
    }

    /// Its own parameters.
    fn parameters(self, span: Span) -> Vec<Ident> {
        let names: &[&str] = match self {
            Self::Place(_) => &["__rows", "__columns"],
            Self::Score => &["__seed", "__score", "__at"],
            _ => &["__seed"],
        };
        names.iter().map(|name| Ident::new(name, span)).collect()
    }
}

impl Slopes {
    /// Those on the way from the `named` operands to the results.
    pub fn new(
        graph: &Graph,
        sources: &[StageSource],
        callees: &[Callee],
        named: &[Ident],
        span: Span,
    ) -> Result<Self> {
        let (operands, mut is_active) = (operands(graph, named)?, Vec::new());
        for id in 0..graph.values.len() {
            let depends = match graph.producer(id) {
                Some(stage) => {
                    let mut read =
                        graph.stages[stage].read_values().chain(graph.stages[stage].random_reads());
                    !sources[stage].is_detached && read.any(|it| is_active[it])
                }
                None => graph.viewed(id).map_or(operands.contains(&id), |it| is_active[it]),
            };
            is_active.push(depends && is_float(graph, id));
        }
        let mut is_needed = vec![false; graph.values.len()];
        graph.outputs.iter().for_each(|output| is_needed[output.value] = true);
        let mut of_stage = vec![Vec::new(); graph.stages.len()];
        for (id, stage) in graph.stages.iter().enumerate().rev() {
            if !stage.results.iter().any(|&it| is_needed[it] && is_active[it]) {
                continue;
            }
            let (source, is_active) = (&sources[id], &*is_active);
            let mut finder = Finder { graph, id, source, is_active, span, found: Vec::new() };
            match source.origin {
                Some((callee, stage)) => finder.of_callee(&callees[callee], stage)?,
                None => finder.of_own()?,
            }
            let slots = slots(source);
            let read = finder.found.iter().filter_map(|it| Some(slots[it.role.slot()?].1));
            let factors = stage.product.iter().flat_map(|it| it.factors());
            read.chain(factors).for_each(|value| is_needed[graph.root(value)] = true);
            of_stage[id] = finder.found;
        }
        Ok(Self { is_active, of_stage })
    }

    /// The name of each function.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.of_stage.iter().flatten().map(|slope| &*slope.name)
    }
}

/// Finds one stage's slopes.
struct Finder<'a> {
    graph: &'a Graph,
    id: StageId,
    source: &'a StageSource,
    is_active: &'a [bool],
    span: Span,
    found: Vec<Slope>,
}

impl Finder<'_> {
    fn add(&mut self, role: Role, code: TokenStream, inner_operations: u32) -> Result<()> {
        let (slots, mentioned) = (slots(self.source), words(code.clone()));
        self.found.push(Slope {
            name: format!("slope_{}_{}", self.id, self.found.len()),
            role,
            uses: (0..slots.len()).filter(|&slot| mentioned.contains(slots[slot].0)).collect(),
            operations: estimate(&syn::parse2(code.clone())?).operations + inner_operations,
            code,
        });
        Ok(())
    }

    fn of_callee(&mut self, callee: &Callee, stage: StageId) -> Result<()> {
        let (own, theirs, path) = (slots(self.source), slots(&callee.sources[stage]), &callee.path);
        let factors = |graph: &Graph, id: StageId| -> Vec<ValueId> {
            graph.stages[id].product.iter().flat_map(|it| it.factors()).collect()
        };
        let pairs = own.iter().zip(&theirs).map(|(own, theirs)| (own.1, theirs.1));
        let mut pairs = pairs
            .chain(factors(self.graph, self.id).into_iter().zip(factors(&callee.graph, stage)));
        if let Some((_, missed)) =
            pairs.find(|it| self.is_active[it.0] && !callee.slopes.is_active[it.1])
        {
            let (name, owner) = (
                &callee.graph.values[missed].name,
                path.to_token_stream().to_string().replace(' ', ""),
            );
            let remedy = format!(
                "the gradient goes through `{name}` of `{owner}`: give that pipeline the option `gradient`, with each operand that this one needs"
            );
            return Err(Error::new_spanned(path, remedy));
        }
        for slope in &callee.slopes.of_stage[stage] {
            if slope.role.slot().is_none_or(|slot| self.is_active[own[slot].1]) {
                let function = format_ident!("__{}", slope.name, span = self.span);
                let used = slope.uses.iter().map(|&slot| own[slot].0.clone());
                let arguments = slope.role.parameters(self.span).into_iter().chain(used);
                let code = quote_spanned!(self.span=> #path::#function(#(#arguments),*));
                self.add(slope.role, code, slope.operations)?;
            }
        }
        Ok(())
    }

    fn of_own(&mut self) -> Result<()> {
        let (stage, source, span) = (&self.graph.stages[self.id], self.source, self.span);
        let refuse = |remedy: &str| Err(Error::new_spanned(&source.expression, remedy));
        let slots = slots(source);
        let active: Vec<usize> =
            (0..slots.len()).filter(|&it| self.is_active[slots[it].1]).collect();
        match stage.product {
            Some(product)
                if product.operator == Operator::Int4Matmul || product.pages.is_some() =>
            {
                return refuse(
                    "a product of 4-bit weights, or attention with pages, has no gradient",
                );
            }
            Some(_) if !active.is_empty() => {
                return refuse(
                    "attention has gradients for its queries, keys and values, and none for what its closures read",
                );
            }
            Some(product) if product.operator == Operator::Attention => return self.of_score(),
            _ if stage.reduction.is_some_and(|it| it.fold == Fold::Custom) => {
                return refuse(
                    "a fold of your own, or a rolling window, has no gradient: write it with the built-in scans and reductions",
                );
            }
            _ => {}
        }
        for &slot in &active {
            let Some(argument) = source.arguments.get(slot) else { continue };
            if argument.read.window.is_some() {
                return refuse("`window` has no gradient: read the neighbours with `op::offset`");
            }
            let code = tangent(&source.expression, Seed::Name(&argument.name), span)?;
            code.map_or(Ok(()), |code| self.add(Role::Read(slot), code, 0))?;
        }
        for (number, call) in look_ups(&source.expression).into_iter().enumerate() {
            let is_table = |&&slot: &&usize| plain_name(&call.args[0]) == Some(slots[slot].0);
            let Some(&slot) = active.iter().find(is_table) else { continue };
            if let Some(code) = tangent(&source.expression, Seed::LookUp(call), span)? {
                self.add(Role::LookUp(slot, self.access(call)), code, 0)?;
                self.add(Role::Place(slot), noting_place(&source.expression, number, span), 0)?;
            }
        }
        Ok(())
    }

    fn of_score(&mut self) -> Result<()> {
        let Expr::Call(scoring) = &self.source.expression else { unreachable!("it was built so") };
        let Expr::Closure(syn::ExprClosure { inputs, body, .. }) = &scoring.args[0] else {
            unreachable!("it was checked")
        };
        let (score, at, span) = (&inputs[0], &inputs[1], self.span);
        let found = match if let Pat::Type(typed) = score { &*typed.pat } else { score } {
            Pat::Ident(name) => tangent(body, Seed::Name(&name.ident), span)?,
            _ => None,
        };
        let found = found.unwrap_or(quote_spanned!(span=> 0.0));
        let code = quote_spanned!(span=> { let #score = __score; let #at = __at; #found });
        self.add(Role::Score, code, 0)
    }

    fn access(&self, call: &ExprCall) -> Access {
        let Some(Expr::Tuple(index)) = call.args.get(1).filter(|_| call.args.len() == 2) else {
            return Access::Scattered;
        };
        let hidden = bound_in(&self.source.expression);
        let read = |part: usize| {
            let name = plain_name(index.elems.get(part)?).filter(|&it| !hidden.contains(it))?;
            let slot = self.source.arguments.iter().position(|it| it.name == *name)?;
            Some((slot, &self.graph.values[self.source.arguments[slot].read.value]))
        };
        let is_column = read(1).is_some_and(|(_, value)| {
            value.source == Source::Position(Position::Column)
                || matches!(value.derived, Some(Derived::Index(_, Counted::Columns)))
        });
        match read(0) {
            Some((slot, row)) if is_column && row.extent == Extent::PerRow => {
                Access::WholeRow(slot)
            }
            Some((_, row)) if row.source == Source::Position(Position::Row) => Access::OwnRow,
            _ => Access::Scattered,
        }
    }
}

/// Code that runs `expression`, and gives the place that its look-up of this `number` reads.
fn noting_place(expression: &Expr, number: usize, span: Span) -> TokenStream {
    struct Noter(isize, Span);
    impl VisitMut for Noter {
        fn visit_expr_mut(&mut self, expression: &mut Expr) {
            let span = self.1;
            if let Expr::Call(call) = expression
                && is_look_up(call)
            {
                self.0 -= 1;
                if self.0 == -1 {
                    let place =
                        quote_spanned!(span=> ::kfuse::__private::skeleton::gradient::place);
                    let found = match call.args.iter().collect::<Vec<_>>()[1..] {
                        [index] => quote_spanned!(span=> #place(#index, __rows, __columns)),
                        [is_wanted, index] => {
                            quote_spanned!(span=> if #is_wanted { #place(#index, __rows, __columns) } else { -1 })
                        }
                        [is_wanted, start, column] => quote_spanned! {span=>
                            if #is_wanted && (0..__columns).contains(&(#column)) { #place((#start).wrapping_add(#column), __rows, __columns) } else { -1 }
                        },
                        _ => unreachable!("{:?} is no look-up", path_of(call)),
                    };
                    *expression = syn::parse_quote_spanned!(span=> ({ __found = #found; #call }));
                    return;
                }
            }
            syn::visit_mut::visit_expr_mut(self, expression);
        }
    }
    let mut expression = expression.clone();
    Noter(number as isize, span).visit_expr_mut(&mut expression);
    quote_spanned!(span=> { let mut __found = -1i64; let _ = #expression; __found })
}

/// The functions of a pipeline's slopes.
pub(in crate::pipeline) fn functions(pipeline: &Pipeline) -> TokenStream {
    let (graph, span) = (&pipeline.module.program.graph, pipeline.module.anchor);
    let visibility = anchored(callees::visibility(pipeline), span);
    let seen = |value| anchored(pipeline.module.seen_type(value), span);
    let mut functions = TokenStream::new();
    for (id, slopes) in pipeline.slopes.of_stage.iter().enumerate() {
        let (source, own) = (&pipeline.sources[id], seen(graph.stages[id].results[0]));
        let slots = slots(source);
        for Slope { name, role, uses, code, .. } in slopes {
            let read = role.slot().map_or(own.clone(), |slot| seen(slots[slot].1));
            let (leading, result) = match role {
                Role::Place(_) => {
                    (quote_spanned!(span=> __rows: i64, __columns: i64), quote_spanned!(span=> i64))
                }
                Role::Score => (
                    quote_spanned!(span=> __seed: f32, __score: f32, __at: ::kfuse::At),
                    read.clone(),
                ),
                _ => (quote_spanned!(span=> __seed: #own), read.clone()),
            };
            let parameters = uses.iter().map(|&slot| match (slots[slot].0, seen(slots[slot].1)) {
                (name, seen) if slot < source.arguments.len() => {
                    quote_spanned!(span=> #name: #seen)
                }
                (name, seen) => {
                    quote_spanned!(span=> #name: impl ::kfuse::__private::skeleton::Lookup<#seen>)
                }
            });
            let is_bool = |&&slot: &&usize| {
                slot < source.arguments.len()
                    && body::is_bool(graph, &pipeline.sources, slots[slot].1)
            };
            let bools = uses.iter().filter(is_bool).map(|&slot| slots[slot].0);
            let seed = (!matches!(role, Role::Place(_)))
                .then(|| quote_spanned!(span=> let __seed = __seed as #read;));
            let first = (!source.is_inlined)
                .then(|| quote_spanned!(span=> #(let #bools = #bools != 0;)* #seed));
            let statements =
                quote_spanned!(span=> #first let __result = #code; __result as #result);
            let body =
                quote_spanned!(pipeline.function.block.brace_token.span.join()=> { #statements });
            let (name, lints) = (pipeline.module.hidden(name), super::lints());
            let function = quote_spanned!(span=> #visibility fn #name(#leading, #(#parameters),*) -> #result #body);
            functions.extend(quote! {
                #[doc(hidden)]
                #[inline(always)]
                #[allow(unreachable_pub, non_snake_case, non_camel_case_types)]
                #lints
                #function
            });
        }
    }
    functions
}
