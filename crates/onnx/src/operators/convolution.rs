//! Convolutions in general, by way of kfuse's two-dimensional ones and its batched products.

use super::{
    Call,
    Operator::One,
    Table,
    norms::per_channel,
    products::{factor, multiply},
    window::{Sweep, channels_last, pad_unevenness, padding_rule, setting, settings},
};
use crate::{
    Result,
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
        false => convolve(graph, x, weight, Sweep::padded(node, x, &weight.shape[2..])?, groups)?,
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

fn convolve(
    graph: &mut Graph,
    x: &Tensor,
    weight: &Tensor,
    mut sweeps: Vec<Sweep>,
    groups: i64,
) -> Result<Tensor> {
    let is_depthwise = groups > 1 && weight.shape[..2] == [groups.into(), ONE] && sweeps.len() < 3;
    if groups > 1 && !is_depthwise {
        return by_patches(graph, x, weight, &sweeps, groups);
    }
    let (shape, order) = (result_shape(x, &weight.shape[0], &sweeps)?, channels_last(x.rank()));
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
    let (channels, mut shape) = (&weight.shape[1], x.shape.clone());
    (shape[1], shape[2]) = (channels.clone() * depth.filter, depth.output()?);
    let planes = graph.generate(&shape, channels_last(5), x.element, |mut place| {
        let (plane, inside) = depth.source(place[2].clone(), place[1].clone() / channels);
        (place[1], place[2]) = (place[1].clone() % channels, plane);
        x.at(&place).only_if(all_of(inside), 0f32)
    })?;
    let merged = [&weight.shape[..1], &shape[1..2], &weight.shape[3..]].concat();
    Ok((planes, graph.reshape(&weight.transposed(&[0, 2, 1, 3, 4]), merged)?))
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

/// The sweeps of a transposed convolution, whose padding is cut off its result; and that result's lengths.
fn transposed_sweeps(
    node: &Call,
    x: &Tensor,
    weight: &Tensor,
) -> Result<(Vec<Sweep>, Vec<Length>)> {
    let (mut sweeps, rule) = (Sweep::all(node, x, &weight.shape[2..])?, padding_rule(node)?);
    let (extra, given) =
        (setting(node, "output_padding", sweeps.len(), 0)?, node.integers("output_shape"));
    require!(
        given.as_ref().is_none_or(|it| it.len() == sweeps.len()),
        "`output_shape` does not fit its input"
    );
    let lengths = sweeps.iter_mut().enumerate().map(|(axis, sweep)| {
        let whole = (sweep.length.clone() - 1) * sweep.stride + sweep.reach() + extra[axis];
        let wanted = given.as_ref().map(|it| Length::from(it[axis].clamp(-1, 1 << 41)));
        let Some(wanted) =
            wanted.or(rule.starts_with("SAME").then(|| sweep.length.clone() * sweep.stride))
        else {
            return Ok(whole - (sweep.before + sweep.after));
        };
        let total = (whole - &wanted)
            .fixed()
            .ok_or("its padding depends on a size: fix that with --size")?;
        sweep.share_padding(total, rule);
        Ok(wanted)
    });
    let lengths = lengths.collect::<Result<_>>()?;
    Ok((sweeps, lengths))
}

/// With a stride of `s`, the outputs `s` apart form a *phase*, which is a plain convolution by every
/// `s`th tap. One convolution computes all the phases as channels, and a look-up interleaves them.
fn transposed(
    graph: &mut Graph,
    node: &Call,
    [x, weight]: [&Tensor; 2],
    [groups, inputs, outputs]: [i64; 3],
) -> Result<Tensor> {
    let (sweeps, lengths) = transposed_sweeps(node, x, weight)?;
    let is_plain = sweeps.iter().zip(&lengths).all(|(it, length)| {
        it.stride == 1
            && it.before.max(it.after) < it.reach()
            && *length == it.length.clone() + (it.reach() - 1 - it.before - it.after)
    });
    let of_phase = sweeps.iter().map(|it| {
        let (filter, dilation) = if it.stride == 1 {
            (it.filter, it.dilation)
        } else {
            ((it.reach() - 1) / it.stride + 1, 1)
        };
        let [before, after] = [it.before, it.after]
            .map(|cut| (filter - 1) * dilation - if is_plain { cut } else { 0 });
        Sweep { length: it.length.clone(), filter, stride: 1, dilation, before, after }
    });
    let (of_phase, strides): (Vec<Sweep>, Vec<Length>) =
        (of_phase.collect(), sweeps.iter().map(|it| it.stride.into()).collect());
    let channels = [&[groups.into()], &strides[..], &[outputs.into()]].concat();
    let shape: Vec<Length> = [product(&channels), inputs.into()]
        .into_iter()
        .chain(of_phase.iter().map(|it| it.filter.into()))
        .collect();
    let filters = graph.generate(&shape, channels_last(x.rank()), x.element, |place| {
        let (channel, mut exists) = (digits(place[0].clone(), &channels), Vec::new());
        let mut own =
            vec![channel[0].clone() * inputs + place[1].clone(), channel[sweeps.len() + 1].clone()];
        for (axis, sweep) in sweeps.iter().enumerate() {
            let mut tap = Formula::from(of_phase[axis].filter - 1) - place[2 + axis].clone();
            if sweep.stride > 1 {
                let offset = tap * sweep.stride + channel[axis + 1].clone();
                exists.push(offset.clone().infix("<", sweep.reach()));
                exists.extend(
                    (sweep.dilation > 1).then(|| (offset.clone() % sweep.dilation).infix("==", 0)),
                );
                tap = offset / sweep.dilation;
            }
            own.push(tap);
        }
        weight.at(&own).only_if(all_of(exists), 0f32)
    })?;
    let phases = convolve(graph, x, &filters, of_phase, groups)?;
    if is_plain {
        return Ok(phases);
    }
    let shape = [vec![x.shape[0].clone(), (groups * outputs).into()], lengths].concat();
    graph.generate(&shape, channels_last(x.rank()), x.element, |mut place| {
        let (mut phase, mut exists) =
            (if groups == 1 { 0.into() } else { place[1].clone() / outputs }, Vec::new());
        for (axis, sweep) in (2..).zip(&sweeps) {
            let uncut = place[axis].clone() + sweep.before;
            (phase, place[axis]) =
                (phase * sweep.stride + uncut.clone() % sweep.stride, uncut / sweep.stride);
            let spare = phases.shape[axis].clone() * sweep.stride - sweep.before - &shape[axis];
            exists.extend(
                (!spare.is_at_least(0))
                    .then(|| place[axis].clone().infix("<", &phases.shape[axis])),
            );
        }
        place[1] = phase * outputs
            + if groups == 1 { place[1].clone() } else { place[1].clone() % outputs };
        phases.at(&place).only_if(all_of(exists), 0f32)
    })
}
