//! Reads a pipeline's body into a graph, stage by stage.

use std::collections::HashMap;

use kfuse_plan::{
    Axis, DType, Fold, Graph, GraphError, Operator, Passing, Position, Product, Read, Reduction,
    StageId, StageSpec, ValueId,
};
use proc_macro2::{Span, TokenStream};
use syn::{Error, Expr, Ident, ItemFn, Result, Stmt, UnOp, ext::IdentExt, spanned::Spanned};

use super::{
    attention,
    callees::{self, Callee},
    doubles,
    expression::{self, Reader},
    inference::{self, Kind},
    op::Op,
    product,
    recipe::Recipe,
    reduction,
    signature::{Marker, Signature},
    update,
};

/// A stage's expression, and the name under which it sees each of its reads.
#[derive(Clone)]
pub(super) struct StageSource {
    pub expression: Expr,
    pub arguments: Vec<Argument>,
    pub tables: Vec<(Ident, ValueId)>,
    /// Whether it gives a `bool`, which is stored as a `u8`.
    pub is_bool: bool,
    /// Whether it only hands its arguments on to a stage of another pipeline.
    pub is_inlined: bool,
    /// That pipeline's place among the callees, and the stage there.
    pub origin: Option<(usize, StageId)>,
    /// Whether gradients take it for a constant.
    pub is_detached: bool,
    /// The `#[keep]` by which a forward pass hands its result to the gradient.
    pub keep: Option<Span>,
}

impl StageSource {
    pub fn new(expression: Expr, arguments: Vec<Argument>, tables: Vec<(Ident, ValueId)>) -> Self {
        let (is_bool, is_inlined, origin, is_detached, keep) = Default::default();
        Self { expression, arguments, tables, is_bool, is_inlined, origin, is_detached, keep }
    }
}

/// The expression around the one that is being read.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    /// The name of its stage.
    pub owner: &'a str,
    /// The names that it has bound, which no other stage can see.
    pub hidden: &'a [String],
}

#[derive(Clone)]
pub(super) struct Argument {
    pub name: Ident,
    pub read: Read,
    /// Whether the source writes `*name`.
    pub is_reference: bool,
}

/// What a name of the pipeline stands for.
#[derive(Clone, Copy)]
pub(super) struct Binding {
    pub value: ValueId,
    pub is_reference: bool,
}

/// How a statement stores its stage.
#[derive(Default)]
pub(super) struct Destination {
    pub names: Vec<String>,
    pub dtype: Option<DType>,
    /// The type that the signature gives it, if it is a result.
    pub declared: Option<DType>,
    pub is_bool: bool,
    pub overwrites: Option<ValueId>,
    pub cuts: Vec<String>,
    /// A reduction that the expression does not show.
    pub reduction: Option<Reduction>,
    /// A product that it does not show.
    pub product: Option<Product>,
    /// The instructions in functions that it calls, where they are known.
    pub operations: u32,
}

/// The first name that the pipeline does not know, and that may be misspelt.
pub(super) enum UnknownName {
    Variable(Ident),
    Reduction(Ident),
}

#[derive(Default)]
pub(super) struct Body<'a> {
    pub bindings: HashMap<String, Binding>,
    pub unknown_name: Option<UnknownName>,
    /// The type that the signature gives each name that the body returns.
    pub declared: HashMap<String, DType>,
    pub recipe: Recipe,
    pub sources: Vec<StageSource>,
    pub callees: &'a [Callee],
    pub is_double: bool,
}

