//! What the host does between two launches. The merged launch stands where the last one did.

use super::{
    overlap::{Host, Relation},
    stage::Stage,
};
use crate::{
    ir::{Expr, Kind, Span, Statement, Stmt},
    tokens::words,
    walk::{Action, Value},
};

/// Why the stages before the last cannot wait until the last is launched.
pub(super) fn check(host: Host, stages: &[&Stage]) -> Result<(), String> {
    let ([.., previous, next], earlier) = (stages, &stages[..stages.len() - 1]) else {
        return Ok(());
    };
    let file = host.found.file;
    let place = file.place(next.span.start);
    if previous.site.branch != next.site.branch {
        return Err(format!(
            "one of them runs under a condition or in a loop, and the other does not ({place})"
        ));
    }
    for stage in [previous, next] {
        let is_written_out = |at: usize| file.original_offset(at).is_ok();
        if !stage
            .site
            .statement
            .is_some_and(|it| is_written_out(it.start) && is_written_out(it.end))
        {
            return Err(format!(
                "the launch at {} is part of a macro or of a larger expression",
                file.place(stage.span.start)
            ));
        }
        let inside = host
            .log
            .events
            .iter()
            .filter(|it| stage.span.contains(it.span) && it.span.start < it.span.end);
        if let Some(event) = inside
            .into_iter()
            .find(|it| matches!(it.action, Action::Change(_) | Action::Unknown(_)))
        {
            return Err(format!("the argument {} may change something", file.cite(event.span)));
        }
    }
    let arguments = || earlier.iter().flat_map(|it| &it.site.launch.arguments);
    let reads_memory = arguments()
        .flat_map(Expr::descendants)
        .any(|it| matches!(it.kind, Kind::Index(..) | Kind::Deref(_)));
    let mut events: Vec<_> = host.log.events[previous.event + 1..next.event]
        .iter()
        .filter(|it| !next.span.contains(it.span) || matches!(it.action, Action::Touch(_)))
        .collect();
    // An unknown call also counts as a change of its arguments, and is the better reason.
    events.sort_by_key(|it| matches!(it.action, Action::Change(_)));
    for event in events {
        let cited = || file.cite(event.span);
        match &event.action {
            Action::Touch(touched) => {
                let is_nexts = next.arrays().any(|(it, _)| it.root == touched.root);
                let is_theirs = earlier.iter().flat_map(|it| it.arrays()).any(|(it, _)| {
                    it.root == touched.root
                        || match host.relation(&it.root, &touched.root) {
                            Relation::Apart => false,
                            // The two launches' arrays are held against each other anyway.
                            Relation::Unproven => !is_nexts,
                            Relation::Suspect(_) => true,
                        }
                });
                if is_theirs || reads_memory && !is_nexts && !next.span.contains(event.span) {
                    return Err(format!(
                        "the host reads or changes their data in between, at {}",
                        cited()
                    ));
                }
            }
            Action::Change(name)
                if earlier.iter().any(|it| depends_on(host, it, name, event.span)) =>
            {
                return Err(format!(
                    "the host changes `{name}` in between, at {}",
                    file.place(event.span.start)
                ));
            }
            Action::Object => return Err(format!("{} may use their data", cited())),
            Action::Leave => return Err(format!("the code may leave in between, at {}", cited())),
            Action::Unknown(why) => return Err(format!("{} {why}", cited())),
            _ => {}
        }
    }
    let stream = |stage: &Stage| match stage.site.launch.is_kfuses {
        true => stage.site.configuration.first().map(Value::number),
        false => Some(stage.site.configuration.get(3).map_or(0.into(), Value::number)),
    };
    if stream(previous) != stream(next) {
        return Err(format!("they are launched on different streams ({place})"));
    }
    Ok(())
}

/// Whether a change of `name` at `span` may change what `stage` is given or reads.
fn depends_on(host: Host, stage: &Stage, name: &str, span: Span) -> bool {
    let file = host.found.file;
    let is_declared = || {
        host.found
            .function
            .body
            .iter()
            .flat_map(Stmt::descendants)
            .any(|it| it.span == span && matches!(it.kind, Statement::Declare(_)))
    };
    stage.site.launch.arguments.iter().any(|it| words(file.at(it.span)).any(|it| it == name))
        || stage.uses.iter().any(|it| it.root.strip_prefix("global:") == Some(name))
        || stage.site.is_indirect && span.start < span.end && !is_declared()
}

/// Whether `text` means at the last launch what it meant at the first, and the other way round.
pub(super) fn is_steady(host: Host, stages: &[&Stage], text: &str) -> bool {
    let events = &host.log.events[stages[0].event..stages[stages.len() - 1].event];
    !events.iter().any(
        |it| matches!(&it.action, Action::Change(name) if words(text).any(|word| word == name)),
    )
}
