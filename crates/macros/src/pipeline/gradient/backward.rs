//! Walks the forward graph from its results back to its operands, and writes the stages on the way.

use kfuse_emit::{anchored, tokens::value_type};
use kfuse_plan::{DType, Derived, Extent, Graph, Precision, Size, StageId, Storage, ValueId, View};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{Error, Ident, Result};

use super::{
    marker_of, operands,
    slopes::{Role, Slope, slots},
    syntax::words,
    totals::{Shares, Term},
    varies,
};
use crate::pipeline::{
    body::{Binding, Body, Context, Destination},
    callees::Callee,
};

/// About as many instructions as a GPU runs while it stores an f32 and loads it again.
const MOST_RECOMPUTED: u32 = 24;

/// A value of the forward graph is a `ValueId` here, and one of the graph that is being built is an `Own`.
pub(super) struct Backward<'a> {
    pub body: Body<'a>,
    pub forward: &'a Callee,
    pub graph: &'a Graph,
    pub span: Span,
    copies: Vec<ValueId>,
    /// What is known so far of each forward value's gradient.
    pub shares: Vec<Shares>,
}

/// A value of the gradient's graph. As tokens, it is a read of that value.
#[derive(Clone, Copy)]
pub(super) struct Own(pub ValueId);

impl ToTokens for Own {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        format_ident!("__value_{}", self.0).to_tokens(tokens);
    }
}

impl Own {
    /// The name for a look-up in it.
    pub fn table(self) -> Ident {
        format_ident!("__whole_{}", self.0)
    }
}

/// An expression, with the instructions that its syntax does not show.
#[derive(Clone, Default)]
pub(super) struct Code {
    pub tokens: TokenStream,
    pub operations: u32,
}

impl From<TokenStream> for Code {
    fn from(tokens: TokenStream) -> Self {
        Self { tokens, operations: 0 }
    }
}

impl Code {
    pub fn map(self, wrap: impl FnOnce(TokenStream) -> TokenStream) -> Self {
        Self { tokens: wrap(self.tokens), ..self }
    }
}

