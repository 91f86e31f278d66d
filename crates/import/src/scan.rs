//! Walks a project's host code, and turns each verdict into advice and edits.

use std::{collections::HashSet, ptr};

use rayon::prelude::*;

use crate::{
    Advice, Card, Chain, Changed, Outcome, Request, cost,
    emit::{
        Merged,
        edits::{APART, Edit, apply},
    },
    ir::{File, Span},
    merge::{
        Merge,
        chains::{Launched, Verdict, named_verdicts, verdicts},
        overlap::{Callers, Host},
        stage::Stage,
    },
    named, pipeline,
    project::{Found, Project},
    tokens::words,
    verify::{self, Trial},
    walk::{Action, Log, TOO_LONG, Walker},
};

pub(crate) fn run(request: Request) -> Result<Advice, String> {
    let mut project = Project::read(request.path, request.within, request.copies)?;
    let is_broken = |it: &File| it.contents.error.is_some() || it.contents.functions.is_empty();
    if let Some(why) = project
        .skipped
        .first()
        .filter(|_| request.path.is_file() && project.files.first().is_none_or(is_broken))
    {
        let is_any_whole =
            project.functions().any(|it| it.function.error.is_none() && launches(it));
        if !is_any_whole {
            return Err(why.clone());
        }
    }
    if !project.functions().any(|it| it.function.is_kernel || launches(it)) {
        let skipped: String =
            project.skipped.iter().take(20).map(|it| format!("\nnote: {it}")).collect();
        return Err(format!(
            "there is no __global__ or #[kernel] function under {}: name a project or a file that has one{skipped}",
            request.path.display()
        ));
    }
    let advice = advise(&project, request, false);
    if request.chain.is_empty() || !advice.chains.is_empty() {
        return Ok(advice);
    }
    let host = named::host(&project, request.chain)?;
    project.add(host);
    Ok(advise(&project, request, true))
}

fn launches(it: Found) -> bool {
    let body = it.file.at(it.function.body_span);
    !it.function.is_kernel && (body.contains("<<<") || body.contains("::launch"))
}

/// With `is_made_up`, the project's last file is a host that was written for a named chain.
fn advise(project: &Project, request: Request, is_made_up: bool) -> Advice {
    let launchers: HashSet<&str> =
        project.functions().filter(|&it| launches(it)).map(|it| &*it.function.name).collect();
    let matters = |it: &Found| match is_made_up {
        true => project.files.last().is_some_and(|last| ptr::eq(last, it.file)),
        false => {
            launches(*it)
                || !it.function.is_kernel
                    && words(it.file.at(it.function.body_span)).any(|it| launchers.contains(it))
        }
    };
    let whole: Vec<Found> = project.functions().filter(|it| it.function.error.is_none()).collect();
    let logs: Vec<(Found, Log)> =
        whole.into_par_iter().filter(matters).map(|it| (it, Walker::host(project, it))).collect();
    let (mut callers, mut notes) = (Callers::new(), project.skipped.clone());
    for (Found { file, function }, log) in &logs {
        for event in &log.events {
            match &event.action {
                Action::Call(callee, values) => callers
                    .entry(*callee)
                    .or_default()
                    .push((file.place(event.span.start), values.clone())),
                Action::Unknown(TOO_LONG) => notes.push(format!(
                    "`{}` ({}) {TOO_LONG}, so it is left alone",
                    function.name,
                    file.place(function.item.start)
                )),
                _ => {}
            }
        }
    }
    let launched: Vec<Vec<Launched>> =
        logs.par_iter().map(|(found, log)| stages(project, *found, log)).collect();
    let judged = logs.par_iter().zip(&launched).flat_map_iter(|((found, log), all)| {
        let host = Host { found: *found, log, callers: &callers };
        let judged = if request.chain.is_empty() {
            verdicts(host, all)
        } else {
            named_verdicts(host, all, request.chain)
        };
        judged.into_iter().map(move |it| (host, it))
    });
    let judged: Vec<(Host, Verdict)> = judged.collect();
    let mut writer = Writer { project, is_made_up, kernels: Vec::new() };
    let named: Vec<_> = judged
        .into_iter()
        .map(|(host, (launches, merge))| {
            (host, launches, merge.and_then(|it| Ok((writer.merged(&it)?, it))))
        })
        .collect();
    let drafts = named.into_par_iter().map(|(host, launches, outcome)| {
        let chain = writer.chain(host, launches);
        match outcome {
            Err(reason) => {
                Draft { chain: Chain { reason, ..chain }, edits: Vec::new(), trial: None }
            }
            Ok(((merged, edits), merge)) => {
                let trial = request.verify.map(|place| Trial::new(project, &merge, &merged, place));
                Draft {
                    chain: described(project, &merge, merged, request.card, chain),
                    edits,
                    trial,
                }
            }
        }
    });
    finish(drafts.collect(), notes)
}

