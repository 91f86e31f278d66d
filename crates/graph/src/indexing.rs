//! What a derived value comes to, once the shapes before it are known.

use crate::{Counted, DType, Derived, Graph, Outline, Size, ValueId, View};

/// Where the elements of a derived value come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Indexing {
    /// The source's, in the same row-major order.
    Reshaped,
    /// From this place in the source, each axis steps so far along one of the source's.
    Strided(Vec<usize>, Vec<Option<(usize, usize)>>),
    /// Each is the sum of its coordinates, times these.
    Counting(Vec<usize>),
    /// It is this number.
    Number(u64),
}

/// The shapes and numbers of the values so far.
pub trait Known {
    /// The shape of `value`, or with `as_table` the one in which look-ups see it.
    fn shape(&mut self, value: ValueId, as_table: bool) -> Result<Vec<usize>, String>;
    /// The number that `value` is.
    fn number(&self, value: ValueId) -> u64;
}

/// The place of `axis` in `shape`.
pub fn axis_in(shape: &[usize], axis: i32) -> Result<usize, String> {
    let place = usize::try_from(if axis < 0 { axis + shape.len() as i32 } else { axis });
    let place = place.ok().filter(|&place| place < shape.len());
    place.ok_or_else(|| format!("the shape {shape:?} has no axis {axis}"))
}

impl Derived {
    /// Its shape and its elements; or why it has none.
    pub fn resolve(
        &self,
        graph: &Graph,
        known: &mut impl Known,
    ) -> Result<(Vec<usize>, Indexing), String> {
        match self {
            Self::Number(size, dtype) => match size.evaluate(known)? as u64 {
                number if *dtype == DType::U32 && number > u32::MAX.into() => {
                    Err(format!("{number} is too large for a `u32`"))
                }
                number => Ok((Vec::new(), Indexing::Number(number))),
            },
            Self::View(source, view) => {
                let (name, shape) = (&graph.values[*source].name, known.shape(*source, false)?);
                view.resolve(&shape, known)
                    .map_err(|why| format!("`{name}` has shape {shape:?}, and {why}"))
            }
            Self::Index(outline, counted) => {
                let shape = outline.resolve(graph, known)?;
                let strides = counted.strides(&shape)?;
                Ok((shape, Indexing::Counting(strides)))
            }
        }
    }
}

impl Size {
    fn evaluate(&self, known: &mut impl Known) -> Result<usize, String> {
        match *self {
            Self::Fixed(length) => Ok(length),
            Self::Number(value) => Ok(known.number(value) as usize),
            Self::Axis(value, axis)
            | Self::TableAxis(value, axis)
            | Self::After(value, axis)
            | Self::Before(value, axis) => {
                let shape = known.shape(value, matches!(self, Self::TableAxis(..)))?;
                let axis = axis_in(&shape, axis)?;
                Ok(match self {
                    Self::After(..) => shape[axis + 1..].iter().product(),
                    Self::Before(..) => shape[..axis].iter().product(),
                    _ => shape[axis],
                })
            }
            Self::Elements(value) => Ok(known.shape(value, true)?.iter().product()),
            Self::Arithmetic(operator, ref sides) => {
                let (left, right) = (sides[0].evaluate(known)?, sides[1].evaluate(known)?);
                let result = match operator {
                    '+' => left.checked_add(right),
                    '-' => left.checked_sub(right),
                    '*' => left.checked_mul(right),
                    _ => left.checked_div(right),
                };
                let result = result.filter(|&length| i64::try_from(length).is_ok());
                result.ok_or_else(|| format!("{left} {operator} {right} is no length"))
            }
        }
    }
}

fn evaluate_all(sizes: &[Size], known: &mut impl Known) -> Result<Vec<usize>, String> {
    sizes.iter().map(|size| size.evaluate(known)).collect()
}

