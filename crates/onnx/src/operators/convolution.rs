//! Convolutions in general, by way of kfuse's two-dimensional ones and its batched products.

use super::{
    Call,
    Operator::One,
    Table,
    indexing::padded,
    norms::per_channel,
    products::{factor, multiply},
    summation::TermOrder,
    transposed::transposed,
    window::{Sweep, channels_last, pad_unevenness, settings},
};
use crate::{
    Result,
    element::{Element, I64},
    formula::{Formula, all_of, digits},
    graph::{Graph, Keeping, Kind},
    length::{Length, ONE, product},
    tensor::{Tensor, in_order, picked, require_alike},
};

pub const OPERATORS: Table = &[("Conv ConvTranspose", One(convolution))];

fn convolution(graph: &mut Graph, node: &Call) -> Result<Tensor> {
    // The weight's shape says the same.
    node.ignore(&["kernel_shape"]);
    let (x, weight, groups) =
        (node.float_input(0)?, node.input(1)?, node.integer("group").unwrap_or(1));
    require_alike(&[x, weight])?;
    require!(weight.rank() == x.rank() && x.rank() > 2, "its weight does not fit its input");
    let is_transposed = node.operator() == "ConvTranspose";
    let (Some(first @ 1..), Some(second @ 1..)) =
        (weight.shape[0].fixed(), weight.shape[1].fixed())
    else {
        return Err("its weight's channels must be fixed, and 1 or more".into());
    };
    require!(groups > 0 && first % groups == 0, "{first} channels do not make {groups} groups");
    graph.same_length(&x.shape[1], &if is_transposed { first } else { second * groups }.into())?;
    let result = match is_transposed {
        true => transposed(graph, node, [x, weight], [groups, first / groups, second])?,
        false => {
            convolve(graph, node, [x, weight], Sweep::padded(node, x, &weight.shape[2..])?, groups)?
        }
    };
    let Some(bias) = node.optional(2) else { return Ok(result) };
    let bias = per_channel(graph, bias, &result)?;
    graph.map([&result, &bias], |[x, bias]| x + bias)
}

fn result_shape(x: &Tensor, channels: &Length, sweeps: &[Sweep]) -> Result<Vec<Length>> {
    [Ok(x.shape[0].clone()), Ok(channels.clone())]
        .into_iter()
        .chain(sweeps.iter().map(Sweep::output))
        .collect()
}

pub fn convolve(
    graph: &mut Graph,
    node: &Call,
    [x, weight]: [&Tensor; 2],
    mut sweeps: Vec<Sweep>,
    groups: i64,
) -> Result<Tensor> {
    let is_depthwise = groups > 1 && weight.shape[..2] == [groups.into(), ONE] && sweeps.len() < 3;
    if groups > 1 && !is_depthwise {
        return by_patches(graph, x, weight, &sweeps, groups);
    }
    let (shape, order) = (result_shape(x, &weight.shape[0], &sweeps)?, channels_last(x.rank()));
    if let (1, Some(channels)) = (groups, weight.shape[1].fixed())
        && graph.sums_like_pytorch(x)
    {
        let factors = TermOrder::of_cudnn(node, channels).factors(graph, [x, weight], &sweeps)?;
        let stage = Kind::Stage("conv2d", factors, String::new());
        return graph
            .add(stage, picked(&shape, &order), x.element)
            .map(|id| graph.tensor(id, order));
    }
    let (mut x, mut weight) = (x.clone(), weight.clone());
    if sweeps.len() == 3 {
        (x, weight) = depth_into_channels(graph, &x, &weight, &sweeps[0])?;
        sweeps[0] = Sweep::still(&x.shape[2]);
    }
    let x = pad_unevenness(graph, &x, &mut sweeps, 0.0)?;
    // In one dimension the batch is the image's height.
    if sweeps.len() == 1 {
        sweeps.insert(0, Sweep::still(&x.shape[0]));
        weight =
            graph.reshape(&weight, [&weight.shape[..2], &[ONE], &weight.shape[2..]].concat())?;
    }
    let mut filters =
        factor(graph, &weight, if is_depthwise { &[1, 2, 3, 0] } else { &[0, 2, 3, 1] })?;
    if is_depthwise {
        filters = graph.reshaped(filters, picked(&weight.shape, &[2, 3, 0]))?;
    }
    let function = if is_depthwise { "depthwise_conv2d" } else { "conv2d" };
    let plane = settings([&sweeps[sweeps.len() - 2], &sweeps[sweeps.len() - 1]], false);
    let stage = Kind::Stage(function, vec![factor(graph, &x, &order)?, filters], plane);
    graph.add(stage, picked(&shape, &order), x.element).map(|id| graph.tensor(id, order))
}

