//! Cuts a function's launches into the longest chains that can merge.

use super::{
    Merge,
    overlap::{Host, Relation},
    stage::Stage,
};
use crate::{
    cuda::types,
    ir::{Span, last_segment},
    walk::Site,
};

/// The most launches in one merged kernel.
const MAX_STAGES: usize = 32;

/// A launch, and its stage or why there is none.
pub(crate) struct Launched<'a> {
    pub site: &'a Site<'a>,
    pub span: Span,
    pub stage: Result<Stage<'a>, String>,
}

impl Launched<'_> {
    pub fn name(&self) -> &str {
        last_segment(&self.site.kernel)
    }
}

pub(crate) type Verdict<'a> = (&'a [Launched<'a>], Result<Merge<'a>, String>);

/// Whether one of the two writes an array that the other may use.
fn are_linked(host: Host, first: &Launched, second: &Launched) -> bool {
    let arrays = |it: &Launched| -> Vec<(String, bool)> {
        match &it.stage {
            Ok(stage) => {
                stage.arrays().map(|(it, is_written)| (it.root.clone(), is_written)).collect()
            }
            Err(_) => it
                .site
                .arguments
                .iter()
                .filter(|it| matches!(it, crate::walk::Value::Pointer(_)))
                .map(|it| (it.pointer(&1.into()).root, true))
                .collect(),
        }
    };
    let may_be_one = |a: &str, b: &str| {
        if a == b { a != "null:" } else { matches!(host.relation(a, b), Relation::Suspect(_)) }
    };
    let others = arrays(second);
    // Where the values are lost, one argument in both launches still shows a link.
    let texts = |it: &Launched| -> Vec<&str> {
        let operands =
            it.stage.iter().flat_map(|stage| stage.operands.iter().map(move |it| (stage, it)));
        let written = operands.filter(|(stage, it)| {
            if it.array.is_some() {
                !it.ty.is_const
            } else {
                stage.shape.is_err() && types::scalar(&it.ty.name).is_none()
            }
        });
        written
            .map(|it| host.found.file.at(it.1.arguments[0].span))
            .filter(|it| !["0", "NULL", "nullptr"].contains(it))
            .collect()
    };
    let written = texts(first);
    arrays(first).iter().any(|a| others.iter().any(|b| (a.1 || b.1) && may_be_one(&a.0, &b.0)))
        || second
            .site
            .launch
            .arguments
            .iter()
            .any(|it| written.contains(&host.found.file.at(it.span)))
}

fn judge<'a>(host: Host<'a>, chain: &'a [Launched<'a>]) -> Result<Merge<'a>, String> {
    let stages: Result<Vec<&Stage>, String> =
        chain.iter().map(|it| it.stage.as_ref().map_err(String::clone)).collect();
    Merge::new(host, &stages?)
}

/// Each run of launches of just these kernels. No launch is in two that merge.
pub(crate) fn named_verdicts<'a>(
    host: Host<'a>,
    all: &'a [Launched<'a>],
    names: &[String],
) -> Vec<Verdict<'a>> {
    let (mut found, mut start) = (Vec::new(), 0);
    while let Some(run) = all.get(start..start + names.len()) {
        let verdict = run.iter().map(Launched::name).eq(names).then(|| (run, judge(host, run)));
        start += if verdict.as_ref().is_some_and(|it| it.1.is_ok()) { names.len() } else { 1 };
        found.extend(verdict);
    }
    found
}

/// Each chain that can merge, and each that passes data along and cannot.
pub(crate) fn verdicts<'a>(host: Host<'a>, all: &'a [Launched<'a>]) -> Vec<Verdict<'a>> {
    let judge = |chain| judge(host, chain);
    let is_tied =
        |one: &Launched, others: &[Launched]| others.iter().any(|it| are_linked(host, it, one));
    let (mut found, mut start) = (Vec::new(), 0);
    while start < all.len() {
        let longest = all.len().min(start + MAX_STAGES);
        let mut end = (start + 2..=longest)
            .take_while(|&end| judge(&all[start..end]).is_ok())
            .last()
            .unwrap_or(start + 1);
        while end > start + 1 && !is_tied(&all[end - 1], &all[start..end - 1]) {
            end -= 1;
        }
        if end > start + 1 && is_tied(&all[start], &all[start + 1..end]) {
            found.push((&all[start..end], judge(&all[start..end])));
        } else {
            end = start + 1;
        }
        if all.get(end).is_some_and(|next| is_tied(next, &all[start..end])) {
            let pair = Some(&all[end - 1..=end]).filter(|it| is_tied(&it[1], &it[..1]));
            let refused = pair
                .into_iter()
                .chain([&all[start..=end]])
                .map(|it| (it, judge(it)))
                .find(|it| it.1.is_err());
            // The arms of a long `switch` are worth one mention.
            let is_arm = |(run, _): &Verdict| {
                run[0].site.branch != run[run.len() - 1].site.branch
                    && run[0].site.branch.len() == run[run.len() - 1].site.branch.len()
            };
            found.extend(refused.filter(|it| !is_arm(it) || !found.iter().any(is_arm)));
        }
        start = end;
    }
    found
}