fn stages<'a>(project: &'a Project, host: Found<'a>, log: &'a Log<'a>) -> Vec<Launched<'a>> {
    let launched = log.events.iter().enumerate().filter_map(|(index, event)| {
        let Action::Launch(site) = &event.action else { return None };
        Some(Launched {
            site,
            span: event.span,
            stage: Stage::new(project, host, site, index, event.span),
        })
    });
    launched.collect()
}

/// A chain whose merge may yet be withdrawn.
struct Draft<'a> {
    chain: Chain,
    edits: Vec<Edit<'a>>,
    trial: Option<Result<Trial, String>>,
}

fn described(project: &Project, merge: &Merge, merged: Merged, card: &Card, chain: Chain) -> Chain {
    let pipeline = pipeline::write(project, merge, &merged.name);
    Chain {
        fusable: true,
        reason: reason(merge),
        gain: Some(cost::gain(merge, card)),
        no_pipeline: pipeline.as_ref().err().cloned(),
        pipeline: pipeline.ok(),
        merged_kernel: Some(merged.kernel),
        ..chain
    }
}

struct Writer<'a> {
    project: &'a Project,
    is_made_up: bool,
    /// Each merged kernel's host, name and text, and the edits that add it.
    kernels: Vec<(Found<'a>, String, String, Vec<Edit<'a>>)>,
}

impl<'a> Writer<'a> {
    /// A chain's kernels and its place.
    fn chain(&self, host: Host, launches: &[Launched]) -> Chain {
        let (file, at) = match (&launches[0].stage, self.is_made_up) {
            (Ok(first), true) => (first.kernel.file, first.kernel.function.item.start),
            _ => (host.found.file, launches[0].span.start),
        };
        Chain {
            kernels: launches.iter().map(|it| it.name().to_owned()).collect(),
            file: file.path.strip_prefix(".").unwrap_or(&file.path).display().to_string(),
            line: file.line(at),
            ..Chain::default()
        }
    }

