//! The lengths of a tensor's axes.

use std::{fmt, ops::Deref, str::FromStr};

use crate::{Error, Result, error, require};

/// The most axes of a tensor.
pub const MAX_RANK: usize = 8;
/// The most elements of a tensor or a view, an axis of length 0 counting as 1.
pub const MAX_ELEMENTS: usize = 1 << 40;

/// The lengths of a tensor's axes, within the limits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub(super) rank: usize,
    pub(super) lengths: [usize; MAX_RANK],
}

impl Shape {
    /// No axes.
    pub const SCALAR: Self = Self { rank: 0, lengths: [0; MAX_RANK] };

    /// Checks `lengths` against the limits.
    pub fn new(lengths: &[usize]) -> Result<Self> {
        require!(
            lengths.len() <= MAX_RANK,
            "a tensor has at most {MAX_RANK} axes, not {}: merge some",
            lengths.len()
        );
        let count =
            lengths.iter().try_fold(1usize, |count, &length| count.checked_mul(length.max(1)));
        require!(
            count.is_some_and(|count| count <= MAX_ELEMENTS),
            "shape {lengths:?} is too large: a tensor has at most 2^40 elements"
        );
        let mut shape = Self { rank: lengths.len(), ..Self::default() };
        shape.lengths[..lengths.len()].copy_from_slice(lengths);
        Ok(shape)
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.iter().product()
    }

    /// The shape that both broadcast to, by NumPy's rules.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        let (mut longer, shorter) =
            if self.rank >= other.rank { (*self, other) } else { (*other, self) };
        for (length, &other) in
            longer.lengths[..longer.rank].iter_mut().rev().zip(shorter.iter().rev())
        {
            match (*length, other) {
                (1, _) => *length = other,
                (_, 1) => {}
                _ if *length == other => {}
                _ => return None,
            }
        }
        Some(longer)
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.lengths[..self.rank]
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}", &**self)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for Shape {
    type Err = Error;

    /// Reads `1024`, `16384x4096`, `1e6`, `1M` or `4Kix4Ki`.
    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split(['x', 'X', '×']).map(|part| part.trim().replace('_', ""));
        let lengths = parts.map(|part| {
            require!(
                !part.starts_with('0') || part.len() == 1 || part.starts_with("0."),
                "`{part}` starts with a zero, as if a comma grouped digits. A comma parts two shapes: write 1024, not 1,024"
            );
            parse_length(&part.to_lowercase()).ok_or_else(|| {
                error!(
                    Input,
                    "`{text}` is no shape of at most 2^40 elements: write 1024, 1e6, 1M or 16384x4096"
                )
            })
        });
        Self::new(&lengths.collect::<Result<Vec<_>>>()?)
    }
}

/// A whole number, perhaps with an exponent or a decimal or binary prefix.
fn parse_length(text: &str) -> Option<usize> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let scientific = |exponent: &str| format!("{digits}{exponent}").parse::<f64>().ok();
    let length = match &text[digits.len()..] {
        "" => scientific("")?,
        "k" => scientific("e3")?,
        "m" => scientific("e6")?,
        "g" => scientific("e9")?,
        "ki" => scientific("")? * f64::from(1 << 10),
        "mi" => scientific("")? * f64::from(1 << 20),
        "gi" => scientific("")? * f64::from(1 << 30),
        _ => return None,
    };
    // Where a point groups digits, `1.000` is a thousand.
    let is_grouped = digits == text && text.contains('.') && !text.contains('e');
    (length >= 0.0 && length.fract() == 0.0 && !is_grouped).then_some(length as usize)
}
