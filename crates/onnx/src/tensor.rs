//! ONNX's tensors over the graph's nodes. A tensor's axes may lie in memory in any order, so a
//! transpose costs nothing, and images stay channels-last from one convolution to the next.

use crate::{
    Result,
    array::{Array, Number},
    element::Element,
    formula::{Formula, digits},
    graph::{Graph, Id, Keeping, Kind, View, check_shape},
    length::{Length, ONE, listed, product},
};

/// The most axes along which the operands of one kernel may differ.
const MOST_INDICES: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub id: Id,
    pub element: Element,
    /// As ONNX has it.
    pub shape: Vec<Length>,
    /// Which of those axes each of the node's is.
    pub order: Vec<usize>,
}

pub fn in_order(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// The items at these `places`.
pub fn picked<T: Clone>(items: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| items[place].clone()).collect()
}

impl Tensor {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The place of `axis` in memory.
    pub fn place(&self, axis: usize) -> usize {
        self.order.iter().position(|&it| it == axis).expect("the order has every axis")
    }

    /// The axis that ONNX's number stands for.
    pub fn axis(&self, number: i64) -> Result<usize> {
        axis_among(number, self.rank())
    }

    /// Axis `i` of the result is `axes[i]` of this.
    pub fn transposed(&self, axes: &[usize]) -> Self {
        let mut order = in_order(self.rank());
        order.sort_by_key(|&axis| self.place(axes[axis]));
        Self { shape: picked(&self.shape, axes), order, ..self.clone() }
    }

    /// Its last two axes swapped.
    pub fn swapped(&self) -> Self {
        let mut axes = in_order(self.rank());
        axes[self.rank().saturating_sub(2)..].reverse();
        self.transposed(&axes)
    }

    /// Its element at these `indices`, one for each axis.
    pub fn at(&self, indices: &[Formula]) -> Formula {
        match self.rank() {
            0 => Formula::Read(self.id),
            _ => Formula::LookUp(self.id, picked(indices, &self.order)),
        }
    }

    pub fn require_float(&self) -> Result<()> {
        require!(
            self.element.is_float(),
            "only floats are supported, and this takes {}",
            self.element
        );
        Ok(())
    }
}

pub fn axis_among(number: i64, rank: usize) -> Result<usize> {
    let axis = usize::try_from(if number < 0 { number + rank as i64 } else { number }).ok();
    axis.filter(|&it| it < rank).ok_or_else(|| format!("there is no axis {number} among {rank}"))
}

impl Graph {
    /// The tensor whose axes lie in `id` in this `order`.
    pub fn tensor(&self, id: Id, order: Vec<usize>) -> Tensor {
        let node = &self.nodes[id];
        let mut places = in_order(order.len());
        places.sort_by_key(|&place| order[place]);
        Tensor { id, element: node.element, shape: picked(&node.shape, &places), order }
    }

    pub fn plain(&self, id: Id) -> Tensor {
        self.tensor(id, in_order(self.nodes[id].shape.len()))
    }

    pub fn constant(
        &mut self,
        element: Element,
        shape: Vec<Length>,
        array: Array,
    ) -> Result<Tensor> {
        self.add(Kind::Constant(array), shape, element).map(|id| self.plain(id))
    }

    /// The one element of `tensor`, if it is known.
    pub fn scalar(&self, tensor: &Tensor) -> Option<Number> {
        self.known(tensor.id).filter(|array| array.len() == 1).map(|array| array.at(0))
    }

    /// A node with the axes of `tensor` in this `order`.
    pub fn arranged(&mut self, tensor: &Tensor, order: &[usize]) -> Result<Id> {
        self.permuted(tensor.id, &order.iter().map(|&axis| tensor.place(axis)).collect::<Vec<_>>())
    }

    pub fn row_major(&mut self, tensor: &Tensor) -> Result<Id> {
        self.arranged(tensor, &in_order(tensor.rank()))
    }

    /// The order of the computed tensor that has the most axes, which the others then take.
    pub fn leading_order(&self, tensors: &[&Tensor], rank: usize) -> Vec<usize> {
        let computed = tensors.iter().filter(|it| it.rank() == rank && self.known(it.id).is_none());
        let long_axes = |tensor: &Tensor| tensor.shape.iter().filter(|&it| *it != ONE).count();
        let leader = computed.max_by_key(|it| (long_axes(it), !it.order.is_sorted()));
        leader.map_or_else(|| in_order(rank), |it| it.order.clone())
    }