/// The graph, each stage's source, and calls on a `builder` that make the same graph.
pub(super) fn parse(
    function: &ItemFn,
    signature: &Signature,
    callees: &[Callee],
    takes_lists: bool,
) -> Result<(Graph, Vec<StageSource>, TokenStream)> {
    let mut body = Body::new(signature, callees);
    if takes_lists {
        body.recipe.take_lists();
    }
    let (tail, statements) = match function.block.stmts.split_last() {
        Some((Stmt::Expr(tail, None), before)) if !signature.results.is_empty() => {
            (Some(tail), before)
        }
        _ => (None, &*function.block.stmts),
    };
    let returned = match tail {
        Some(Expr::Tuple(tuple)) => tuple.elems.iter().collect(),
        single => Vec::from_iter(single),
    };
    let declared = returned.into_iter().zip(&signature.results).filter_map(|(part, marker)| {
        Some((expression::plain_name(part)?.unraw().to_string(), marker.dtype?))
    });
    body.declared = declared.collect();
    statements.iter().try_for_each(|statement| body.statement(statement))?;
    match (tail, &*signature.results) {
        (Some(tail), markers) => body.results(tail, markers)?,
        (None, []) => {}
        (None, [first, ..]) => {
            return Err(Error::new(first.span, "end the body with this result, and no semicolon"));
        }
    }
    for (value, _) in kept(body.recipe.graph(), &body.sources) {
        body.recipe.round_as_result(value);
    }
    body.finish(function.sig.ident.span())
}

/// The result of each stage that has a `#[keep]`, and where that stands.
pub(super) fn kept(graph: &Graph, sources: &[StageSource]) -> Vec<(ValueId, Span)> {
    let stages = graph.stages.iter().zip(sources);
    stages.filter_map(|(stage, source)| Some((stage.results[0], source.keep?))).collect()
}

/// For each stage, the first that comes from the same stage of a called pipeline.
pub(super) fn twins(sources: &[StageSource]) -> Vec<StageId> {
    let first = |origin| sources.iter().position(|it| it.origin == Some(origin));
    sources.iter().enumerate().map(|(id, it)| it.origin.and_then(first).unwrap_or(id)).collect()
}

/// Whether `value` is a `bool`, or a view of one.
pub(super) fn is_bool(graph: &Graph, sources: &[StageSource], value: ValueId) -> bool {
    let root = graph.root(value);
    graph.values[root].is_bool || graph.producer(root).is_some_and(|stage| sources[stage].is_bool)
}

impl<'a> Body<'a> {
    /// A body with the inputs of `signature`, and no stages yet.
    pub fn new(signature: &Signature, callees: &'a [Callee]) -> Self {
        let mut body = Self { callees, is_double: signature.is_double, ..Self::default() };
        for parameter in &signature.parameters {
            let name = parameter.name.unraw().to_string();
            let (Marker { extent, dtype, is_bool, .. }, passing) =
                (parameter.marker, parameter.passing);
            let value = body.recipe.input(&name, extent, dtype, passing);
            if is_bool {
                body.recipe.mark_bool(value);
            }
            body.bindings
                .insert(name, Binding { value, is_reference: passing == Passing::InPlace });
        }
        body
    }

    pub fn finish(self, span: Span) -> Result<(Graph, Vec<StageSource>, TokenStream)> {
        let (graph, building) =
            self.recipe.finish().map_err(|error| refusal(&self.unknown_name, span, error))?;
        if self.is_double {
            doubles::check(&graph, span)?;
        }
        Ok((graph, self.sources, building))
    }

    pub fn refusal(&self, span: Span, cause: GraphError) -> Error {
        refusal(&self.unknown_name, span, cause)
    }

    /// The binding that `expression` consists of, if it is one name.
    pub fn named(&self, expression: &Expr) -> Option<(String, Binding)> {
        let name = expression::plain_name(expression)?.unraw().to_string();
        let binding = *self.bindings.get(&name)?;
        Some((name, binding))
    }

    /// The value that `expression` names, as `name` or `*name`, unless that is `hidden`.
    pub fn visible(&self, expression: &Expr, hidden: &[String]) -> Option<ValueId> {
        let (name, binding) = match expression {
            Expr::Unary(syn::ExprUnary { op: UnOp::Deref(_), expr, .. }) => {
                self.named(expr).filter(|it| it.1.is_reference)?
            }
            _ => self.named(expression)?,
        };
        (!hidden.contains(&name)).then_some(binding.value)
    }

