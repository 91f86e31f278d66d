//! Pooling of one to three dimensions, by way of kfuse's two-dimensional one.

use super::{
    Call,
    Operator::One,
    Table,
    products::factor,
    reductions::reduce,
    window::{Sweep, channels_last, pad_unevenness, padding_rule, settings},
};
use crate::{
    Result,
    element::I64,
    formula::{Formula, call},
    graph::{Graph, Id, Kind},
    length::{Length, ONE, product},
    tensor::{Tensor, in_order},
};

pub const OPERATORS: Table = &[("AveragePool MaxPool", One(pooling))];

fn pooling(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    // This orders the indices, which are not supported.
    node.ignore(&["storage_order"]);
    let (x, is_max) = (node.float_input(0)?, node.operator() == "MaxPool");
    let filter: Vec<Length> =
        node.integers("kernel_shape").unwrap_or_default().into_iter().map(Length::from).collect();
    let declared = Sweep::padded(node, x, &filter)?;
    let mut sweeps = declared.clone();
    if node.flag("ceil_mode", false) && padding_rule(node)? == "NOTSET" {
        sweeps.iter_mut().filter(|it| it.stride > 1).try_for_each(round_up)?;
    }
    let mut result = pool(graph, x, sweeps.clone(), is_max)?;
    if is_max {
        return Ok(result);
    }
    // kfuse's mean counts all padding, and ONNX's only some.
    let counts_padding = node.flag("count_include_pad", false);
    for (axis, (sweep, declared)) in (2..).zip(sweeps.iter().zip(declared)) {
        let (low, high) = if counts_padding { (0, declared.after) } else { (sweep.before, 0) };
        if low == 0 && high >= sweep.after {
            continue;
        }
        let shape = [&result.shape[axis..=axis], &vec![ONE; x.rank() - axis - 1]].concat();
        let correction = graph.generate(&shape, in_order(shape.len()), x.element, |place| {
            let taps_below = |bound: Length| {
                let room =
                    Formula::from(bound + (sweep.dilation - 1)) - place[0].clone() * sweep.stride;
                call(
                    "i64::min",
                    [call("i64::max", [room, 0.into()]) / sweep.dilation, sweep.filter.into()],
                )
            };
            let count =
                taps_below(sweep.length.clone() + (sweep.before + high)) - taps_below(low.into());
            Formula::from(sweep.filter as f32) / count.converted(I64, x.element)
        })?;
        result = graph.map([&result, &correction], |[mean, correction]| mean * correction)?;
    }
    Ok(result)
}

/// Pads for a last window that is not full, if it starts before the image ends.
fn round_up(sweep: &mut Sweep) -> Result<()> {
    let end = sweep.fixed_length()? + sweep.before;
    let steps = (end + sweep.after - sweep.reach() + sweep.stride - 1).div_euclid(sweep.stride);
    let steps = steps - i64::from(steps * sweep.stride >= end);
    sweep.after = (steps * sweep.stride + sweep.reach() - end).max(0);
    Ok(())
}

fn pool(graph: &mut Graph, x: &Tensor, mut sweeps: Vec<Sweep>, is_max: bool) -> Result<Tensor> {
    if let Some(windows) = in_windows(graph, x, &sweeps)? {
        let pooled = reduce(graph, &windows, if is_max { "max" } else { "mean" }, &[3])?;
        return graph.reshape(&pooled, windows.shape[..3].into());
    }
    let x = pad_unevenness(graph, x, &mut sweeps, if is_max { f32::NEG_INFINITY } else { 0.0 })?;
    let order = channels_last(x.rank());
    let mut id = factor(graph, &x, &order)?;
    let plane = |graph: &mut Graph, id: Id, both: [&Sweep; 2]| {
        let mut shape = graph.nodes[id].shape.clone();
        let height = shape.len() - 3;
        (shape[height], shape[height + 1]) = (both[0].output()?, both[1].output()?);
        let stage = Kind::Stage(
            if is_max { "max_pool2d" } else { "mean_pool2d" },
            vec![id],
            settings(both, true),
        );
        graph.add(stage, shape, x.element)
    };
    // In one dimension the batch is the image's height.
    sweeps.insert(0, Sweep::still(&x.shape[0]));
    id = plane(graph, id, [&sweeps[sweeps.len() - 2], &sweeps[sweeps.len() - 1]])?;
    // A pool is separable. The depth goes last, when less is left, with each plane as one row.
    if let [_, depth, _, _] = &sweeps[..] {
        let mut shape = graph.nodes[id].shape.clone();
        let pixels = product(&shape[2..4]);
        id = graph
            .reshaped(id, [&shape[..2], std::slice::from_ref(&pixels), &shape[4..]].concat())?;
        id = plane(graph, id, [depth, &Sweep::still(&pixels)])?;
        shape[1] = depth.output()?;
        id = graph.reshaped(id, shape)?;
    }
    Ok(graph.tensor(id, order))
}

/// The input with an axis for each window's elements, if the windows tile one dense axis.
fn in_windows(graph: &mut Graph, x: &Tensor, sweeps: &[Sweep]) -> Result<Option<Tensor>> {
    let [sweep] = sweeps else { return Ok(None) };
    let is_dense = x.order[x.place(2) + 1..].iter().all(|&axis| x.shape[axis] == ONE);
    let are_tiles = (sweep.stride, sweep.dilation, sweep.before, sweep.after)
        == (sweep.filter, 1, 0, 0)
        && sweep.length.fixed().is_some_and(|it| it % sweep.filter == 0);
    let shape = [&x.shape[..2], &[sweep.output()?, sweep.filter.into()]].concat();
    (is_dense && are_tiles).then(|| graph.reshape(x, shape)).transpose()
}
