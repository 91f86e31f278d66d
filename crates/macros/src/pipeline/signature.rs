//! A pipeline's parameters and results. Their types are markers, read by name.

use kfuse_plan::{DType, Extent, Passing};
use proc_macro2::Span;
use syn::{Error, Ident, Result, ReturnType, Type, spanned::Spanned};

use crate::target::{outer_type, parameter_name};

#[derive(Clone)]
pub(super) struct Signature {
    pub parameters: Vec<Parameter>,
    pub results: Vec<Marker>,
    /// Whether it has `precisions(f64)`.
    pub is_double: bool,
}

#[derive(Clone)]
pub(super) struct Parameter {
    pub name: Ident,
    pub marker: Marker,
    pub passing: Passing,
    pub attributes: Vec<syn::Attribute>,
}

#[derive(Clone, Copy)]
pub(super) struct Marker {
    pub extent: Extent,
    pub dtype: Option<DType>,
    /// Whether its `u8`s stand for `bool`s.
    pub is_bool: bool,
    pub span: Span,
}

impl Signature {
    pub fn parse(signature: &syn::Signature, is_double: bool) -> Result<Self> {
        if !signature.generics.params.is_empty() {
            let remedy = "a pipeline has no generics: the precision chooses its types";
            return Err(Error::new_spanned(&signature.generics, remedy));
        }
        let qualifiers = [
            signature.unsafety.map(|token| token.span),
            signature.asyncness.map(|token| token.span),
            signature.constness.map(|token| token.span),
        ];
        if let Some(span) = qualifiers.into_iter().flatten().next() {
            return Err(Error::new(span, "a pipeline is a plain `fn`: remove this"));
        }
        let mut parameters: Vec<Parameter> =
            signature.inputs.iter().map(parameter).collect::<Result<_>>()?;
        for Parameter { marker, .. } in &mut parameters {
            marker.dtype = marker.dtype.or(is_double.then_some(DType::F64));
        }
        let results = match &signature.output {
            ReturnType::Default => Vec::new(),
            ReturnType::Type(_, returned) => match &**returned {
                Type::Tuple(tuple) => tuple.elems.iter().map(marker).collect::<Result<_>>()?,
                single => vec![marker(single)?],
            },
        };
        Ok(Self { parameters, results, is_double })
    }
}

/// The element type that `ty` names.
pub(super) fn dtype(ty: &Type) -> Result<DType> {
    let name = outer_type(ty).filter(|(_, inner)| inner.is_none()).map(|(name, _)| name);
    let found = DType::ALL.iter().find(|dtype| name.is_some_and(|name| name == dtype.name()));
    let remedy = "name an element type: f32, f16, bf16, f64, e4m3, e5m2, bool, or an integer of 8 to 64 bits";
    found.copied().ok_or_else(|| Error::new_spanned(ty, remedy))
}

/// A value of `extent`, whose `element` type may be named.
fn typed(extent: Extent, element: Option<&Type>, span: Span) -> Result<Marker> {
    let is_bool = element.and_then(outer_type).is_some_and(|(name, _)| name == "bool");
    let dtype = if is_bool { Some(DType::U8) } else { element.map(dtype).transpose()? };
    Ok(Marker { extent, dtype, is_bool, span })
}

fn marker(ty: &Type) -> Result<Marker> {
    let extents = [Extent::Full, Extent::PerRow, Extent::PerColumn, Extent::Scalar];
    if let Some((name, element)) = outer_type(ty)
        && let Some(extent) = extents.into_iter().find(|extent| name == extent.name())
    {
        return typed(extent, element, ty.span());
    }
    let remedy = "expected `Tensor`, `PerRow`, `PerColumn` or `Scalar`; a parameter may also be `&mut` one of these, or a number such as `f32`";
    Err(Error::new_spanned(ty, remedy))
}

fn parameter(argument: &syn::FnArg) -> Result<Parameter> {
    let (name, given) = parameter_name(argument)?;
    let (marker, passing) =
        match (&*given.ty, typed(Extent::Scalar, Some(&given.ty), given.ty.span())) {
            (Type::Reference(reference), _) if reference.mutability.is_some() => {
                (marker(&reference.elem)?, Passing::InPlace)
            }
            (_, Ok(number)) => (number, Passing::ByValue),
            (ty, Err(_)) => (marker(ty)?, Passing::Read),
        };
    Ok(Parameter { name: name.clone(), marker, passing, attributes: given.attrs.clone() })
}
