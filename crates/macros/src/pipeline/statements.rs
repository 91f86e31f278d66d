//! Reads a pipeline's `let`s, its assignments and its results.

use kfuse_plan::{DType, ValueId};
use syn::{
    BinOp, Error, Expr, Ident, Pat, Result, Stmt, Type, UnOp, ext::IdentExt, spanned::Spanned,
};

use super::{
    body::{Binding, Body, Context, Destination},
    expression::ungrouped,
    inference::Kind,
    op::Op,
    reduction,
    signature::{self, Marker},
};

impl Body<'_> {
    pub fn statement(&mut self, statement: &Stmt) -> Result<()> {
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
        let (pattern, ty) = match &local.pat {
            Pat::Type(typed) => (&*typed.pat, Some(&*typed.ty)),
            pattern => (pattern, None),
        };
        let names: Vec<String> = match pattern {
            Pat::Tuple(tuple) => tuple.elems.iter().map(stage_name).collect::<Result<_>>()?,
            single => vec![stage_name(single)?],
        };
        let types: Vec<Option<&Type>> = match ty {
            Some(Type::Tuple(tuple)) if tuple.elems.len() == names.len() => {
                tuple.elems.iter().map(Some).collect()
            }
            one => vec![one; names.len()],
        };
        let (mut detach, mut keep, mut cuts) = (None, None, Vec::new());
        for attribute in local.attrs.iter().filter(|it| !it.path().is_ident("doc")) {
            match &attribute.meta {
                syn::Meta::Path(path) if path.is_ident("detach") => detach = Some(attribute),
                syn::Meta::Path(path) if path.is_ident("keep") => keep = Some(path.span()),
                _ => cuts.push(cut_name(attribute)?),
            }
        }
        let values = self.bound(expr, &names, &types, &cuts, pattern)?;
        for (name, value) in names.into_iter().zip(values) {
            let graph = self.recipe.graph();
            if let Some(detach) = detach {
                let remedy = "a view is no stage: detach what it views, or a `let` that copies it";
                let stage = graph.producer(value).ok_or_else(|| Error::new_spanned(detach, remedy));
                self.sources[stage?].is_detached = true;
            }
            if let Some(span) = keep {
                let remedy = "only a product, a convolution, a pooling or attention is kept: give that call a `let` of its own, and keep that";
                let stage = graph.producer(value).filter(|&it| graph.stages[it].product.is_some());
                self.sources[stage.ok_or_else(|| Error::new(span, remedy))?].keep = keep;
            }
            self.bindings.insert(name, Binding { value, is_reference: false });
        }
        Ok(())
    }

    /// The value for each of `names`.
    fn bound(
        &mut self,
        expression: &Expr,
        names: &[String],
        types: &[Option<&Type>],
        cuts: &[String],
        pattern: &Pat,
    ) -> Result<Vec<ValueId>> {
        let context = Context { owner: names.first().map_or("_", String::as_str), hidden: &[] };
        // A type or a cut needs a stage, which then copies what is one value.
        let is_plain = cuts.is_empty() && types.iter().all(Option::is_none);
        if (is_plain || names.len() > 1)
            && let Some(values) = self.without_stage(expression, names, context)?
        {
            let remedy =
                "these names take no type and no cut: give one to a `let` that copies a name";
            return if is_plain { Ok(values) } else { Err(Error::new_spanned(pattern, remedy)) };
        }
        if names.len() > 1 && reduction::parse(expression)?.is_none() {
            let parts = (0..names.len()).map(|at| {
                let part = part_of(expression, at, names.len());
                Ok(self.bound(&part, &names[at..=at], &types[at..=at], cuts, pattern)?[0])
            });
            return parts.collect();
        }
        let ty = types.first().copied().flatten();
        let is_bool = ty.is_some_and(|ty| Kind::named(ty) == Kind::Bool);
        let dtype = ty.filter(|_| !is_bool).map(signature::dtype).transpose()?;
        let declared = self.declared.get(context.owner).copied();
        let destination = Destination {
            names: names.to_vec(),
            dtype,
            declared,
            is_bool,
            cuts: cuts.to_vec(),
            ..Default::default()
        };
        self.stage(expression, destination, pattern.span(), &[])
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
        let value = match Op::of(value).filter(|call| call.name == "update") {
            Some(call) => self.update(&call, &name, binding.value)?,
            None => self.stage(value, destination, place.span(), &[])?[0],
        };
        self.bindings.insert(name, Binding { value, is_reference: true });
        Ok(())
    }

    pub fn results(&mut self, tail: &Expr, markers: &[Marker]) -> Result<()> {
        // A tuple of one gives that result its stage's name.
        if let ([marker], false) = (markers, matches!(tail, Expr::Tuple(_))) {
            let names = vec!["out".to_owned()];
            let known = match self.named(tail) {
                Some((_, binding)) => Some(binding.value),
                None => self
                    .without_stage(tail, &names, Context { owner: "out", hidden: &[] })?
                    .map(|it| it[0]),
            };
            let graph = self.recipe.graph();
            let value = match known {
                Some(value) if graph.producer(value).is_some() && !graph.is_visible(value) => value,
                Some(value) if graph.values[value].derived.is_some() => {
                    self.copy(value, "out", tail.span())?
                }
                _ => {
                    // A sum's terms may come from a function, which shows no type.
                    let (is_reduced, declared) = (reduction::parse(tail)?.is_some(), marker.dtype);
                    let dtype = declared.filter(|&it| is_reduced && it == DType::I64);
                    let destination = Destination {
                        names,
                        dtype,
                        declared,
                        is_bool: marker.is_bool,
                        ..Default::default()
                    };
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
            let (name, Binding { mut value, .. }) =
                self.named(part).ok_or_else(|| Error::new_spanned(part, remedy))?;
            if self.recipe.graph().values[value].derived.is_some() {
                value = self.copy(value, &name, part.span())?;
            }
            self.output(&name, value, marker)
        })
    }

    pub fn output(&mut self, name: &str, value: ValueId, marker: &Marker) -> Result<()> {
        if super::body::is_bool(self.recipe.graph(), &self.sources, value) {
            self.recipe.mark_bool(value);
        }
        let outcome = self.recipe.output(name, value, marker.extent, marker.dtype);
        outcome.map_err(|error| self.refusal(marker.span, error))
    }
}

/// Part `at` of a tuple of `count`. Fused, the compiler computes what the parts share once.
fn part_of(tuple: &Expr, at: usize, count: usize) -> Expr {
    match ungrouped(tuple) {
        Expr::Tuple(tuple) if tuple.elems.len() == count => tuple.elems[at].clone(),
        _ => {
            let part = Ident::new("__part", tuple.span());
            let names = (0..count)
                .map(|index| if index == at { quote::quote!(#part) } else { quote::quote!(_) });
            syn::parse_quote_spanned!(tuple.span()=> { let (#(#names),*) = #tuple; #part })
        }
    }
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
                "a stage takes only `#[cut]`, `#[cut(name)]`, `#[detach]` or `#[keep]`",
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
