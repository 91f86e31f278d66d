//! Writes the `#[pipeline]` that does what a merged chain does.

mod code;
mod expressions;
mod operands;
mod reduction;
mod statements;
mod vocabulary;

use std::collections::BTreeMap;

use self::{
    code::{Code, Line, value_after},
    operands::{Entry, Names, Operands, Role},
    statements::Translator,
};
use crate::{emit::rewrite::braced, merge::Merge, project::Project, tokens::words};

/// One `let` of the pipeline.
#[derive(PartialEq)]
struct Step {
    entry: usize,
    name: String,
    value: String,
}

/// The pipeline, after the functions that it calls; or what stands in its way.
pub(crate) fn write(project: &Project, merge: &Merge, name: &str) -> Result<String, String> {
    let lanes = (0..Operands::new(merge).lanes as usize)
        .map(|lane| for_lane(project, merge, &Names::default().fresh(name), lane));
    let mut texts: Vec<String> = lanes.collect::<Result<_, _>>()?;
    texts.dedup();
    let [text] = &texts[..] else {
        return Err("the values of a vector are not all treated alike".into());
    };
    let tree =
        syn::parse_file(text).map_err(|cause| format!("its Rust would not parse ({cause})"))?;
    let items = tree.items.into_iter().map(|item| {
        prettyplease::unparse(&syn::File { shebang: None, attrs: Vec::new(), items: vec![item] })
    });
    Ok(items.collect::<Vec<_>>().join("\n"))
}

fn for_lane<'a>(
    project: &'a Project,
    merge: &Merge<'a>,
    name: &str,
    lane: usize,
) -> Result<String, String> {
    let (mut operands, mut helpers, mut steps) =
        (Operands::new(merge), BTreeMap::new(), Vec::<Step>::new());
    // Operands come in the order of the kernels' parameters, and are named before any variable is.
    for (index, stage) in merge.stages.iter().enumerate() {
        for (place, operand) in stage.operands.iter().enumerate() {
            let uses = stage.uses.iter().filter(|it| {
                it.operand == Some(place) && (merge.body(index).is_some() || !it.access.is_written)
            });
            uses.into_iter().try_for_each(|it| operands.array(merge, index, it).map(drop))?;
            // A number that the pipeline cannot take matters only if a stage uses it.
            operand.array.is_none().then(|| operands.number(merge, operand));
        }
    }
    for (index, stage) in merge.stages.iter().enumerate() {
        let (file, names, (scope, written, result, count)) =
            (stage.kernel.file, operands.names.clone(), Default::default());
        let mut translator = Translator {
            project,
            merge,
            index,
            operands: &mut operands,
            helpers: &mut helpers,
            lane,
            file,
            names,
            scope,
            written,
            result,
            steps: count,
        };
        let (lines, reduction) = match merge.body(index) {
            Some(body) => (translator.lines(&body.statements)?, "sum"),
            None => reduced(&mut translator)?,
        };
        let written = translator.written;
        for (&entry, variable) in &written {
            let others = written.iter().filter(|it| *it.0 != entry).map(|(&other, name)| {
                Line::Let(name.clone(), operands.entries[other].value.clone())
            });
            let lines: Vec<Line> = others.chain(lines.iter().cloned()).collect();
            let Entry { role, value: old, name, .. } = &operands.entries[entry];
            let (value, root) = (
                value_after(&lines, variable, old),
                operands.entries[entry].operand.array.as_ref().map(|it| &it.root),
            );
            let is_read = |text: &str| words(text).any(|it| it == name);
            let is_written_later = merge
                .uses()
                .any(|(later, it)| later > index && Some(&it.root) == root && it.access.is_written);
            if *role == Role::Total && is_written_later {
                return Err(format!("two stages add to `{name}`"));
            }
            let keeps_name =
                !is_written_later && !is_read(&value) && !steps.iter().any(|it| is_read(&it.value));
            let name =
                if keeps_name { name.clone() } else { format!("{name}_after_{}", stage.name()) };
            let value = if *role == Role::Total { format!("{reduction}({value})") } else { value };
            steps.push(Step {
                entry,
                name: if keeps_name { name } else { operands.names.fresh(&name) },
                value,
            });
        }
        for Step { entry, name, .. } in &steps {
            let entry = &mut operands.entries[*entry];
            (entry.value, entry.is_written) = (Code::atom(name, entry.value.ty), true);
        }
    }
    Ok(helpers.into_values().collect::<String>()
        + &function(merge, name, &operands.entries, &steps)?)
}

fn reduced(translator: &mut Translator) -> Result<(Vec<Line>, &'static str), String> {
    let (merge, stage) = (translator.merge, translator.stage());
    let found = reduction::recognise(translator.project, merge)
        .ok_or_else(|| format!("`{}` is not known to be a plain sum or maximum", stage.name()))?;
    let mut lines = Vec::new();
    for statement in &found.before {
        if let crate::ir::Statement::Declare(declared) = &statement.kind {
            lines.extend(translator.declaration(declared, statement.span)?);
        }
    }
    let (term, variable) = (translator.code(found.term)?, translator.names.fresh("term"));
    let target = &stage.operands[found.target.operand.ok_or("its result is a global")?];
    let entry = translator.operands.add(merge, target, Role::Total)?;
    if found.is_per_block {
        let note = format!(
            "/// `{}` left one result for each block. This gives them combined.\n",
            stage.name()
        );
        translator.helpers.insert("~".into(), note);
    }
    lines.push(Line::Set(variable.clone(), term.to(translator.operands.entries[entry].value.ty)));
    translator.written.insert(entry, variable);
    Ok((lines, found.name))
}