impl View {
    fn resolve(
        &self,
        source: &[usize],
        known: &mut impl Known,
    ) -> Result<(Vec<usize>, Indexing), String> {
        let (mut shape, mut start) = (source.to_vec(), vec![0; source.len()]);
        let mut steps: Vec<_> = (0..source.len()).map(|axis| Some((axis, 1))).collect();
        match self {
            Self::Same => {}
            Self::Permute(axes) => {
                let order = axes
                    .iter()
                    .map(|&axis| axis_in(source, axis))
                    .collect::<Result<Vec<_>, _>>()?;
                if order.len() != source.len()
                    || (0..source.len()).any(|axis| !order.contains(&axis))
                {
                    return Err(format!("{axes:?} must name each of its axes once"));
                }
                (shape, steps) = order.iter().map(|&axis| (source[axis], steps[axis])).unzip();
            }
            &Self::Transpose([first, second]) => {
                let (first, second) = (axis_in(source, first)?, axis_in(source, second)?);
                shape.swap(first, second);
                steps.swap(first, second);
            }
            Self::Slice(axis, first, end, step) => {
                let axis = axis_in(source, *axis)?;
                let (first, end, step) =
                    (first.evaluate(known)?, end.evaluate(known)?, step.evaluate(known)?);
                if first > end || end > source[axis] || step == 0 {
                    return Err(format!(
                        "{first}..{end} in steps of {step} is no slice of its axis {axis}"
                    ));
                }
                (start[axis], shape[axis]) = (first, (end - first).div_ceil(step));
                steps[axis] = Some((axis, step.min(end - first)));
            }
            &Self::Part(axis, index, count) => {
                let axis = axis_in(source, axis)?;
                if !source[axis].is_multiple_of(count) {
                    return Err(format!(
                        "its axis {axis} does not split into {count} equal parts: use `op::slice`"
                    ));
                }
                shape[axis] /= count;
                start[axis] = index * shape[axis];
            }
            Self::Broadcast(lengths) => {
                shape = evaluate_all(lengths, known)?;
                let fits = |(&from, &to): (&usize, &usize)| from == to || from == 1;
                if shape.len() < source.len()
                    || !source.iter().rev().zip(shape.iter().rev()).all(fits)
                {
                    return Err(format!("that does not broadcast to {shape:?}"));
                }
                let varying =
                    steps.iter().zip(source).map(|(step, &length)| step.filter(|_| length != 1));
                steps = vec![None; shape.len() - source.len()].into_iter().chain(varying).collect();
            }
            Self::Reshape(axes, lengths) => {
                let replaced = match *axes {
                    Some([first, last]) => axis_in(source, first)?..axis_in(source, last)? + 1,
                    None => 0..source.len(),
                };
                let old =
                    source.get(replaced.clone()).filter(|old| axes.is_none() || !old.is_empty());
                let count =
                    old.ok_or("the first axis to flatten comes after the last")?.iter().product();
                shape.splice(replaced, reshaped(count, lengths, known)?);
                return Ok((shape, Indexing::Reshaped));
            }
            &Self::Like(other) => {
                let lengths =
                    known.shape(other, false)?.into_iter().map(|it| Some(Size::Fixed(it)));
                let shape = reshaped(source.iter().product(), &lengths.collect::<Vec<_>>(), known)?;
                return Ok((shape, Indexing::Reshaped));
            }
            &Self::BroadcastFirst(other) => {
                let other = known.shape(other, false)?;
                let is_kept = |axis| {
                    other.iter().rev().nth(source.len() - 1 - axis).is_some_and(|&it| it != 1)
                };
                let mut order: Vec<usize> = (0..source.len()).collect();
                order.sort_by_key(|&axis| is_kept(axis));
                (shape, steps) = order.iter().map(|&axis| (source[axis], steps[axis])).unzip();
            }
            &Self::Copies(other) => {
                let kept = known.shape(other, false)?.iter().filter(|&&it| it != 1).count();
                let parts: [&[usize]; 2] =
                    source.split_at(source.len().saturating_sub(kept)).into();
                return Ok((parts.map(|it| it.iter().product()).into(), Indexing::Reshaped));
            }
        }
        Ok((shape, Indexing::Strided(start, steps)))
    }
}

/// The `lengths` that hold `count` elements, with any that is missing filled in.
fn reshaped(
    count: usize,
    lengths: &[Option<Size>],
    known: &mut impl Known,
) -> Result<Vec<usize>, String> {
    let given =
        lengths.iter().map(|length| length.as_ref().map(|it| it.evaluate(known)).transpose());
    let given: Vec<Option<usize>> = given.collect::<Result<_, _>>()?;
    let product = given.iter().flatten().fold(1usize, |all, &length| all.saturating_mul(length));
    let rest = if given.contains(&None) { count.checked_div(product) } else { Some(1) };
    let Some(rest) = rest.filter(|rest| rest * product == count) else {
        let shown: Vec<_> =
            given.iter().map(|it| it.map_or("_".into(), |it| it.to_string())).collect();
        return Err(format!("{count} elements do not fill [{}]", shown.join(", ")));
    };
    Ok(given.into_iter().map(|length| length.unwrap_or(rest)).collect())
}

impl Outline {
    fn resolve(&self, graph: &Graph, known: &mut impl Known) -> Result<Vec<usize>, String> {
        let (parts, axis, more) = match self {
            Self::Lengths(lengths) => return evaluate_all(lengths, known),
            Self::Joined(parts, axis, more) => (parts, *axis, more.evaluate(known)?),
        };
        let first = known.shape(parts[0], false)?;
        let (axis, mut shape) = (axis_in(&first, axis)?, first.clone());
        for &part in &parts[1..] {
            let own = known.shape(part, false)?;
            if own.len() != first.len()
                || (0..own.len()).any(|at| at != axis && own[at] != first[at])
            {
                let [one, other] = [parts[0], part].map(|value| &graph.values[value].name);
                return Err(format!(
                    "`{one}` has shape {first:?} and `{other}` has {own:?}: to be joined they may differ along axis {axis} alone"
                ));
            }
            shape[axis] += own[axis];
        }
        shape[axis] = shape[axis].saturating_add(more);
        Ok(shape)
    }
}

impl Counted {
    fn strides(self, shape: &[usize]) -> Result<Vec<usize>, String> {
        let last = axis_in(shape, -1)?;
        let (axes, end) = match self {
            Self::Columns => (last..last + 1, last + 1),
            Self::Axis(axis) => axis_in(shape, axis).map(|axis| (axis..axis + 1, axis + 1))?,
            Self::Before(axis) => axis_in(shape, axis).map(|axis| (0..axis, axis))?,
            Self::RowsFrom(axis) => (axis_in(shape, axis)?..last, last + 1),
        };
        let after = |axis: usize| {
            shape[axis + 1..end].iter().fold(1usize, |all, &it| all.saturating_mul(it))
        };
        Ok((0..shape.len())
            .map(|axis| if axes.contains(&axis) { after(axis) } else { 0 })
            .collect())
    }
}
