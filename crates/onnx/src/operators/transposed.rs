//! Transposed convolutions, by way of plain ones.

use super::{
    Call,
    convolution::convolve,
    window::{MOST, Sweep, channels_last, padding_rule, setting},
};
use crate::{
    Result,
    formula::{Formula, all_of, digits},
    graph::{Graph, Kind},
    length::{Length, listed, product},
    tensor::{Tensor, picked},
};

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
/// `s`th tap. One convolution computes all the phases as channels. It interleaves them too, or else a look-up does.
pub fn transposed(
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
    let phases = convolve(graph, node, [x, &filters], of_phase, groups)?;
    if is_plain {
        return Ok(phases);
    }
    let shape = [vec![x.shape[0].clone(), (groups * outputs).into()], lengths].concat();
    if let (Kind::Stage(function, factors, settings), 1) = (&graph.nodes[phases.id].kind, groups)
        && let Some(options) = upscaling(&sweeps, &phases.shape[2..], &shape[2..])
    {
        let settings = listed([settings, &options].into_iter().filter(|it| !it.is_empty()));
        let stage = Kind::Stage(function, factors.clone(), settings);
        let id = graph.add(stage, picked(&shape, &phases.order), x.element)?;
        return Ok(graph.tensor(id, phases.order));
    }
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

/// The options with which `conv2d` interleaves its `phases` into these `lengths`, if it can.
fn upscaling(sweeps: &[Sweep], phases: &[Length], lengths: &[Length]) -> Option<String> {
    // In one dimension the batch is the image's height.
    let mut axes = vec![(1, [0; 2]); usize::from(sweeps.len() == 1)];
    for ((sweep, phases), length) in sweeps.iter().zip(phases).zip(lengths) {
        let spare = (phases.clone() * sweep.stride - sweep.before - length).fixed()?;
        axes.push((sweep.stride, [sweep.before, spare]));
    }
    let crops = || axes.iter().flat_map(|it| it.1);
    let mut options = format!("upscale = ({})", listed(axes.iter().map(|it| it.0)));
    if crops().any(|it| it != 0) {
        let pairs = axes.iter().map(|it| format!("({})", listed(it.1)));
        options += &format!(", crop = ({})", listed(pairs));
    }
    crops().all(|it| (0..=MOST).contains(&it)).then_some(options)
}