fn function(
    merge: &Merge,
    name: &str,
    entries: &[Entry],
    steps: &[Step],
) -> Result<String, String> {
    let mut floats: Vec<&str> = entries
        .iter()
        .filter(|it| {
            it.value.ty == "f32" && !matches!(it.role, Role::Number | Role::Scalar | Role::Total)
        })
        .map(|it| it.element)
        .filter(|it| *it != "f32")
        .collect();
    floats.sort_unstable();
    floats.dedup();
    let precision = match floats[..] {
        [] => "f32",
        [only] => only,
        _ => return Err("it has 16-bit floats of several types".into()),
    };
    let marker = |it: &Entry| match (it.role, it.element) {
        (Role::Number, element) => element.to_owned(),
        (Role::Total, _) if it.value.ty != "f32" => "Scalar<i64>".to_owned(),
        (Role::Total, _) | (Role::Scalar, "f32") => "Scalar".to_owned(),
        (role, element) => {
            let role = format!("{:?}", if role == Role::LookUp { Role::Tensor } else { role });
            if element == precision { role } else { format!("{role}<{element}>") }
        }
    };
    let is_read = |it: &Entry| {
        steps
            .iter()
            .take_while(|step| step.name != it.name)
            .chain(steps.iter().find(|step| step.name == it.name))
            .any(|step| words(&step.value).any(|word| word == it.name))
    };
    // A result takes its shape from what it is made of.
    let mut full: Vec<&str> = entries
        .iter()
        .filter(|it| it.role == Role::Tensor && is_read(it))
        .map(|it| &*it.name)
        .collect();
    let places = if full.is_empty() { &[][..] } else { &["row", "column"] };
    for step in steps {
        let is_full = words(&step.value).any(|it| full.contains(&it))
            || !places.is_empty()
                && places.iter().all(|place| words(&step.value).any(|it| it == *place));
        full.extend(is_full.then_some(&*step.name));
    }
    let is_kept = |it: &Entry| {
        it.is_written
            && it.operand.array.as_ref().is_some_and(|it| !merge.dropped.contains(&it.root))
    };
    let is_in_place = |it: &Entry| {
        it.role == Role::Tensor
            && it.is_written
            && (is_read(it) || is_kept(it) && !full.contains(&&*it.value.text))
    };
    let results: Vec<&Entry> =
        entries.iter().filter(|it| is_kept(it) && !is_in_place(it)).collect();
    if results.iter().any(|it| !full.contains(&&*it.value.text)) {
        return Err("no array gives its terms their count".into());
    }

    let changed: Vec<&str> =
        entries.iter().filter(|it| is_in_place(it)).map(|it| &*it.name).collect();
    let mut body = String::from("\n");
    for (place, Step { entry, name, value }) in steps.iter().enumerate() {
        let (entry, mut value) = (&entries[*entry], value.clone());
        for word in crate::emit::rewrite::free_words(&value.clone())
            .filter(|it| changed.contains(&it.text))
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            value.insert(word.span.start, '*');
        }
        let is_final = *name == entry.value.text;
        let is_read_later =
            steps[place + 1..].iter().any(|it| words(&it.value).any(|it| it == name));
        let ty = if entry.element == precision || entry.role == Role::Total {
            String::new()
        } else {
            format!(": {}", entry.element)
        };
        body += &match (is_final && is_in_place(entry), &results[..]) {
            (true, _) if *name == entry.name || !is_read_later && place + 1 == steps.len() => {
                format!("*{} = {value};\n", entry.name)
            }
            (false, [only])
                if place + 1 == steps.len()
                    && only.value.text == *name
                    && steps.iter().all(|it| !is_in_place(&entries[it.entry])) =>
            {
                value
            }
            _ => format!("let {name}{ty} = {value};\n"),
        };
    }
    for entry in entries
        .iter()
        .filter(|it| {
            is_in_place(it)
                && [' ', ':']
                    .iter()
                    .any(|end| body.contains(&format!("\nlet {}{end}", it.value.text)))
        })
        .collect::<Vec<_>>()
    {
        body += &format!("*{} = {};\n", entry.name, entry.value.text);
    }
    let listed = |all: Vec<String>| {
        if all.len() == 1 { all.concat() } else { format!("({})", all.join(", ")) }
    };
    if !results.is_empty() && body.ends_with(";\n") {
        body += &listed(results.iter().map(|it| it.value.text.clone()).collect());
    }
    let taken = entries.iter().filter(|it| is_in_place(it) || !it.is_written && is_read(it));
    let parameters: Vec<String> = taken
        .map(|it| {
            format!("{}: {}{}", it.name, if is_in_place(it) { "&mut " } else { "" }, marker(it))
        })
        .collect();
    let result = if results.is_empty() {
        String::new()
    } else {
        format!(" -> {}", listed(results.iter().map(|it| marker(it)).collect()))
    };
    let options =
        if precision.is_empty() { String::new() } else { format!("(precisions({precision}))") };
    Ok(braced(
        &format!("#[pipeline{options}]\npub fn {name}({}){result}", parameters.join(", ")),
        &body,
    ))
}