impl<'a> Backward<'a> {
    /// Fills `body`, whose only callee is the forward pipeline. Its inputs are that one's, and then the
    /// gradient of each of the `results`, and then each value that is `kept`.
    pub fn run(
        mut body: Body<'a>,
        [results, kept]: [&[ValueId]; 2],
        named: &[Ident],
        span: Span,
    ) -> Result<Body<'a>> {
        let forward = &body.callees[0];
        let (graph, inputs) = (&forward.graph, forward.graph.inputs().count());
        let given: Vec<_> = kept.iter().copied().zip(inputs + results.len()..).collect();
        let name = |id: ValueId| graph.values[id].name.clone();
        let copies = body.inline_graph(0, (0..inputs).collect(), &given, name, span)?;
        for (id, frame) in graph.frames.iter().enumerate() {
            let members: Vec<ValueId> = frame.members.iter().map(|&it| copies[it]).collect();
            let first = graph.stages.iter().position(|stage| stage.frame == Some(id));
            first.into_iter().for_each(|stage| body.recipe.keep_shape(stage, &members));
        }
        let shares = vec![Shares::default(); graph.values.len()];
        let mut backward = Self { body, forward, graph, span, copies, shares };
        for (given, &result) in (inputs..).map(Own).zip(results) {
            backward.seed(result, given);
        }
        for value in (inputs..graph.values.len()).rev() {
            match graph.producer(value) {
                Some(stage) if graph.stages[stage].results[0] == value => {
                    backward.through_stage(stage)?
                }
                None if let Some(total) = backward.total(value)? => {
                    backward.through_view(value, total)?
                }
                _ => {}
            }
        }
        for (name, operand) in named.iter().zip(operands(graph, named)?) {
            let remedy = "no result depends smoothly on this operand: leave it out";
            let total = backward.total(operand)?.ok_or_else(|| Error::new(name.span(), remedy))?;
            let (marker, recipe) = (marker_of(graph, operand, span), &mut backward.body.recipe);
            let dtype = if marker.extent == Extent::Full {
                marker.dtype
            } else {
                Some(seen(graph, operand))
            };
            let (extent, label) = (recipe.graph().values[total.0].extent, label(graph, operand));
            recipe
                .output(&label, total.0, extent, dtype)
                .map_err(|why| Error::new(name.span(), why))?;
        }
        Ok(backward.body)
    }

    fn seed(&mut self, result: ValueId, given: Own) {
        let stage = self.graph.producer(result).expect("a result is a stage's");
        match self.graph.values[result].extent {
            Extent::Full => {
                self.body.recipe.match_shape(given.0, self.copies[result]);
                self.add_whole(result, given);
            }
            domain => self.add_term(result, Term { stage, domain, code: quote!(#given).into() }),
        }
    }

    fn through_stage(&mut self, id: StageId) -> Result<()> {
        let stage = &self.graph.stages[id];
        let totals = stage.results.iter().map(|&result| self.total(result));
        let totals: Vec<Option<Own>> = totals.collect::<Result<_>>()?;
        let seed = match (stage.product, stage.reduction, &totals[..]) {
            _ if totals.iter().all(Option::is_none) => return Ok(()),
            (Some(product), _, &[Some(total)]) => return self.through_product(id, product, total),
            (_, Some(reduction), _) => self.seed_of_terms(id, reduction, &totals)?,
            (.., &[Some(total)]) => {
                let total = if self.graph.follows_axes(id) { self.spread(total)? } else { total };
                quote!(#total).into()
            }
            _ => unreachable!("only a reduction has two results"),
        };
        let (slopes, slots) = (&self.forward.slopes.of_stage[id], slots(&self.forward.sources[id]));
        for (at, slope) in slopes.iter().enumerate() {
            let mut code = self.call(id, slope, seed.tokens.clone());
            code.operations += seed.operations;
            let term = Term { stage: id, domain: stage.domain, code };
            match slope.role {
                Role::Read(slot) => self.add_term(slots[slot].1, term),
                Role::LookUp(slot, access) => {
                    self.through_look_up(slots[slot].1, access, term, &slopes[at + 1])?
                }
                Role::Place(_) | Role::Score => {}
            }
        }
        Ok(())
    }

    /// The gradient's copy of a forward value.
    pub fn own(&self, value: ValueId) -> Own {
        Own(self.copies[value])
    }

    pub fn is_active(&self, value: ValueId) -> bool {
        self.forward.slopes.is_active[value]
    }

    /// The type in which stages see `value`.
    pub fn float(&self, value: ValueId) -> TokenStream {
        value_type(seen(self.graph, value))
    }

    /// A stage's `used` reads and tables, as a function takes them. `read` gives the code for a read.
    fn arguments(
        &self,
        stage: StageId,
        used: impl Iterator<Item = usize>,
        read: &dyn Fn(ValueId) -> TokenStream,
    ) -> Vec<TokenStream> {
        let source = &self.forward.sources[stage];
        let argument = |slot: usize| match slots(source)[slot].1 {
            value if slot >= source.arguments.len() => {
                let table = self.own(value).table();
                quote!(op::__table(#table))
            }
            // The stage would see a `bool`, and the function takes it as it is stored.
            value => {
                let (read, stored) = (read(value), self.float(value));
                quote!(#stored::from(#read))
            }
        };
        used.map(argument).collect()
    }

    pub fn call(&self, stage: StageId, slope: &Slope, leading: TokenStream) -> Code {
        // A sum down the columns gets a kernel of its own, for which what it reads would be stored.
        let is_apart = matches!(slope.role, Role::Read(slot)
            if !varies(self.graph.values[self.graph.stages[stage].reads[slot].value].extent)[0]);
        let read = |value| {
            if is_apart {
                self.recomputed(value, MOST_RECOMPUTED)
            } else {
                self.own(value).to_token_stream()
            }
        };
        let (path, function) = (&self.forward.path, format_ident!("__{}", slope.name));
        let arguments = self.arguments(stage, slope.uses.iter().copied(), &read);
        Code {
            tokens: quote!(#path::#function(#leading, #(#arguments),*)),
            operations: slope.operations,
        }
    }

    /// A forward stage's own expression, which for a reduction gives one term.
    pub fn expression(&self, stage: StageId) -> Code {
        let tokens = self.expression_of(stage, &|value| self.own(value).to_token_stream());
        Code { tokens, operations: self.graph.stages[stage].operations }
    }

    fn expression_of(&self, stage: StageId, read: &dyn Fn(ValueId) -> TokenStream) -> TokenStream {
        let (path, function) = (&self.forward.path, format_ident!("__stage_{stage}"));
        let arguments = self.arguments(stage, 0..slots(&self.forward.sources[stage]).len(), read);
        quote!(#path::#function(#(#arguments),*))
    }

    /// `value` from the one tensor that it comes from, where no rounding lies between and `budget` instructions do.
    fn recomputed(&self, value: ValueId, budget: u32) -> TokenStream {
        let (graph, found) = (self.graph, &self.graph.values[value]);
        let is_exact = found.extent == Extent::Full && found.storage == Storage::Fixed(DType::F32);
        let is_cheap = |&id: &StageId| {
            let stage = &graph.stages[id];
            let tensors = stage.read_values().filter(|&it| graph.broadcasts(it)).count();
            stage.is_element_wise()
                && stage.tables.is_empty()
                && tensors == 1
                && stage.operations < budget
                && !graph.follows_axes(id)
        };
        match graph.producer(value).filter(|_| is_exact).filter(is_cheap) {
            Some(id) => self.expression_of(id, &|it| {
                self.recomputed(it, budget - 1 - graph.stages[id].operations)
            }),
            None => self.own(value).to_token_stream(),
        }
    }

    fn parse(&mut self, tokens: TokenStream) -> Result<syn::Expr> {
        for word in words(tokens.clone()).iter().map(Ident::to_string) {
            let number = word.strip_prefix("__value_").or(word.strip_prefix("__whole_"));
            if let Some(value) = number.and_then(|it| it.parse().ok()) {
                self.body.bindings.insert(word, Binding { value, is_reference: false });
            }
        }
        syn::parse2(anchored(tokens, self.span))
    }

    /// A stage whose shape follows from what it reads. With no `dtype`, a float takes the precision's.
    pub fn stage(
        &mut self,
        name: &str,
        code: impl Into<Code>,
        dtype: Option<DType>,
    ) -> Result<Own> {
        self.stage_into(name, code.into(), Destination { dtype, ..Default::default() })
    }

    pub fn stage_into(&mut self, name: &str, code: Code, destination: Destination) -> Result<Own> {
        let (expression, operations) = (self.parse(code.tokens)?, code.operations);
        let destination = Destination { names: vec![name.into()], operations, ..destination };
        Ok(Own(self.body.stage(&expression, destination, self.span, &[])?[0]))
    }

    /// A stage in the shape of the term's. `around` may put a reduction or a scan round its expression.
    pub fn place(
        &mut self,
        name: &str,
        term: Term,
        dtype: Option<DType>,
        around: impl FnOnce(TokenStream) -> TokenStream,
    ) -> Result<Own> {
        let stage = term.stage;
        let placed = self.stage(name, self.filling_domain(term).map(around), dtype)?;
        self.share_shape(placed, stage);
        Ok(placed)
    }

    pub fn share_shape(&mut self, value: Own, forward: StageId) {
        let own = self.body.recipe.graph().producer(value.0).expect("it is a stage's");
        self.body.recipe.share(&[forward, own], &[]);
    }

    /// The term's code, which also reads its row or its column if nothing else in it varies with that.
    pub fn filling_domain(&self, Term { stage, domain, code }: Term) -> Code {
        let graph = self.body.recipe.graph();
        let read = words(code.tokens.clone()).into_iter();
        let read = read.filter_map(|word| word.to_string().strip_prefix("__value_")?.parse().ok());
        let extents =
            read.filter(|&it| !self.is_reduced(Own(it))).map(|it: ValueId| graph.values[it].extent);
        let (has, wants) = (varies(extents.fold(Extent::Scalar, Extent::join)), varies(domain));
        let lacks = |axis: usize| wants[axis] && !has[axis] && !self.graph.follows_axes(stage);
        let (row, column) =
            (lacks(0).then(|| quote!(let _ = row();)), lacks(1).then(|| quote!(let _ = column();)));
        code.map(|it| quote!(({ #row #column #it })))
    }

    /// Whether `value` comes from reductions along axes, and has their shape.
    fn is_reduced(&self, value: Own) -> bool {
        let graph = self.body.recipe.graph();
        graph
            .producer(value.0)
            .is_some_and(|it| graph.follows_axes(it) || graph.stages[it].axes().is_some())
    }

    /// `value` in a form that a stage of a wider shape can read.
    pub fn spread(&mut self, value: Own) -> Result<Own> {
        let is_stage = self.body.recipe.graph().producer(value.0).is_some();
        if is_stage && !self.is_reduced(value) { self.view(value, View::Same) } else { Ok(value) }
    }

    pub fn view(&mut self, source: Own, view: View) -> Result<Own> {
        let name = self.body.recipe.graph().values[source.0].name.clone();
        self.body.derive_once(&name, Derived::View(source.0, view), self.span).map(Own)
    }

    /// The views or indices that `call` gives.
    pub fn derived<const N: usize>(
        &mut self,
        names: [&str; N],
        call: TokenStream,
    ) -> Result<[Own; N]> {
        let (call, context) = (self.parse(call)?, Context { owner: names[0], hidden: &[] });
        let values = self.body.without_stage(&call, &names.map(String::from), context)?;
        Ok(std::array::from_fn(|at| Own(values.as_ref().expect("it takes no stage")[at])))
    }

    /// A length as an `i64`, which a shape may also be made of.
    pub fn length(&mut self, size: Size) -> Result<Own> {
        self.body.derive_once("a length", Derived::Number(size, DType::I64), self.span).map(Own)
    }
}

pub(super) fn seen(graph: &Graph, value: ValueId) -> DType {
    graph.values[value].storage.dtype(Precision::F32).seen()
}

/// The name of the gradient of `value`.
pub(super) fn label(graph: &Graph, value: ValueId) -> String {
    format!("d_{}", graph.values[value].name)
}
