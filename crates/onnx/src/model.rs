//! Goes through a model's nodes, from its inputs to its outputs.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{
    Result,
    element::Element,
    graph::{Graph, Id, Kind},
    length::{Length, listed},
    names::{self, Names},
    operators::{self, Call, Scope},
    proto,
    read::{Source, is_standard},
    rounding::Rounding,
    siblings,
    tensor::Tensor,
};

/// As many as a pipeline's `sizes` may name.
const MOST_SIZES: usize = 8;

pub struct Model {
    pub graph: Graph,
    pub inputs: Vec<Id>,
    pub outputs: Vec<(String, Id)>,
    /// The lengths that the inputs leave open, each with an input and an axis that has it.
    pub sizes: Vec<(String, Id, usize)>,
    /// Those of the inputs, outputs and sizes.
    pub names: Names,
    pub notes: Vec<String>,
}

/// What a size stands for, by the name that the file gives it.
pub type Bindings = HashMap<String, i64>;

struct Input<'a> {
    own_name: &'a str,
    name: String,
    element: Element,
    shape: Vec<Length>,
}

impl Model {
    pub fn new(source: &Source, bindings: &Bindings, rounding: Option<Rounding>) -> Result<Self> {
        let nodes = live_nodes(&source.graph);
        let (mut names, mut notes) = (Names::default(), Vec::new());
        let mut keep = |names: &mut Names, own: &str| {
            let name = names.fresh(own);
            notes.extend((name != own).then(|| format!("{own:?} is called `{name}`")));
            name
        };
        let given: Vec<_> =
            given_inputs(&source.graph).map(|it| (it, keep(&mut names, &it.name))).collect();
        let outputs: Vec<String> =
            source.graph.outputs.iter().map(|it| keep(&mut names, &it.name)).collect();
        let (mut faults, mut sizes) = (unsupported(&nodes), HashMap::new());
        let mut inputs = Vec::new();
        for (value, name) in given {
            let mut size = |own: String| match bindings.get(&own) {
                Some(&length) => length.into(),
                None => Length::size(
                    sizes.entry(own).or_insert_with_key(|own| names.fresh(&names::snake_case(own))),
                ),
            };
            match declared(value, &mut size) {
                Ok((element, shape)) => {
                    inputs.push(Input { own_name: &value.name, name, element, shape })
                }
                Err(why) => faults.push(format!("the input {:?}: {why}", value.name)),
            }
        }
        let (mut graph, mut scope) =
            (Graph::default(), Scope::new(source, &nodes, rounding.is_some()));
        read_weights(&mut graph, &mut scope, &nodes, &mut faults);
        let weights = graph.nodes;
        let given = weights.iter().map(|it| it.element).chain(inputs.iter().map(|it| it.element));
        let is_narrow = given.filter(|it| it.is_float()).any(|it| it != Element::F32);
        // Sizes that turn out to be equal are made so, and the nodes are read again.
        let (mut graph, scope, faults) = loop {
            let (mut graph, mut scope, mut faults) =
                (Graph::default(), scope.clone(), faults.clone());
            (graph.nodes, graph.rounding, graph.is_narrow) = (weights.clone(), rounding, is_narrow);
            for Input { own_name, name, element, shape } in &inputs {
                graph.name.clone_from(name);
                let id = graph.add(Kind::Input, shape.clone(), *element);
                let id = id.map_err(|why| format!("the input {own_name:?}: {why}"))?;
                scope.values.insert(own_name, Some(graph.plain(id)));
            }
            nodes.iter().for_each(|node| faults.extend(lower(&mut graph, &mut scope, node).err()));
            let Some((size, length)) = graph.equation.take() else { break (graph, scope, faults) };
            notes.push(format!("the size `{size}` is taken to equal `{length}`, which it meets"));
            let lengths = inputs.iter_mut().flat_map(|input| &mut input.shape);
            lengths.filter(|it| **it == Length::size(&size)).for_each(|it| it.clone_from(&length));
        };
        if let [only] = &faults[..] {
            return Err(only.clone());
        }
        require!(faults.is_empty(), "it has {} faults:\n  {}", faults.len(), faults.join("\n  "));
        let outputs = outputs.into_iter().zip(&source.graph.outputs).map(|(name, value)| {
            let found = scope.values.get(&*value.name).cloned().flatten();
            let found = found.ok_or_else(|| {
                format!("it is damaged: nothing gives the output {:?}", value.name)
            })?;
            graph.name.clone_from(&name);
            let id = graph.row_major(&found)?;
            Ok((name, graph.storable(id)?))
        });
        let (output_names, ends): (Vec<String>, Vec<Id>) = outputs.collect::<Result<_>>()?;
        let moved = siblings::merge(&mut graph, &ends);
        let outputs = output_names.into_iter().zip(ends.iter().map(|&id| moved[id])).collect();
        let inputs = moved[weights.len()..][..inputs.len()].to_vec();
        let sizes = open_sizes(&graph, &inputs)?;
        Ok(Self { graph, inputs, outputs, sizes, names, notes })
    }
}

/// The names by which `--size` knows the lengths that `graph` leaves open.
pub fn size_names(graph: &proto::Graph) -> Vec<String> {
    let mut names = Vec::new();
    for value in given_inputs(graph) {
        _ = declared(value, &mut |name| {
            names.push(name);
            0.into()
        });
    }
    names
}

/// An input that has an initializer is a weight.
fn given_inputs(graph: &proto::Graph) -> impl Iterator<Item = &proto::Value> {
    let weights: HashSet<&str> = graph.initializers.iter().map(|it| &*it.name).collect();
    graph.inputs.iter().filter(move |it| !weights.contains(&*it.name))
}

