//! Reductions: which elements are combined, and how.

use crate::{DType, Extent, ValueId, indexing::axis_in};

/// A reduction: what is combined, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    /// Which elements go into one result.
    pub axis: Axis,
    /// How they are combined.
    pub fold: Fold,
}

/// Which elements go into one result of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// All of them.
    Whole,
    /// Those of one row.
    Row,
    /// Those of one column.
    Column,
    /// Those that differ along these axes alone. The results keep each of them, with length 1.
    Along(Axes),
    /// Those up to each element along an axis, which makes it a scan.
    Prefix(Scan),
    /// Those of one row, which are sorted. The results are its first so many places, or else all.
    Ranks(Option<ValueId>),
    /// Those that name the same of so many bins.
    Bins(ValueId),
}

/// The way of a scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scan {
    /// Its axis, which counts from the last if it is negative.
    pub axis: i32,
    /// Whether it starts at the last element.
    pub is_reverse: bool,
    /// Whether each result leaves its own element out.
    pub is_exclusive: bool,
}

impl Reduction {
    /// Its scan, if it is one.
    pub fn scan(self) -> Option<Scan> {
        if let Axis::Prefix(scan) = self.axis { Some(scan) } else { None }
    }

    /// Its axis and whether it goes backwards, if it must take its terms in order.
    pub fn in_order(self) -> Option<(i32, bool)> {
        match (self.axis, self.fold) {
            (Axis::Prefix(scan), _) => Some((scan.axis, scan.is_reverse)),
            (Axis::Along(axes), Fold::Custom) => Some((axes.list().next()?, false)),
            (_, Fold::Custom) => Some((-1, false)),
            _ => None,
        }
    }

    /// Whether its results are rounded as any other stage's are, as those of a scan in f32.
    pub fn is_rounded(self) -> bool {
        self.scan().is_some() && self.fold.dtype() == DType::F32
    }
}

/// A set of axes, as bits: those counted from the first, and those counted from the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axes(pub u8, pub u8);

impl Axes {
    /// The set of `axes`, each from −8 to 7 and named once.
    pub fn new(axes: &[i32]) -> Option<Self> {
        let set = axes.iter().try_fold(Self(0, 0), |Self(leading, trailing), &axis| match axis {
            0..8 => Some(Self(leading | 1 << axis, trailing)),
            -8..0 => Some(Self(leading, trailing | 1 << (-1 - axis))),
            _ => None,
        });
        set.filter(|set| !axes.is_empty() && set.list().count() == axes.len())
    }

    /// The axes, as the source writes them.
    pub fn list(self) -> impl Iterator<Item = i32> {
        let leading = (0..8).filter(move |axis| self.0 >> axis & 1 == 1);
        leading.chain((-8..0).filter(move |axis| self.1 >> (-1 - axis) & 1 == 1))
    }

    /// Fails unless each is an axis of `shape`, and another one.
    pub fn check(self, shape: &[usize]) -> Result<(), String> {
        self.list().try_for_each(|axis| axis_in(shape, axis).map(drop))?;
        match (0..shape.len()).filter(|&axis| self.has(axis, shape.len())).count() {
            count if count == self.list().count() => Ok(()),
            _ => Err(format!("an axis of the shape {shape:?} is named twice")),
        }
    }

    /// Whether it holds `axis` of a shape with `rank` axes.
    pub fn has(self, axis: usize, rank: usize) -> bool {
        (self.0 >> axis | self.1 >> (rank - 1 - axis)) & 1 == 1
    }

    /// The axes of a shape with `rank`: the kept ones before the last of them, the reduced ones, and that last.
    pub fn arrange(
        self,
        rank: usize,
    ) -> (impl Iterator<Item = usize>, impl Iterator<Item = usize>, Option<usize>) {
        let last = (0..rank).rfind(|&axis| !self.has(axis, rank));
        let outer = (0..last.unwrap_or(0)).filter(move |&axis| !self.has(axis, rank));
        (outer, (0..rank).filter(move |&axis| self.has(axis, rank)), last)
    }

    /// The lengths of the three parts that [`Self::arrange`] makes of `shape`.
    pub fn lengths(self, shape: &[usize]) -> [usize; 3] {
        let ((outer, reduced, last), length) =
            (self.arrange(shape.len()), |axis: usize| shape[axis]);
        [outer.map(length).product(), reduced.map(length).product(), last.map_or(1, length)]
    }
}

impl Axis {
    /// The extent of the results.
    pub const fn result(self) -> Extent {
        match self {
            Self::Whole => Extent::Scalar,
            Self::Row => Extent::PerRow,
            Self::Column => Extent::PerColumn,
            _ => Extent::Full,
        }
    }
}

/// How a reduction combines its terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// Their sum.
    Sum,
    /// Their sum as an `i64`, which wraps.
    IntegerSum,
    /// Their mean.
    Mean,
    /// The largest, or NaN.
    Max,
    /// The smallest, or NaN.
    Min,
    /// Their mean and population variance, in one pass.
    MeanVariance,
    /// The place of the first NaN, or else of the first largest. The stage's last read is the place.
    ArgMax,
    /// The same for the smallest.
    ArgMin,
    /// Their product.
    Product,
    /// Whether some `bool` is true.
    Any,
    /// Whether every one is.
    All,
    /// The logarithm of the sum of their exponentials, in one pass that cannot overflow.
    LogSumExp,
    /// The author's own, which need not commute. It goes along one axis.
    Custom,
    /// The columns of `u32` keys, in rising order of the keys, and of the columns among equals.
    Order,
    /// The number of `u32` keys that name each bin.
    Count,
    /// [`Self::Sum`], of f64s.
    DoubleSum,
    /// [`Self::Mean`], of f64s.
    DoubleMean,
    /// [`Self::Max`], of f64s.
    DoubleMax,
    /// [`Self::Min`], of f64s.
    DoubleMin,
    /// [`Self::Product`], of f64s.
    DoubleProduct,
}

impl Fold {
    /// Whether the order of the terms can change the result's bits.
    pub const fn depends_on_order(self) -> bool {
        matches!(
            self,
            Self::Sum
                | Self::Mean
                | Self::MeanVariance
                | Self::Product
                | Self::LogSumExp
                | Self::Custom
                | Self::DoubleSum
                | Self::DoubleMean
                | Self::DoubleProduct
        )
    }

    /// The same fold of f64s, if there is one.
    pub const fn in_f64(self) -> Option<Self> {
        Some(match self {
            Self::Sum => Self::DoubleSum,
            Self::Mean => Self::DoubleMean,
            Self::Max => Self::DoubleMax,
            Self::Min => Self::DoubleMin,
            Self::Product => Self::DoubleProduct,
            _ => return None,
        })
    }

    /// Whether its result is a term's place.
    pub const fn finds_place(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }

    /// The type of its results.
    pub const fn dtype(self) -> DType {
        match self {
            Self::IntegerSum | Self::ArgMax | Self::ArgMin | Self::Order | Self::Count => {
                DType::I64
            }
            Self::Any | Self::All => DType::U8,
            Self::DoubleSum
            | Self::DoubleMean
            | Self::DoubleMax
            | Self::DoubleMin
            | Self::DoubleProduct => DType::F64,
            _ => DType::F32,
        }
    }

    /// The 32-bit words in a partial result, at most.
    pub const fn state_words(self) -> usize {
        match self {
            Self::Custom => 4,
            Self::MeanVariance => 3,
            Self::IntegerSum | Self::ArgMax | Self::ArgMin | Self::LogSumExp => 2,
            _ if matches!(self.dtype(), DType::F64) => 2,
            _ => 1,
        }
    }
}