/// Lays the planes under each filter side by side as channels, which leaves a convolution of two dimensions.
fn depth_into_channels(
    graph: &mut Graph,
    x: &Tensor,
    weight: &Tensor,
    depth: &Sweep,
) -> Result<(Tensor, Tensor)> {
    require!(x.shape[2].fixed() != Some(0), "its input has a depth of 0");
    let (batch, channels, outputs) = (&x.shape[0], &weight.shape[1], depth.output()?);
    let used = channels.fixed().unwrap_or(0) * depth.filter;
    // Whole vectors of channels, three axes and one index keep the look-up on its quickest path.
    let (padding, pixels) = ((-used).rem_euclid(8), product(&x.shape[3..]));
    let lengths = [batch.clone() * &outputs, pixels.clone(), (used + padding).into()];
    let planes = graph.reshape(x, [&x.shape[..3], &[pixels]].concat())?;
    let stored = picked(&planes.shape, &planes.order);
    let [per_image, per_channel, per_plane, per_pixel] =
        [0, 1, 2, 3].map(|axis| product(&stored[planes.place(axis) + 1..]));
    let flat = graph.reshaped(planes.id, vec![product(&stored)])?;

    let tests = |place: &[Formula]| {
        let (_, mut tests) = depth.source(place[0].clone() % &outputs, place[2].clone() / channels);
        tests.extend((padding > 0).then(|| place[2].clone().infix("<", used)));
        all_of(tests)
    };
    let shared = (depth.before + depth.after > 0)
        .then(|| {
            graph.generate(&lengths, in_order(3), Element::Bool, |place| {
                tests(&place).expect("it is padded")
            })
        })
        .transpose()?;
    let is_inside =
        |place: &[Formula]| shared.as_ref().map(|it| Formula::Read(it.id)).or_else(|| tests(place));
    let mut stack = graph.generate(&lengths, in_order(3), x.element, |place| {
        let (row, column) = (|| place[0].clone(), || place[2].clone());
        let of_row = row() / &outputs * per_image
            + (row() % &outputs * depth.stride - depth.before) * &per_plane
            + place[1].clone() * per_pixel;
        let of_column =
            column() % channels * per_channel + column() / channels * (per_plane * depth.dilation);
        let factor = is_inside(&place).map_or(1.into(), |it| it.converted(Element::Bool, I64));
        Formula::LookUp(flat, vec![(of_row + of_column) * factor])
    })?;
    if shared.is_some() || padding > 0 {
        // Under an `if`, each look-up would wait for the one before. So the padding reads element 0, and drops it.
        if let Kind::Map(_, keeping) = &mut graph.nodes[stack.id].kind {
            *keeping = Keeping::Rounded;
        }
        let read = Formula::Read(stack.id);
        stack = graph.generate(&lengths, in_order(3), x.element, |place| {
            read.only_if(is_inside(&place), 0f32)
        })?;
    }
    let shape = [&[batch.clone(), outputs], &x.shape[3..], &lengths[2..]].concat();
    let stack = graph.reshaped(stack.id, shape)?;

    let merged = [&weight.shape[..1], &[used.into()], &weight.shape[3..]].concat();
    let filters = graph.reshape(&weight.transposed(&[0, 2, 1, 3, 4]), merged)?;
    let margins = [0, padding, 0, 0].map(|after| [0.into(), after.into()]);
    let filters = padded(graph, &filters, &margins, "constant", 0f32.into())?;
    Ok((graph.tensor(stack, channels_last(5)), filters))
}

/// Stores every tap of every output (im2col), and multiplies each group's by its filters.
fn by_patches(
    graph: &mut Graph,
    x: &Tensor,
    weight: &Tensor,
    sweeps: &[Sweep],
    groups: i64,
) -> Result<Tensor> {
    let (shape, order) = (result_shape(x, &weight.shape[0], sweeps)?, channels_last(x.rank()));
    let (pixels, terms) =
        (picked(&shape, &order[..x.rank() - 1]), picked(&weight.shape, &order[1..]));
    let lengths = [groups.into(), product(&pixels), product(&terms)];
    let patches = graph.generate(&lengths, in_order(3), x.element, |place| {
        let (pixel, term) = (digits(place[1].clone(), &pixels), digits(place[2].clone(), &terms));
        let each = (0..sweeps.len())
            .map(|axis| sweeps[axis].source(pixel[axis + 1].clone(), term[axis].clone()));
        let (inner, inside): (Vec<_>, Vec<_>) = each.unzip();
        let channel = place[0].clone() * &weight.shape[1] + term[sweeps.len()].clone();
        x.at(&[vec![pixel[0].clone(), channel], inner].concat())
            .only_if(all_of(inside.concat()), 0f32)
    })?;
    let outputs = weight.shape[0].over(groups).ok_or("its channels do not make its groups")?;
    let filters =
        graph.reshape(&weight.transposed(&order), vec![groups.into(), outputs, product(&terms)])?;
    let result = multiply(graph, &patches, &filters.swapped())?;
    let by_pixel = graph.arranged(&result, &[1, 0, 2])?;
    let stored = graph.reshaped(by_pixel, picked(&shape, &order))?;
    // Each reader of the view would copy it.
    graph.kept(&graph.tensor(stored, order), Keeping::Rounded)
}