fn declared(
    value: &proto::Value,
    size: &mut impl FnMut(String) -> Length,
) -> Result<(Element, Vec<Length>)> {
    let tensor = value.declared.as_ref().and_then(|it| it.tensor.as_ref());
    let tensor = tensor.ok_or("only tensors are supported, and no sequence, map or optional")?;
    let shape = tensor
        .shape
        .as_ref()
        .ok_or("its number of axes is not declared: export it with a shape")?;
    let lengths = shape.axes.iter().enumerate().map(|(place, axis)| match axis.length {
        Some(length @ 0..) => length.into(),
        _ if matches!(&*axis.name, "" | "?") => size(format!("{}_{place}", value.name)),
        _ => size(axis.name.clone()),
    });
    Ok((Element::numbered(tensor.element.into())?, lengths.collect()))
}

fn open_sizes(graph: &Graph, inputs: &[Id]) -> Result<Vec<(String, Id, usize)>> {
    let mut sizes: Vec<(String, Id, usize)> = Vec::new();
    for &id in inputs {
        for (axis, length) in graph.nodes[id].shape.iter().enumerate() {
            let new = length.as_size().filter(|name| sizes.iter().all(|it| it.0 != **name));
            sizes.extend(new.map(|name| (name.to_string(), id, axis)));
        }
    }
    require!(
        sizes.len() <= MOST_SIZES,
        "it leaves over {MOST_SIZES} sizes open, which are {}: fix some with --size",
        listed(sizes.iter().map(|it| &it.0))
    );
    Ok(sizes)
}

/// The nodes that an output depends on.
fn live_nodes(graph: &proto::Graph) -> Vec<&proto::Node> {
    let mut needed: HashSet<&str> = graph.outputs.iter().map(|it| &*it.name).collect();
    let live = graph.nodes.iter().rev().filter(|node| {
        let is_live = node.outputs.iter().any(|it| !it.is_empty() && needed.contains(&**it));
        needed.extend(node.inputs.iter().filter(|_| is_live).map(|it| &**it));
        is_live
    });
    let mut live: Vec<_> = live.collect();
    live.reverse();
    live
}

fn label(node: &proto::Node) -> &str {
    if node.name.is_empty() { &node.outputs[0] } else { &node.name }
}

/// A line for each operator that is not supported, with its nodes.
fn unsupported(nodes: &[&proto::Node]) -> Vec<String> {
    let mut found: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for node in nodes.iter().filter(|it| operators::find(it).is_none()) {
        let domain =
            if is_standard(&node.domain) { String::new() } else { format!("{}.", node.domain) };
        found.entry(domain + &node.operator).or_default().push(format!("{:?}", label(node)));
    }
    let lines = found.into_iter().map(|(operator, nodes)| {
        format!("the operator {} is not supported, in {}", operator.escape_debug(), listed(nodes))
    });
    lines.collect()
}

fn read_weights<'a>(
    graph: &mut Graph,
    scope: &mut Scope<'a>,
    nodes: &[&'a proto::Node],
    faults: &mut Vec<String>,
) {
    let source = scope.source;
    let outputs = source.graph.outputs.iter().map(|it| (&*it.name, None));
    let inputs =
        nodes.iter().rev().flat_map(|&node| node.inputs.iter().map(move |it| (&**it, Some(node))));
    let readers: HashMap<&str, Option<&proto::Node>> = outputs.chain(inputs).collect();
    let mut causes = HashSet::new();
    for weight in &source.graph.initializers {
        let Some(reader) = readers.get(&*weight.name) else { continue };
        // PyTorch gives a weight that it has transposed a name such as `onnx::MatMul_815`.
        graph.name = match reader.and_then(|it| it.name.rsplit_once('/')) {
            Some((path, _)) if weight.name.starts_with("onnx::") => {
                format!("{path}.{}", if weight.shape.len() == 1 { "bias" } else { "weight" })
            }
            _ => weight.name.clone(),
        };
        graph.name = names::snake_case(&graph.name);
        let read = source
            .tensor(weight)
            .and_then(|(element, shape, array)| graph.constant(element, shape, array));
        let new = read.as_ref().err().filter(|&why| causes.insert(why.clone()));
        faults.extend(new.map(|why| format!("the weight {:?}: {why}", weight.name)));
        scope.values.insert(&weight.name, read.ok());
    }
}

/// Adds what `node` computes. What follows from an earlier fault is skipped, and is no new one.
fn lower<'a>(graph: &mut Graph, scope: &mut Scope<'a>, node: &'a proto::Node) -> Result<()> {
    graph.name = names::for_node(&node.name, &node.operator);
    let fault = |why| format!("{} in {:?}: {why}", node.operator.escape_debug(), label(node));
    let mut outputs: Result<Vec<Tensor>> = Ok(Vec::new());
    let named = || node.inputs.iter().filter(|it| !it.is_empty());
    if let Some(name) =
        node.outputs.iter().find(|it| !it.is_empty() && scope.values.contains_key(&***it))
    {
        return Err(fault(format!("it is damaged: {name:?} is given twice")));
    }
    if let Some(operator) = operators::find(node)
        && named().all(|it| scope.values.get(&**it) != Some(&None))
    {
        outputs = match named().find(|it| !scope.values.contains_key(&***it)) {
            Some(name) if !scope.source.graph.inputs.iter().any(|it| it.name == *name) => {
                Err(format!("nothing before it gives its input {name:?}"))
            }
            Some(_) => Ok(Vec::new()),
            None => Call::new(scope, node).lower(graph, operator),
        };
    }
    for (place, name) in node.outputs.iter().enumerate().filter(|it| !it.1.is_empty()) {
        scope.values.insert(name, outputs.as_ref().ok().and_then(|all| all.get(place)).cloned());
    }
    outputs.map(drop).map_err(fault)
}