    /// The value of an expression inside another. If it has none yet, it gets a stage or a view.
    pub fn value(&mut self, expression: &Expr, context: Context) -> Result<ValueId> {
        if let Some(value) = self.visible(expression, context.hidden) {
            return Ok(value);
        }
        let (names, span) = inner_name(expression, context.owner);
        if let Some(values) = self.without_stage(expression, &names, context)? {
            return Ok(values[0]);
        }
        Ok(self.stage(
            expression,
            Destination { names, ..Default::default() },
            span,
            context.hidden,
        )?[0])
    }

    /// The values for `names`, if `expression` is a view, or stands for several stages.
    pub fn without_stage(
        &mut self,
        expression: &Expr,
        names: &[String],
        context: Context,
    ) -> Result<Option<Vec<ValueId>>> {
        match (Op::of(expression), callees::call(expression)) {
            (Some(call), _) if let Some(values) = self.sorted(&call, names, context)? => {
                Ok(Some(values))
            }
            (Some(call), _) if let Some(value) = self.rolling(&call, names, context)? => {
                Ok(Some(vec![value]))
            }
            (Some(call), _) if call.name == "update" => Err(update::misuse(&call)),
            (Some(call), _) => self.derived(&call, names, context),
            (_, Some(call)) => self.inline(call, names, context).map(Some),
            _ => Ok(None),
        }
    }

    pub fn expect_names(&self, span: Span, count: usize, names: &[String]) -> Result<()> {
        let remedy = match count {
            _ if count == names.len() => return Ok(()),
            1 => "this gives one value: bind it to one name".into(),
            _ => format!("this gives {count} values: name each, as in `let (a, b) = …;`"),
        };
        Err(Error::new(span, remedy))
    }

