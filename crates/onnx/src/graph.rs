//! A model as kfuse's stages and views, with the shape of each as it lies in memory.

use std::{collections::HashMap, rc::Rc};

use crate::{
    Result,
    array::Array,
    element::Element,
    evaluate::{self, MOST_COMPLEXITY, fixed},
    formula::Formula,
    length::{Length, ONE, listed},
    rounding::Rounding,
};

/// An index into [`Graph::nodes`]. A node comes after all that it reads.
pub type Id = usize;

/// kfuse's limits for a tensor.
pub const MOST_AXES: usize = 8;
const MOST_ELEMENTS: i64 = 1 << 40;

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: Kind,
    pub shape: Vec<Length>,
    pub element: Element,
    /// What the source might call it.
    pub name: String,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Input,
    Constant(Array),
    Map(Formula, Keeping),
    View(Id, View),
    /// By kfuse's function of this name, along these axes, which stay with length 1.
    Reduce(&'static str, Id, Vec<usize>),
    /// Any other stage: its function, its operands, and the arguments after those.
    Stage(&'static str, Vec<Id>, String),
    /// The second result of a `mean_variance` or a `top_k`.
    Second(Id),
    /// The queries, keys and values, and what becomes of each score.
    Attention([Id; 3], Formula),
}

/// Whether a formula needs a stage of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keeping {
    /// It may be written into its reader's.
    Anywhere,
    /// It does, to be rounded to its type.
    Rounded,
    /// It does, and stays an f32 in every precision.
    Unrounded,
}

#[derive(Clone, Debug)]
pub enum View {
    Reshape,
    Permute(Vec<usize>),
    Slice { axis: usize, start: Length, end: Length, step: i64 },
}

impl Kind {
    /// Calls `visit` on each mention of another node.
    pub fn for_each_operand(&mut self, visit: &mut impl FnMut(&mut Id)) {
        let (plain, formula): (&mut [Id], _) = match self {
            Self::Input | Self::Constant(_) => (&mut [], None),
            Self::Map(formula, _) => (&mut [], Some(formula)),
            Self::View(id, _) | Self::Reduce(_, id, _) | Self::Second(id) => {
                (std::slice::from_mut(id), None)
            }
            Self::Stage(_, operands, _) => (operands, None),
            Self::Attention(factors, formula) => (factors, Some(formula)),
        };
        plain.iter_mut().for_each(&mut *visit);
        if let Some(formula) = formula {
            formula.for_each(&mut |part| {
                if let Formula::Read(id) | Formula::LookUp(id, _) = part {
                    visit(id);
                }
            });
        }
    }

    pub fn operands(&self) -> Vec<Id> {
        let mut all = Vec::new();
        self.clone().for_each_operand(&mut |id| all.push(*id));
        all
    }
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// The name that new nodes get.
    pub name: String,
    /// A size that has met another length, and so must equal it.
    pub equation: Option<(Rc<str>, Length)>,
    /// Lengths that are taken not to be negative, which the pipeline checks on each call.
    pub assumptions: Vec<Length>,
    /// For a value that indexes a table, the table's length.
    pub index_bounds: HashMap<Id, i64>,
    /// Set if the source is to round as PyTorch does.
    pub rounding: Option<Rounding>,
    /// Whether the model has inputs or weights of 16 bits, and so means each f32 to stay one.
    pub is_narrow: bool,
    /// Each node by its description, so that none is made twice.
    made: HashMap<String, Id>,
}

impl Graph {
    /// The live readers of each node. An output counts as its own reader.
    pub fn readers(&self, outputs: &[Id]) -> Vec<Vec<Id>> {
        let mut readers = vec![Vec::new(); self.nodes.len()];
        outputs.iter().for_each(|&id| readers[id].push(id));
        for id in (0..self.nodes.len()).rev() {
            if !readers[id].is_empty() {
                self.nodes[id].kind.operands().into_iter().for_each(|it| readers[it].push(id));
            }
        }
        readers
    }