    /// How a stage whose axes are in this `order` reads `tensor`, broadcast.
    pub fn read(&mut self, tensor: &Tensor, order: &[usize]) -> Result<Formula> {
        if let Some(number) = self.scalar(tensor) {
            return Ok(Formula::Literal(number, tensor.element));
        }
        let own = || order.iter().map(|axis| axis.checked_sub(order.len() - tensor.rank()));
        let id = self.arranged(tensor, &own().flatten().collect::<Vec<_>>())?;
        let wanted = own().map(|axis| axis.map_or(ONE, |it| tensor.shape[it].clone()));
        let wanted: Vec<Length> = wanted.skip_while(|it| *it == ONE).collect();
        let fits = |id: Id| self.nodes[id].shape.iter().skip_while(|&it| *it == ONE).eq(&wanted);
        Ok(Formula::Read(if fits(id) && self.known(id).is_none() {
            id
        } else {
            self.reshaped(id, wanted)?
        }))
    }

    /// A formula of `tensors`, which are broadcast together.
    pub fn combine<const N: usize>(
        &mut self,
        tensors: [&Tensor; N],
        element: Element,
        formula: impl FnOnce([Formula; N]) -> Formula,
    ) -> Result<Tensor> {
        let shape =
            tensors.iter().try_fold(Vec::new(), |all, it| self.broadcast(&all, &it.shape))?;
        let order = self.leading_order(&tensors, shape.len());
        let reads: Vec<Formula> =
            tensors.iter().map(|it| self.read(it, &order)).collect::<Result<_>>()?;
        let formula = formula(std::array::from_fn(|at| reads[at].clone()));
        self.generate(&shape, order, element, |_| formula)
    }

    /// The same with the type of the first, which all must have.
    pub fn map<const N: usize>(
        &mut self,
        tensors: [&Tensor; N],
        formula: impl FnOnce([Formula; N]) -> Formula,
    ) -> Result<Tensor> {
        require_alike(&tensors)?;
        self.combine(tensors, tensors[0].element, formula)
    }

    /// A formula of each element's indices in `shape`.
    pub fn generate(
        &mut self,
        shape: &[Length],
        order: Vec<usize>,
        element: Element,
        formula: impl FnOnce(Vec<Formula>) -> Formula,
    ) -> Result<Tensor> {
        let index = |axis: usize| match order.iter().rev().position(|&it| it == axis) {
            Some(back) if shape[axis] != ONE => Formula::Index(back),
            _ => 0.into(),
        };
        let (formula, stored) =
            (formula((0..shape.len()).map(index).collect()), picked(shape, &order));
        let id = match formula {
            Formula::Read(id)
                if (&self.nodes[id].shape, self.nodes[id].element) == (&stored, element) =>
            {
                id
            }
            _ if stored.len() > MOST_INDICES
                && formula.all().iter().any(|it| matches!(it, Formula::Index(_))) =>
            {
                self.with_fewer_indices(formula, stored, element)?
            }
            _ => self.add(Kind::Map(formula, Keeping::Anywhere), stored, element)?,
        };
        Ok(self.tensor(id, order))
    }

    /// A stage that counts the first axes of `shape` as one, and divides to find their indices.
    fn with_fewer_indices(
        &mut self,
        mut formula: Formula,
        shape: Vec<Length>,
        element: Element,
    ) -> Result<Id> {
        check_shape(&shape)?;
        let (outer, inner) = shape.split_at(shape.len() + 1 - MOST_INDICES);
        let merged = [&[product(outer)], inner].concat();
        let index = |axis: usize| {
            if merged[axis] == ONE { 0.into() } else { Formula::Index(MOST_INDICES - 1 - axis) }
        };
        let indices: Vec<Formula> =
            digits(index(0), outer).into_iter().chain((1..MOST_INDICES).map(index)).collect();
        formula.for_each(&mut |part| match *part {
            Formula::Index(from_last) => *part = indices[shape.len() - 1 - from_last].clone(),
            Formula::Read(id) => {
                let axes = self.nodes[id].shape.iter().rev().zip(indices.iter().rev()).rev();
                let own = axes
                    .map(|(length, index)| if *length == ONE { 0.into() } else { index.clone() });
                *part = self.plain(id).at(&own.collect::<Vec<_>>());
            }
            _ => {}
        });
        let id = self.add(Kind::Map(formula, Keeping::Anywhere), merged, element)?;
        self.reshaped(id, shape)
    }

