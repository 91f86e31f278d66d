//! Reads a pipeline's statements into a graph.

use std::collections::HashMap;

use kfuse_plan::{
    DType, Fold, Graph, GraphBuilder, GraphError, Passing, Position, Read, Reduction, StageSpec,
    ValueId,
};
use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{
    BinOp, Error, Expr, Ident, ItemFn, Pat, Result, Stmt, UnOp, ext::IdentExt, spanned::Spanned,
};

use super::{
    expression::{self, Reader},
    optional, product,
    signature::{self, Marker, Signature},
    variant,
};

/// A stage's expression, and the name under which it sees each of its reads.
pub(super) struct StageSource {
    pub expression: Expr,
    pub arguments: Vec<Argument>,
    pub tables: Vec<(Ident, ValueId)>,
}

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
    pub overwrites: Option<ValueId>,
    pub cuts: Vec<String>,
}

/// The first name that the pipeline does not know, and that may be misspelt.
pub(super) enum Stranger {
    Variable(Ident),
    Reduction(Ident),
}

#[derive(Default)]
pub(super) struct Body {
    pub bindings: HashMap<String, Binding>,
    pub stranger: Option<Stranger>,
    builder: GraphBuilder,
    sources: Vec<StageSource>,
    building: TokenStream,
}

/// The graph, each stage's source, and calls on a `builder` that make the same graph.
pub(super) fn parse(
    function: &ItemFn,
    signature: &Signature,
) -> Result<(Graph, Vec<StageSource>, TokenStream)> {
    let mut body = Body::default();
    for parameter in &signature.parameters {
        let name = parameter.name.unraw().to_string();
        let (Marker { extent, dtype, .. }, passing) = (parameter.marker, parameter.passing);
        let value = body.builder.input(&name, extent, dtype, passing);
        let (extent, dtype) = (variant(extent), optional(dtype.map(variant)));
        let is_reference = passing == Passing::InPlace;
        let passing = variant(passing);
        body.building.extend(quote!(builder.input(#name, #extent, #dtype, #passing);));
        body.bindings.insert(name, Binding { value, is_reference });
    }
    let (tail, statements) = match function.block.stmts.split_last() {
        Some((Stmt::Expr(tail, None), before)) if !signature.results.is_empty() => {
            (Some(tail), before)
        }
        _ => (None, &*function.block.stmts),
    };
    statements.iter().try_for_each(|statement| body.statement(statement))?;
    match (tail, &*signature.results) {
        (Some(tail), markers) => body.results(tail, markers)?,
        (None, []) => {}
        (None, [first, ..]) => {
            return Err(Error::new(first.span, "end the body with this result, and no semicolon"));
        }
    }
    let graph = body.builder.finish();
    let graph = graph.map_err(|error| refusal(&body.stranger, function.sig.ident.span(), error))?;
    Ok((graph, body.sources, body.building))
}

impl Body {
    fn statement(&mut self, statement: &Stmt) -> Result<()> {
        match statement {
            Stmt::Local(local) => self.binding(local),
            Stmt::Expr(Expr::Assign(assign), _) => self.assignment(&assign.left, &assign.right),
            Stmt::Expr(Expr::Binary(binary), _) if let Some(op) = without_assignment(binary.op) => {
                let (left, right) = (&binary.left, &binary.right);
                let right = syn::parse_quote_spanned!(right.span()=> (#right));
                let value = syn::ExprBinary { op, right, ..binary.clone() };
                self.assignment(left, &value.into())
            }
            other => Err(Error::new_spanned(
                other,
                "a pipeline's statements are `let name = …;` and `*operand = …;`: move this inside a stage, or out of the pipeline",
            )),
        }
    }

    fn binding(&mut self, local: &syn::Local) -> Result<()> {
        let Some(syn::LocalInit { expr, diverge: None, .. }) = &local.init else {
            return Err(Error::new_spanned(local, "write a stage as `let name = …;`"));
        };
        let (pattern, dtype) = match &local.pat {
            Pat::Type(typed) => (&*typed.pat, Some(signature::dtype(&typed.ty)?)),
            pattern => (pattern, None),
        };
        let names = match pattern {
            Pat::Tuple(tuple) => tuple.elems.iter().map(stage_name).collect::<Result<_>>()?,
            single => vec![stage_name(single)?],
        };
        let cuts = local.attrs.iter().filter(|attribute| !attribute.path().is_ident("doc"));
        let cuts = cuts.map(cut_name).collect::<Result<_>>()?;
        let destination = Destination { names: Vec::clone(&names), dtype, overwrites: None, cuts };
        let values = self.stage(expr, destination, pattern.span(), &[])?;
        for (name, value) in names.into_iter().zip(values) {
            self.bindings.insert(name, Binding { value, is_reference: false });
        }
        Ok(())
    }

    fn assignment(&mut self, place: &Expr, value: &Expr) -> Result<()> {
        let target = match place {
            Expr::Unary(syn::ExprUnary { op: UnOp::Deref(_), expr, .. }) => self.named(expr),
            _ => None,
        };
        let Some((name, binding)) = target else {
            let remedy =
                "assign only to a `&mut` operand, as `*name = …;`; otherwise use a new `let`";
            return Err(Error::new_spanned(place, remedy));
        };
        let overwrites = Some(binding.value);
        let destination =
            Destination { names: vec![name.clone()], overwrites, ..Default::default() };
        let value = self.stage(value, destination, place.span(), &[])?[0];
        self.bindings.insert(name, Binding { value, is_reference: true });
        Ok(())
    }

    fn results(&mut self, tail: &Expr, markers: &[Marker]) -> Result<()> {
        if let [marker] = markers {
            let graph = self.builder.graph();
            let is_fresh = |value| graph.producer(value).is_some() && !graph.is_visible(value);
            let value = match self.named(tail) {
                Some((_, binding)) if is_fresh(binding.value) => binding.value,
                _ => {
                    let destination =
                        Destination { names: vec!["out".into()], ..Default::default() };
                    self.stage(tail, destination, tail.span(), &[])?[0]
                }
            };
            return self.output("out", value, marker);
        }
        let remedy = "several results are a tuple of stages' names, one for each in the signature";
        let parts = match tail {
            Expr::Tuple(tuple) if tuple.elems.len() == markers.len() => &tuple.elems,
            _ => return Err(Error::new_spanned(tail, remedy)),
        };
        parts.iter().zip(markers).try_for_each(|(part, marker)| {
            let (name, binding) =
                self.named(part).ok_or_else(|| Error::new_spanned(part, remedy))?;
            self.output(&name, binding.value, marker)
        })
    }

    fn output(&mut self, name: &str, value: ValueId, marker: &Marker) -> Result<()> {
        let Marker { extent, dtype, span } = *marker;
        let outcome = self.builder.output(name, value, extent, dtype);
        outcome.map_err(|error| refusal(&self.stranger, span, error))?;
        let (extent, dtype) = (variant(extent), optional(dtype.map(variant)));
        self.building.extend(quote!(builder.output(#name, #value, #extent, #dtype)?;));
        Ok(())
    }

    /// The value that stands for `position`.
    pub fn position(&mut self, position: Position) -> ValueId {
        let named = variant(position);
        self.building.extend(quote!(builder.position(#named);));
        self.builder.position(position)
    }

    /// The binding that `expression` consists of, if it is one name.
    pub fn named(&self, expression: &Expr) -> Option<(String, Binding)> {
        let name = expression::plain_name(expression)?.unraw().to_string();
        let binding = *self.bindings.get(&name)?;
        Some((name, binding))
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
        let reduced =
            expression::reduction(expression)?.filter(|_| destination.overwrites.is_none());
        let (reduction, expression) = reduced.map_or((None, expression), |(r, e)| (Some(r), e));
        let owner = destination.names.first().map_or("_", String::as_str);
        let call = product::operator(expression)
            .filter(|_| reduction.is_none() && destination.overwrites.is_none());
        let product = call.map(|call| product::parse(self, call, hidden)).transpose()?;
        // The skeleton computes a product, so its stage has no expression of its own.
        let nothing = syn::parse_quote!(0.0);
        let mut source = Reader::read(
            self,
            if product.is_some() { &nothing } else { expression },
            owner,
            hidden,
        )?;
        if reduction.is_some_and(|reduction| reduction.fold == Fold::ArgMax) {
            let read = Read { value: self.position(Position::Column), window: None };
            source.arguments.push(Argument {
                name: quote::format_ident!("__column"),
                read,
                is_reference: false,
            });
        }
        let tables: Vec<ValueId> = source.tables.iter().map(|&(_, value)| value).collect();
        let names: Vec<&str> = destination.names.iter().map(String::as_str).collect();
        let cuts: Vec<&str> = destination.cuts.iter().map(String::as_str).collect();
        let reads: Vec<Read> = source.arguments.iter().map(|argument| argument.read).collect();
        let Destination { dtype, overwrites, .. } = destination;
        let spec = StageSpec {
            names: &names,
            reads: &reads,
            tables: &tables,
            product,
            reduction,
            dtype,
            overwrites,
            cuts: &cuts,
            operations: super::operations::estimate(&source.expression),
        };
        let values =
            self.builder.stage(spec).map_err(|error| refusal(&self.stranger, span, error))?;
        let spec = spec_tokens(spec);
        self.building.extend(quote!(builder.stage(#spec)?;));
        self.sources.push(source);
        Ok(values)
    }
}

/// A misspelt name counts as a constant or a function of the author's, which changes shapes, so the
/// graph objects before rustc can.
fn refusal(stranger: &Option<Stranger>, span: Span, cause: GraphError) -> Error {
    let (name, doubt, otherwise) = match stranger {
        None => return Error::new(span, cause),
        Some(Stranger::Variable(name)) => {
            (name, "operand or earlier stage of this pipeline: is it misspelt?", "a constant")
        }
        Some(Stranger::Reduction(name)) => (
            name,
            "reduction: they end in sum, mean, max, min, mean_variance or, for rows, argmax",
            "a function of yours",
        ),
    };
    Error::new(name.span(), format!("`{name}` is no {doubt}\nIf it is {otherwise}, then {cause}"))
}

fn stage_name(pattern: &Pat) -> Result<String> {
    match pattern {
        Pat::Ident(name) if name.mutability.is_none() && name.by_ref.is_none() => {
            Ok(name.ident.unraw().to_string())
        }
        Pat::Wild(_) => Ok("_".into()),
        _ => Err(Error::new_spanned(pattern, "a stage binds a plain name, which never changes")),
    }
}

fn cut_name(attribute: &syn::Attribute) -> Result<String> {
    let name = match &attribute.meta {
        syn::Meta::Path(path) if path.is_ident("cut") => return Ok("cut".into()),
        syn::Meta::List(list) if list.path.is_ident("cut") => list.parse_args::<Ident>()?,
        _ => {
            return Err(Error::new_spanned(
                attribute,
                "a stage takes only `#[cut]` or `#[cut(name)]`",
            ));
        }
    };
    if ["fused", "unfused", "auto", "split"].iter().any(|taken| name == taken) {
        return Err(Error::new(name.span(), "this is the name of a built-in plan: choose another"));
    }
    Ok(name.to_string())
}

fn without_assignment(op: BinOp) -> Option<BinOp> {
    let span = op.span();
    Some(match op {
        BinOp::AddAssign(_) => BinOp::Add(syn::Token![+](span)),
        BinOp::SubAssign(_) => BinOp::Sub(syn::Token![-](span)),
        BinOp::MulAssign(_) => BinOp::Mul(syn::Token![*](span)),
        BinOp::DivAssign(_) => BinOp::Div(syn::Token![/](span)),
        _ => return None,
    })
}

fn spec_tokens(spec: StageSpec) -> TokenStream {
    let plan = quote!(::kfuse::__private::plan);
    let StageSpec { names, tables, cuts, operations, .. } = spec;
    let product = optional(spec.product.map(product::tokens));
    let reads = spec.reads.iter().map(|&Read { value, window }| {
        let window = optional(window.map(|window| {
            let (radius, edge) = (window.radius, variant(window.edge));
            quote!(#plan::Window { radius: #radius, edge: #edge })
        }));
        quote!(#plan::Read { value: #value, window: #window })
    });
    let reduction = optional(spec.reduction.map(|Reduction { axis, fold }| {
        let (axis, fold) = (variant(axis), variant(fold));
        quote!(#plan::Reduction { axis: #axis, fold: #fold })
    }));
    let dtype = optional(spec.dtype.map(variant));
    let overwrites = optional(spec.overwrites.map(|value| quote!(#value)));
    quote!(#plan::StageSpec {
        names: &[#(#names),*],
        reads: &[#(#reads),*],
        tables: &[#(#tables),*],
        product: #product,
        reduction: #reduction,
        dtype: #dtype,
        overwrites: #overwrites,
        cuts: &[#(#cuts),*],
        operations: #operations,
    })
}
