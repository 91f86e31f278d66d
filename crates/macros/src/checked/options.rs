//! The syntax of `#[checked(…)]`.

use syn::{
    Error, Expr, Ident, Result, Token, bracketed, parenthesized,
    parse::{Parse, ParseStream},
    punctuated::Punctuated,
};

#[derive(Default)]
pub(super) struct Options {
    pub sizes: Vec<Size>,
    pub arguments: Vec<Argument>,
    pub grid: Option<syn::Block>,
    pub reference: Option<syn::Block>,
    pub against: Option<Ident>,
    pub tolerance: Option<Expr>,
}

/// `n = 4096` or `n = 4096 step 32`.
pub(super) struct Size {
    pub name: Ident,
    pub usual: Expr,
    pub step: Option<Expr>,
}

/// A parameter's name, and its text, whose meaning depends on the parameter's type.
pub(super) struct Argument {
    pub name: Ident,
    pub value: Value,
}

pub(super) enum Value {
    /// `[m, n]`, `[n] in 0..256`, `out [n]` or `zeros [n]`.
    Array {
        role: Option<Ident>,
        shape: Vec<Expr>,
        range: Option<Box<Expr>>,
    },
    Other(Box<Expr>),
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let (mut options, mut seen) = (Self::default(), Vec::new());
        while !input.is_empty() {
            let key: Ident = input.parse()?;
            if seen.contains(&key) {
                return Err(Error::new(key.span(), format!("`{key}` is given twice")));
            }
            match &*key.to_string() {
                "sizes" => options.sizes = list(input)?,
                "arguments" => options.arguments = list(input)?,
                "reference" => options.reference = Some(assigned(input)?),
                "against" => options.against = Some(assigned(input)?),
                "tolerance" => options.tolerance = Some(assigned(input)?),
                "grid" => match assigned(input)? {
                    Expr::Unsafe(promise) => options.grid = Some(promise.block),
                    other => {
                        let remedy = "write `grid = unsafe { … }`: it vouches that the kernel's conditions hold for this grid and these arguments";
                        return Err(Error::new_spanned(other, remedy));
                    }
                },
                _ => {
                    let remedy = "use sizes, arguments, grid, reference, against or tolerance";
                    return Err(Error::new(key.span(), remedy));
                }
            }
            seen.push(key);
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }
}

fn list<T: Parse>(input: ParseStream) -> Result<Vec<T>> {
    let inner;
    parenthesized!(inner in input);
    Ok(Punctuated::<T, Token![,]>::parse_terminated(&inner)?.into_iter().collect())
}

fn assigned<T: Parse>(input: ParseStream) -> Result<T> {
    input.parse::<Token![=]>()?;
    input.parse()
}

impl Parse for Size {
    fn parse(input: ParseStream) -> Result<Self> {
        let (name, usual) = (input.parse()?, assigned(input)?);
        let step = match input.parse::<Option<Ident>>()? {
            Some(word) if word == "step" => Some(input.parse()?),
            Some(word) => return Err(Error::new(word.span(), "write `n = 4096 step 32`")),
            None => None,
        };
        Ok(Self { name, usual, step })
    }
}

impl Parse for Argument {
    fn parse(input: ParseStream) -> Result<Self> {
        let name = input.parse()?;
        input.parse::<Token![=]>()?;
        let is_role = |word: Ident| word == "out" || word == "zeros";
        let has_role = input.fork().parse().is_ok_and(is_role) && input.peek2(syn::token::Bracket);
        let role = has_role.then(|| input.parse()).transpose()?;
        if !input.peek(syn::token::Bracket) {
            return Ok(Self { name, value: Value::Other(input.parse()?) });
        }
        let axes;
        bracketed!(axes in input);
        let shape = Punctuated::<Expr, Token![,]>::parse_terminated(&axes)?.into_iter().collect();
        let range = input.parse::<Option<Token![in]>>()?.map(|_| input.parse()).transpose()?;
        Ok(Self { name, value: Value::Array { role, shape, range } })
    }
}