    pub fn known(&self, id: Id) -> Option<&Array> {
        if let Kind::Constant(array) = &self.nodes[id].kind { Some(array) } else { None }
    }

    /// The node whose elements `id` is a view of.
    pub fn root(&self, mut id: Id) -> Id {
        while let Kind::View(source, _) = self.nodes[id].kind {
            id = source;
        }
        id
    }

    /// Adds a node, or the constant that it comes to.
    pub fn add(&mut self, kind: Kind, shape: Vec<Length>, element: Element) -> Result<Id> {
        check_shape(&shape)?;
        let mut node = Node { kind, shape, element, name: self.name.clone() };
        let key = match node.kind {
            Kind::Input | Kind::Constant(_) => return Ok(self.push(node)),
            _ => format!("{:?} {:?} {element}", node.kind, node.shape),
        };
        if let Some(&id) = self.made.get(&key) {
            return Ok(id);
        }
        if let Some(array) = self.fold(&node) {
            let largest =
                node.kind.operands().into_iter().max_by_key(|&it| self.known(it).map(Array::len));
            node.name = largest.map_or(node.name, |it| self.nodes[it].name.clone());
            node.kind = Kind::Constant(array);
        }
        let mut outcome = Ok(());
        node.kind.for_each_operand(&mut |id| match self.storable(*id) {
            Ok(stored) => *id = stored,
            Err(why) => outcome = Err(why),
        });
        let id = outcome.map(|()| self.push(node))?;
        self.made.insert(key, id);
        Ok(id)
    }

    /// Takes other `nodes`, among which each old one has `moved` to a new number.
    pub fn renumber(&mut self, nodes: Vec<Node>, moved: &[Id]) {
        self.nodes = nodes;
        self.index_bounds = self.index_bounds.iter().map(|(&id, &it)| (moved[id], it)).collect();
        self.made.clear();
    }