    /// `tensor` in a stage of its own.
    pub fn kept(&mut self, tensor: &Tensor, keeping: Keeping) -> Result<Tensor> {
        let (kind, stored) =
            (Kind::Map(Formula::Read(tensor.id), keeping), picked(&tensor.shape, &tensor.order));
        Ok(Tensor { id: self.add(kind, stored, tensor.element)?, ..tensor.clone() })
    }

    pub fn cast(&mut self, tensor: &Tensor, to: Element) -> Result<Tensor> {
        let converted = self.combine([tensor], to, |[x]| x.converted(tensor.element, to))?;
        let is_narrowed = to != tensor.element && matches!(to, Element::F16 | Element::Bf16);
        if is_narrowed { self.kept(&converted, Keeping::Rounded) } else { Ok(converted) }
    }

    /// `start..end` of an axis, which has them.
    pub fn slice(
        &mut self,
        tensor: &Tensor,
        axis: usize,
        [start, end]: [Length; 2],
        step: i64,
    ) -> Result<Tensor> {
        let (mut shape, step) = (tensor.shape.clone(), step.min(1 << 40));
        let count = (end.clone() - &start + (step - 1)).over(step);
        shape[axis] = count.ok_or("its length depends on a size: fix that with --size")?;
        if shape == tensor.shape {
            return Ok(tensor.clone());
        }
        let view = View::Slice { axis: tensor.place(axis), start, end, step };
        let id =
            self.add(Kind::View(tensor.id, view), picked(&shape, &tensor.order), tensor.element)?;
        Ok(Tensor { id, shape, ..tensor.clone() })
    }

    /// The same elements in row-major order. They stay where they are if the axes that merge lie together.
    pub fn reshape(&mut self, tensor: &Tensor, shape: Vec<Length>) -> Result<Tensor> {
        check_shape(&shape)?;
        let (old, new) = (product(&tensor.shape), product(&shape));
        let is_wrong = old.order(&new).is_some_and(|it| it.is_ne());
        require!(!is_wrong, "[{}] does not reshape to [{}]", listed(&tensor.shape), listed(&shape));
        let (source, order) = match order_after_reshape(tensor, &shape) {
            Some(order) => (tensor.id, order),
            None => (self.row_major(tensor)?, in_order(shape.len())),
        };
        self.reshaped(source, picked(&shape, &order)).map(|id| self.tensor(id, order))
    }
}

pub fn require_alike(tensors: &[&Tensor]) -> Result<()> {
    let other = tensors.iter().find(|it| it.element != tensors[0].element);
    other.map_or(Ok(()), |it| {
        Err(format!("the types {} and {} differ", tensors[0].element, it.element))
    })
}

fn order_after_reshape(tensor: &Tensor, shape: &[Length]) -> Option<Vec<usize>> {
    if tensor.shape == shape {
        return Some(tensor.order.clone());
    }
    let long =
        |shape: &[Length]| (0..shape.len()).filter(|&axis| shape[axis] != ONE).collect::<Vec<_>>();
    let (old, new) = (long(&tensor.shape), long(shape));
    let stored: Vec<usize> = tensor.order.iter().copied().filter(|it| old.contains(it)).collect();
    let (mut groups, mut next) = (Vec::new(), (0, 0));
    (!shape.contains(&0.into())).then_some(())?;
    while next != (old.len(), new.len()) {
        let mut ends =
            (next.0 + 1..=old.len()).flat_map(|a| (next.1 + 1..=new.len()).map(move |b| (a, b)));
        let end = ends.find(|&(a, b)| {
            product(&tensor.shape[..=old[a - 1]]) == product(&shape[..=new[b - 1]])
        })?;
        let merged = &old[next.0..end.0];
        groups
            .push((stored.windows(merged.len()).position(|it| it == merged)?, &new[next.1..end.1]));
        next = end;
    }
    groups.sort();
    let mut order: Vec<usize> = groups.into_iter().flat_map(|group| group.1).copied().collect();
    (0..shape.len()).filter(|axis| !new.contains(axis)).for_each(|axis| order.insert(axis, axis));
    Some(order)
}
