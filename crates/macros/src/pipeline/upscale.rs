//! Reads the options `upscale` and `crop` of a `conv2d`.

use kfuse_plan::Upscale;
use syn::{Error, Expr, ExprAssign, Result};

use super::expression::{plain_name, ungrouped};

const NAMES: [&str; 2] = ["upscale", "crop"];
/// Keeps an upscaled length within 32 bits, with room to spare.
const MOST: u32 = 1 << 16;
const USAGE: &str = "write `upscale = 2` or `upscale = (2, 2)`, and then perhaps `crop = ((top, bottom), (left, right))`, with literals of up to 65536; a third entry, in front, is for the depth";

/// The option that `argument` is, if it is one of the two.
pub(super) fn option(argument: &Expr) -> Option<(usize, &ExprAssign)> {
    let Expr::Assign(assign) = argument else { return None };
    let name = plain_name(&assign.left)?;
    Some((NAMES.iter().position(|it| name == it)?, assign))
}

pub(super) fn parse<'a>(arguments: impl Iterator<Item = &'a Expr>) -> Result<Option<Upscale>> {
    let mut given = [None; 2];
    for (index, assign) in arguments.filter_map(option) {
        if given[index].replace(&*assign.right).is_some() {
            return Err(misuse(&assign.left));
        }
    }
    let [Some(factors), crops] = given else {
        return given[1].map(|it| Err(misuse(it))).transpose();
    };
    let factors = match ungrouped(factors) {
        Expr::Tuple(_) => entries(factors, 2..=3)?,
        both => vec![both; 2],
    };
    let (mut upscale, first) = (Upscale { factors: [1; 3], crops: [[0; 2]; 3] }, 3 - factors.len());
    for (own, factor) in upscale.factors[first..].iter_mut().zip(&factors) {
        *own = number(factor, 1)?;
    }
    let crops = crops.map(|it| entries(it, factors.len()..=factors.len())).transpose()?;
    for (own, pair) in upscale.crops[first..].iter_mut().zip(crops.into_iter().flatten()) {
        let pair = entries(pair, 2..=2)?;
        *own = [number(pair[0], 0)?, number(pair[1], 0)?];
    }
    Ok(Some(upscale))
}

fn misuse(expression: &Expr) -> Error {
    Error::new_spanned(expression, USAGE)
}

fn entries(expression: &Expr, counts: std::ops::RangeInclusive<usize>) -> Result<Vec<&Expr>> {
    match ungrouped(expression) {
        Expr::Tuple(all) if counts.contains(&all.elems.len()) => Ok(all.elems.iter().collect()),
        other => Err(misuse(other)),
    }
}

fn number(expression: &Expr, least: u32) -> Result<u32> {
    let found = match ungrouped(expression) {
        Expr::Lit(syn::ExprLit { lit: syn::Lit::Int(number), .. }) => number.base10_parse().ok(),
        _ => None,
    };
    found.filter(|it| (least..=MOST).contains(it)).ok_or_else(|| misuse(expression))
}