    /// A stage that copies a derived value, so that it can be returned.
    pub fn copy(&mut self, value: ValueId, name: &str, span: Span) -> Result<ValueId> {
        let source = Ident::new("__source", span);
        self.bindings.insert(source.to_string(), Binding { value, is_reference: false });
        let destination = Destination { names: vec![name.into()], ..Default::default() };
        Ok(self.stage(&syn::parse_quote!(#source), destination, span, &[])?[0])
    }

    /// Adds the stage for `expression`, after one for each reduction inside it. It cannot see the
    /// `hidden` names, which belong to the expression around it.
    pub fn stage(
        &mut self,
        expression: &Expr,
        destination: Destination,
        span: Span,
        hidden: &[String],
    ) -> Result<Vec<ValueId>> {
        let reduced = reduction::parse(expression)?.filter(|_| destination.overwrites.is_none());
        let (mut reduction, expression) =
            reduced.map_or((destination.reduction, expression), |(r, e)| (Some(r), e));
        let owner = destination.names.first().map_or("_", String::as_str);
        let context = Context { owner, hidden };
        let call = product::operator(expression)
            .filter(|_| reduction.is_none() && destination.overwrites.is_none());
        let (product, own) = match (call, Op::of(expression)) {
            (Some((Operator::Attention, _)), Some(call)) => {
                Some(attention::parse(self, &call, context)?)
            }
            (Some((Operator::Int4Matmul, _)), Some(call)) => {
                Some(product::parse_int4(self, &call, context)?)
            }
            // The skeleton computes a product, so its stage has no expression of its own.
            (Some(call), _) => Some((product::parse(self, call, context)?, syn::parse_quote!(0.0))),
            (None, _) => None,
        }
        .unzip();
        let product = product.or(destination.product);
        let mut source = Reader::read(self, own.as_ref().unwrap_or(expression), context)?;
        if let Some(Reduction { axis, .. }) = reduction.filter(|it| it.fold.finds_place()) {
            let place = if axis == Axis::Row { Position::Column } else { Position::Term };
            let read = Read { value: self.recipe.position(place), window: None };
            source.arguments.push(Argument {
                name: quote::format_ident!("__column", span = expression.span()),
                read,
                is_reference: false,
            });
        }
        let tables: Vec<ValueId> = source.tables.iter().map(|&(_, value)| value).collect();
        let names: Vec<&str> = destination.names.iter().map(String::as_str).collect();
        let cuts: Vec<&str> = destination.cuts.iter().map(String::as_str).collect();
        let reads: Vec<Read> = source.arguments.iter().map(|argument| argument.read).collect();
        let Destination { mut dtype, declared, overwrites, .. } = destination;
        let kind = inference::infer(&source, self.recipe.graph(), &self.sources)?;
        let kind = match product.is_some() || reduction.is_some_and(|it| it.fold == Fold::Custom) {
            true => Kind::Single,
            false => doubles::kind(kind, dtype.or(declared), self.is_double),
        };
        reduction.iter_mut().try_for_each(|it| doubles::widen(it, kind, span))?;
        if self.is_double
            && kind == Kind::Single
            && overwrites.is_none()
            && reduction.is_none_or(Reduction::is_rounded)
        {
            dtype = dtype.or(declared).or(Some(DType::F32));
        }
        let is_integer = matches!(kind, Kind::Bool | Kind::Integer(_) | Kind::Literal);
        match &mut reduction {
            Some(Reduction { fold: fold @ Fold::Sum, .. })
                if is_integer || dtype.is_some_and(|it| !it.is_float()) =>
            {
                *fold = Fold::IntegerSum;
            }
            Some(Reduction { fold: Fold::Any | Fold::All, .. }) => source.is_bool = true,
            None if let Some(target) = overwrites => {
                source.is_bool = self.recipe.graph().values[target].is_bool
            }
            None if dtype.is_none() => {
                source.is_bool = destination.is_bool || kind == Kind::Bool;
                dtype = match kind {
                    _ if source.is_bool => Some(DType::U8),
                    Kind::Integer(found) => Some(found),
                    Kind::Double => Some(DType::F64),
                    Kind::Literal => declared.filter(|it| !it.is_float()).or(Some(DType::I32)),
                    _ => None,
                };
            }
            _ => {}
        }
        let estimate = super::operations::estimate(&source.expression);
        let is_copy = matches!(&source.arguments[..], [only]
            if only.read.window.is_none() && expression::plain_name(&source.expression) == Some(&only.name));
        let spec = StageSpec {
            names: &names,
            reads: &reads,
            tables: &tables,
            product,
            reduction,
            dtype,
            overwrites,
            update_rank: None,
            cuts: &cuts,
            operations: estimate.operations.saturating_add(destination.operations),
            has_unknown_loop: estimate.has_unknown_loop,
            is_copy,
        };
        let values = self.recipe.stage(spec).map_err(|error| self.refusal(span, error))?;
        if reduction.is_some_and(|it| it.in_order().is_some() || destination.reduction.is_some()) {
            let read: Vec<ValueId> = reads.iter().map(|read| read.value).collect();
            self.recipe.keep_shape(self.sources.len(), &read);
        }
        self.sources.push(source);
        Ok(values)
    }
}

/// The name of a value inside the stage `owner`, after the function that gives it; and its span.
pub(super) fn inner_name(expression: &Expr, owner: &str) -> (Vec<String>, Span) {
    let function = match expression::ungrouped(expression) {
        _ if let Some((module, _)) = callees::call(expression) => {
            module.segments.last().map(|it| it.ident.clone())
        }
        Expr::Call(call) if let Expr::Path(path) = expression::ungrouped(&call.func) => {
            path.path.segments.last().map(|it| it.ident.clone())
        }
        _ => None,
    };
    match function {
        Some(function) => (vec![format!("{owner}.{function}")], function.span()),
        None => (vec![format!("{owner}.inner")], expression.span()),
    }
}

/// A misspelt name counts as a constant or a function of the author's, which changes shapes, so the
/// graph objects before rustc can.
fn refusal(unknown_name: &Option<UnknownName>, span: Span, cause: GraphError) -> Error {
    let (name, doubt, otherwise) = match unknown_name {
        None => return Error::new(span, cause),
        Some(UnknownName::Variable(name)) => {
            (name, "operand or earlier stage of this pipeline: is it misspelt?", "a constant")
        }
        Some(UnknownName::Reduction(name)) => (
            name,
            "reduction: they end in sum, mean, max, min, mean_variance or, for rows, argmax",
            "a function of yours",
        ),
    };
    Error::new(name.span(), format!("`{name}` is no {doubt}\nIf it is {otherwise}, then {cause}"))
}
