//! Values that take no stage: views of other values, indices, and lengths.

use crate::{DType, ValueId};

/// A value that follows from shapes alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Derived {
    /// The elements of another value, in other places.
    View(ValueId, View),
    /// Each element's own place in a shape.
    Index(Outline, Counted),
    /// A length, as a number of this type.
    Number(Size, DType),
}

/// A map of indices. A negative axis counts from the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    /// Every element where it is.
    Same,
    /// The source's axes in this order.
    Permute(Vec<i32>),
    /// Two axes swapped.
    Transpose([i32; 2]),
    /// Along an axis, from a start to before an end, by a step.
    Slice(i32, Size, Size, Size),
    /// Along an axis, one of so many equal parts.
    Part(i32, usize, usize),
    /// Repeated to fill these lengths.
    Broadcast(Vec<Size>),
    /// New lengths for all axes, or for those from a first to a last. One may be left to follow from the rest.
    Reshape(Option<[i32; 2]>, Vec<Option<Size>>),
    /// The same elements in the shape of another value.
    Like(ValueId),
    /// The axes along which another value would be broadcast to the source, and then the rest.
    BroadcastFirst(ValueId),
    /// What [`Self::BroadcastFirst`] gives, as a matrix with a row for each copy of that value.
    Copies(ValueId),
}

/// A length that is known once the operands are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Size {
    /// A literal.
    Fixed(usize),
    /// A `u32` parameter, or a [`Derived::Number`].
    Number(ValueId),
    /// The length of a value's axis.
    Axis(ValueId, i32),
    /// The same as a look-up sees it, which is after any broadcast.
    TableAxis(ValueId, i32),
    /// The product of the lengths after a value's axis.
    After(ValueId, i32),
    /// The product of the lengths before it.
    Before(ValueId, i32),
    /// The number of a value's elements, as a look-up sees it.
    Elements(ValueId),
    /// `+`, `-`, `*` or `/` of two lengths.
    Arithmetic(char, Vec<Size>),
}

/// The shape that an index counts in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outline {
    /// These lengths.
    Lengths(Vec<Size>),
    /// That of values laid end to end along an axis, which is then made longer by so much.
    Joined(Vec<ValueId>, i32, Size),
}

/// The axes that an index counts, in row-major order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    /// One that is not the last.
    Axis(i32),
    /// The last.
    Columns,
    /// All before this one.
    Before(i32),
    /// All from this one on, at the start of each row.
    RowsFrom(i32),
}

impl Derived {
    /// Calls `visit` on each value that it mentions.
    pub fn for_each_value(&mut self, visit: &mut impl FnMut(&mut ValueId)) {
        self.sizes(visit).into_iter().for_each(|size| size.for_each_value(visit));
    }

    /// Its lengths. It calls `visit` on each value that it mentions outside them.
    fn sizes(&mut self, visit: &mut impl FnMut(&mut ValueId)) -> Vec<&mut Size> {
        match self {
            Self::Number(size, _) => vec![size],
            Self::Index(Outline::Lengths(lengths), _) => lengths.iter_mut().collect(),
            Self::Index(Outline::Joined(parts, _, more), _) => {
                parts.iter_mut().for_each(&mut *visit);
                vec![more]
            }
            Self::View(source, view) => {
                visit(source);
                match view {
                    View::Slice(_, start, end, step) => vec![start, end, step],
                    View::Broadcast(lengths) => lengths.iter_mut().collect(),
                    View::Reshape(_, lengths) => lengths.iter_mut().flatten().collect(),
                    View::Like(other) | View::BroadcastFirst(other) | View::Copies(other) => {
                        visit(other);
                        Vec::new()
                    }
                    _ => Vec::new(),
                }
            }
        }
    }

    /// The numbers that its lengths are made of.
    pub(crate) fn numbers(&self) -> Vec<ValueId> {
        self.clone().sizes(&mut |_| {}).into_iter().flat_map(|size| size.numbers()).collect()
    }

    /// Whether it is a view that puts axes in another order.
    pub fn reorders(&self) -> bool {
        matches!(self, Self::View(_, View::Permute(_) | View::Transpose(_)))
    }

    /// The values that it mentions.
    pub fn values(&self) -> Vec<ValueId> {
        let mut values = Vec::new();
        self.clone().for_each_value(&mut |&mut value| values.push(value));
        values
    }
}

impl Size {
    fn numbers(&self) -> Vec<ValueId> {
        match self {
            Self::Number(value) => vec![*value],
            Self::Arithmetic(_, sides) => sides.iter().flat_map(Self::numbers).collect(),
            _ => Vec::new(),
        }
    }

    fn for_each_value(&mut self, visit: &mut impl FnMut(&mut ValueId)) {
        match self {
            Self::Fixed(_) => {}
            Self::Number(value)
            | Self::Axis(value, _)
            | Self::TableAxis(value, _)
            | Self::After(value, _)
            | Self::Before(value, _)
            | Self::Elements(value) => visit(value),
            Self::Arithmetic(_, sides) => {
                sides.iter_mut().for_each(|side| side.for_each_value(visit))
            }
        }
    }
}