    fn push(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn fold(&self, node: &Node) -> Option<Array> {
        let (source, view) = match &node.kind {
            // A constant would take the pipeline's precision.
            Kind::Map(_, Keeping::Unrounded) => return None,
            Kind::Map(formula, _) => {
                return evaluate::fold(self, formula, &node.shape, node.element);
            }
            Kind::View(source, view) => (*source, view),
            _ => return None,
        };
        let (array, old, new) =
            (self.known(source)?, fixed(&self.nodes[source].shape)?, fixed(&node.shape)?);
        let mut strides: Vec<usize> =
            (0..old.len()).map(|axis| old[axis + 1..].iter().product()).collect();
        let mut first = 0;
        match view {
            View::Reshape => return Some(array.clone()),
            View::Permute(axes) => strides = axes.iter().map(|&axis| strides[axis]).collect(),
            View::Slice { axis, start, step, .. } => {
                first = start.fixed()? as usize * strides[*axis];
                strides[*axis] = strides[*axis].saturating_mul(*step as usize);
            }
        }
        Some(array.strided(first, &new.into_iter().zip(strides).collect::<Vec<_>>()))
    }

    /// `id`, or a stage with its elements if it is a constant that depends on sizes.
    pub fn storable(&mut self, id: Id) -> Result<Id> {
        let Some(array) = self.known(id).filter(|it| it.varies()).cloned() else { return Ok(id) };
        require!(array.len() <= 64, "over 64 numbers depend on a size: fix it with --size");
        let Node { shape, element, name, .. } = self.nodes[id].clone();
        let at = |place: usize| Formula::Literal(array.at(place), element);
        let formula = (0..array.len() - 1).rfold(at(array.len() - 1), |later, place| {
            Formula::Index(0).infix("==", place as i64).choose(at(place), later)
        });
        let (kind, flat) =
            (Kind::Map(formula, Keeping::Anywhere), vec![(array.len() as i64).into()]);
        let list = self.push(Node { kind, shape: flat, element, name });
        self.reshaped(list, shape)
    }

    pub fn reshaped(&mut self, id: Id, shape: Vec<Length>) -> Result<Id> {
        match self.nodes[id] {
            Node { shape: ref own, .. } if *own == shape => Ok(id),
            Node { kind: Kind::View(source, View::Reshape), .. } => self.reshaped(source, shape),
            Node { element, .. } => self.add(Kind::View(id, View::Reshape), shape, element),
        }
    }

    pub fn permuted(&mut self, id: Id, axes: &[usize]) -> Result<Id> {
        let node = &self.nodes[id];
        let shape = axes.iter().map(|&axis| node.shape[axis].clone()).collect();
        match &node.kind {
            _ if axes.iter().filter(|&&axis| node.shape[axis] != ONE).is_sorted() => {
                self.reshaped(id, shape)
            }
            Kind::View(source, View::Permute(first)) => {
                self.permuted(*source, &axes.iter().map(|&axis| first[axis]).collect::<Vec<_>>())
            }
            _ => self.add(Kind::View(id, View::Permute(axes.into())), shape, node.element),
        }
    }

    pub fn assume_not_negative(&mut self, length: Length) {
        if length.fixed().is_none() && !length.is_at_least(0) && !self.assumptions.contains(&length)
        {
            self.assumptions.push(length);
        }
    }

    /// An `index` in an axis of `length`, where a negative one counts from the end.
    pub fn counted_from_start(&mut self, index: &Length, length: &Length) -> Length {
        let is_from_end =
            index.fixed().map_or_else(|| (index.clone() * -1).is_at_least(0), |it| it < 0);
        self.assume_not_negative(if is_from_end { index.clone() * -1 - 1 } else { index.clone() });
        if is_from_end { index.clone() + length } else { index.clone() }
    }

    /// The length that both must have.
    pub fn same_length(&mut self, one: &Length, other: &Length) -> Result<Length> {
        let (plainer, rest) = match one.complexity() <= other.complexity() {
            true => (one, other),
            false => (other, one),
        };
        match (one.order(other), rest.as_size()) {
            (Some(order), _) => require!(order.is_eq(), "the lengths {one} and {other} differ"),
            (None, Some(size)) if plainer.fixed().is_some() || plainer.as_size().is_some() => {
                self.equation.get_or_insert((size, plainer.clone()));
            }
            // The pipeline compares them when it runs.
            (None, _) => {}
        }
        Ok(plainer.clone())
    }

    /// Two shapes, broadcast together as in NumPy.
    pub fn broadcast(&mut self, one: &[Length], other: &[Length]) -> Result<Vec<Length>> {
        let from_last = (0..one.len().max(other.len())).rev().map(|back| {
            match [one, other].map(|shape| shape.iter().rev().nth(back).unwrap_or(&ONE)) {
                [&Length::Fixed(1), length] | [length, &Length::Fixed(1)] => Ok(length.clone()),
                [first, second] => self.same_length(first, second),
            }
        });
        let shape: Result<Vec<Length>> = from_last.collect();
        shape.map_err(|_| {
            format!("the shapes [{}] and [{}] do not broadcast", listed(one), listed(other))
        })
    }
}

pub fn check_shape(shape: &[Length]) -> Result<()> {
    require!(shape.len() <= MOST_AXES, "a tensor has at most {MOST_AXES} axes");
    require!(!shape.iter().any(Length::is_negative), "[{}] is no shape", listed(shape));
    let mut lengths = shape.iter().filter_map(Length::fixed);
    let count = lengths.try_fold(1i64, |all, length| all.checked_mul(length.max(1)));
    require!(
        count.is_some_and(|it| it <= MOST_ELEMENTS),
        "[{}] has over 2^40 elements",
        listed(shape)
    );
    require!(
        shape.iter().map(Length::complexity).sum::<usize>() <= MOST_COMPLEXITY,
        "its shape depends on sizes in too involved a way: fix them with --size"
    );
    Ok(())
}