    /// The merged kernel under a name that is free, or that the same kernel has already.
    fn merged(&mut self, merge: &Merge<'a>) -> Result<(Merged<'a>, Vec<Edit<'a>>), String> {
        let (project, host, mut names) = (
            self.project,
            merge.host.found,
            merge.stages.iter().map(|it| it.name()).collect::<Vec<_>>(),
        );
        names.dedup();
        let stems: Vec<&str> = names
            .iter()
            .map(|it| it.strip_suffix("_kernel").or(it.strip_suffix("Kernel")).unwrap_or(it))
            .collect();
        let base = if let [first, _, _, _, .., last] = stems[..] {
            format!("{first}_to_{last}")
        } else {
            stems.join("_")
        };
        let stands_alone = |it: &File| it.path.extension().is_some_and(|it| it == "cu");
        let may_meet = |other: &File| {
            project.sees(host.file, other)
                || project.sees(other, host.file)
                || !stands_alone(other) && !stands_alone(host.file)
        };
        let files: Vec<&File> = project
            .visible(host.file)
            .chain(merge.stages.iter().map(|it| it.kernel.file))
            .collect();
        let is_users = |name: &str| {
            files
                .iter()
                .any(|it| it.original.contains(name) && words(&it.original).any(|it| it == name))
        };
        let mut candidates = [base.clone(), format!("{base}_fused")]
            .into_iter()
            .chain((2..).map(|it| format!("{base}_{it}")))
            .filter(|it| !is_users(it));
        loop {
            let name = candidates.next().unwrap_or_default();
            let (merged, known) = (
                Merged::new(merge, &name)?,
                self.kernels.iter().find(|it| it.1 == name && may_meet(it.0.file)),
            );
            let is_same = |(other, _, text, _): &&(Found, _, String, _)| {
                *text == merged.kernel
                    && (merge.host.is_rust()
                        || ptr::eq(other.file, host.file)
                            && other.function.namespace == host.function.namespace
                            && !["#el", "#endif"].iter().any(|it| {
                                host.file
                                    .at(Span {
                                        start: other.function.item.start,
                                        end: host.function.item.start,
                                    })
                                    .contains(it)
                            }))
            };
            if known.is_some_and(|it| !is_same(&it)) {
                continue;
            }
            let [mut edits, mut added] = if self.is_made_up {
                [Vec::new(), vec![merged.appended(merge)?]]
            } else {
                merged.edits(project, merge)?
            };
            edits.extend(added.extract_if(.., |it| it.text.contains(APART)));
            match known {
                Some(known) => edits.extend(known.3.iter().cloned()),
                None => {
                    edits.extend(added.iter().cloned());
                    self.kernels.push((host, name, merged.kernel.clone(), added));
                }
            }
            return Ok((merged, edits));
        }
    }
}

/// Verifies the merges, and makes the edits of those that stand.
fn finish(mut drafts: Vec<Draft>, notes: Vec<String>) -> Advice {
    let trials = drafts.iter_mut().map(|it| it.trial.take()).collect();
    for (draft, verification) in drafts.iter_mut().zip(verify::run(trials)) {
        if verification.as_ref().is_some_and(|it| it.outcome == Outcome::Differs) {
            let (kernels, file, line) =
                (draft.chain.kernels.clone(), draft.chain.file.clone(), draft.chain.line);
            draft.chain = Chain {
                kernels,
                file,
                line,
                reason: "the merge gave another result than its originals".into(),
                ..Chain::default()
            };
            draft.edits.clear();
        }
        draft.chain.verification = verification;
    }
    let mut by_file: Vec<Vec<&Edit>> = Vec::new();
    for edit in drafts.iter().flat_map(|it| &it.edits) {
        let is_same = |it: &&Edit| {
            it.text == edit.text && it.span == edit.span
                || it.text.contains(APART) && edit.text.contains(APART)
        };
        match by_file.iter_mut().rfind(|it| ptr::eq(it[0].file, edit.file)) {
            Some(known) if known.iter().any(is_same) => {}
            Some(known) => known.push(edit),
            None => by_file.push(vec![edit]),
        }
    }
    let changed = by_file
        .iter_mut()
        .map(|it| Changed { path: it[0].file.path.clone(), text: apply(it[0].file, it) })
        .collect();
    Advice {
        chains: drafts.into_iter().map(|it| it.chain).collect(),
        notes,
        changed,
        written: Vec::new(),
    }
}

fn reason(merge: &Merge) -> String {
    let mut reason =
        "they cover one range, and each uses only its own element of what another writes"
            .to_owned();
    let mut dropped: Vec<String> = Vec::new();
    for operand in merge.stages.iter().flat_map(|it| &it.operands) {
        let name = format!("`{}`", crate::emit::naming::preferred_name(operand));
        if operand.array.as_ref().is_some_and(|it| merge.dropped.contains(&it.root))
            && !dropped.contains(&name)
        {
            dropped.push(name);
        }
    }
    if !dropped.is_empty() {
        reason += &format!(
            "; nothing else uses {}, which the merge does not store",
            dropped.join(" or ")
        );
    }
    if !merge.tests.is_empty() {
        reason +=
            "; the host first tests that the arrays do not overlap, and else runs the originals";
    }
    reason
}
