//! A call on lists must give the bits of the call on their members joined end to end.

use kfuse_plan::{Extent, Passing};
use kfuse_runtime::{AnyTensor, Argument, Device, Plan, Request, Result, Shape, error};

use super::equivalence;
use crate::{array::Array, inputs::mix, loaded::Loaded};

/// The lengths of `count` elements in pieces: empty ones, ones shorter than a chunk, whole chunks and others.
fn pieces(count: usize, seed: u64) -> Vec<usize> {
    let (mut lengths, mut left) = (Vec::new(), count);
    while left > 0 {
        let drawn = mix(seed, lengths.len() as u64) as usize >> 8;
        let wanted =
            [drawn % 10, drawn % (count / 2 + 2), drawn % (count / 16 + 2) * 8][drawn / 7 % 3];
        lengths.push(wanted.min(left));
        left -= wanted.min(left);
    }
    lengths
}

/// Runs `plan` on the loaded operands cut into tensors of their own, and compares it with the `joined` results.
pub(super) fn check(
    device: &Device,
    loaded: &Loaded,
    (plan, seed): (Plan, u64),
    joined: &[Array],
) -> Result<()> {
    let (variant, fillings) = (loaded.variant, &loaded.fillings);
    let Some(pipeline) = variant.subject.pipeline().filter(|it| it.program().graph.takes_lists)
    else {
        return Ok(());
    };
    let operands = || variant.slots.iter().zip(fillings);
    let mut shapes =
        operands().filter(|(slot, _)| slot.extent == Extent::Full).map(|(_, it)| it.shape);
    let shape = shapes.next().expect("a pipeline that takes lists has a tensor");
    // A list does not broadcast.
    if shapes.any(|other| other != shape) {
        return Ok(());
    }
    let (lengths, mut tensors) = (pieces(shape.elements(), seed), Vec::<Vec<AnyTensor>>::new());
    for (slot, filling) in operands() {
        let (mut members, mut start) = (Vec::new(), 0);
        for &length in if slot.extent == Extent::Full { &lengths[..] } else { &[1] } {
            let raw = |at: usize| filling.raw_at(filling.position(start + at));
            members.push(Array::from_fn(slot.dtype, Shape::new(&[length])?, raw)?.upload(device)?);
            start += length;
        }
        tensors.push(members);
    }
    let lists = operands().zip(&tensors).map(|((slot, filling), members)| {
        let arguments = members.iter().map(|it| match slot.passing {
            Passing::ByValue => Argument::Number(slot.dtype, filling.raw_at(filling.offset)),
            Passing::Read => Argument::Read(it.view()),
            Passing::InPlace => Argument::Write(it.view()),
        });
        arguments.collect()
    });
    Request::new(pipeline, variant.precision, plan)
        .run_on_lists(device, &lists.collect::<Vec<_>>())?;
    let mut found = Vec::new();
    for (slot, joined) in variant.results().zip(joined) {
        let members = tensors[slot].iter().map(|it| Ok(Array::download(&it.view())?.bytes));
        found.push(Array { bytes: members.collect::<Result<Vec<_>>>()?.concat(), ..*joined });
    }
    equivalence::check(loaded, plan, joined, &found)
        .map_err(|why| error!(Mismatch, "on lists of the lengths {lengths:?}, {why}"))
}
