//! The parameters and the variables of a merged kernel, under names that hide nothing.

use std::collections::{HashMap, HashSet};

use super::rewrite::free_words;
use crate::{
    cuda::types,
    merge::{
        Mapping, Merge,
        shape::Index,
        stage::{Operand, Stage},
    },
};

/// The keywords and types that an array could be named after.
const KEYWORDS: &str = "and auto bool box break case char class const default delete do double else enum export extern false final \
    float fn for friend half if impl in inline int let long loop match mod move new not operator or private public ref register \
    return self short signed static struct switch template this true try type union unsigned use virtual void where while xor";

pub(crate) struct Parameter<'a> {
    pub name: String,
    /// The stage and the operand that it is declared and passed as: one that may write, if any may.
    pub stage: &'a Stage<'a>,
    pub operand: &'a Operand<'a>,
    /// The variable that stands in for an array that is no longer stored, or is loaded early.
    pub variable: Option<String>,
}

pub(crate) struct Naming<'a> {
    pub parameters: Vec<Parameter<'a>>,
    /// For each stage, the parameter of each operand.
    pub places: Vec<Vec<usize>>,
    /// The leader's coordinates, and then the flat index in each order that some stage has.
    pub coordinates: Vec<String>,
    pub flat: Vec<(Vec<usize>, String)>,
    pub index_type: String,
    taken: HashSet<String>,
}

impl<'a> Naming<'a> {
    pub fn new(merge: &Merge<'a>) -> Self {
        let (parameters, places, coordinates, flat, taken) = Default::default();
        let mut this =
            Self { parameters, places, coordinates, flat, index_type: index_type(merge), taken };
        this.taken.clone_from(&merge.host.found.file.defined);
        for (index, stage) in merge.stages.iter().enumerate() {
            let is_renamed = |word: &str| {
                let is_parameter = stage.operands.iter().any(|it| it.declared.name == word)
                    && (merge.body(index).is_none() || !is_changed(stage, word));
                is_parameter
                    || merge
                        .body(index)
                        .iter()
                        .flat_map(|it| &it.indices)
                        .any(|it| it.name == word && this.can_rename(merge, index, it))
            };
            let texts: Vec<&str> = match merge.body(index) {
                Some(body) => {
                    body.statements.iter().map(|it| stage.kernel.file.at(it.span)).collect()
                }
                None => vec![stage.kernel.file.at(stage.kernel.function.body_span)],
            };
            let guards = merge
                .shape(index)
                .axes
                .iter()
                .filter_map(|it| it.guard.as_ref())
                .flat_map(|it| it.sides)
                .map(|it| stage.kernel.file.at(it.span));
            let words: Vec<String> = texts
                .into_iter()
                .chain(guards)
                .flat_map(free_words)
                .filter(|it| !is_renamed(it.text))
                .map(|it| it.text.to_owned())
                .collect();
            this.taken.extend(words);
        }
        for (index, &stage) in merge.stages.iter().enumerate() {
            let places = stage.operands.iter().map(|operand| {
                let is_own =
                    merge.body(index).is_none() && is_changed(stage, &operand.declared.name);
                let known = this
                    .parameters
                    .iter()
                    .position(|it| it.operand.is_same(operand, merge.host.found))
                    .filter(|_| !is_own);
                match known {
                    Some(place) if !operand.ty.is_const && operand.array.is_some() => {
                        (this.parameters[place].stage, this.parameters[place].operand) =
                            (stage, operand)
                    }
                    Some(_) => {}
                    None => {
                        let name = this.fresh(&preferred_name(operand));
                        let is_held = operand.array.as_ref().is_some_and(|it| {
                            merge.dropped.contains(&it.root)
                                || merge.early_reader(&it.root).is_some()
                        });
                        let variable = is_held.then(|| this.fresh(&format!("{name}_value")));
                        this.parameters.push(Parameter { name, stage, operand, variable });
                    }
                }
                known.unwrap_or(this.parameters.len() - 1)
            });
            let places = places.collect();
            this.places.push(places);
        }
        let usual: &[&str] = if merge.counts.len() == 1 { &["i"] } else { &["x", "y", "z"] };
        let indices = merge.body(merge.leader).map_or(&[][..], |it| &it.indices);
        let own = |axis: usize| {
            indices.iter().find(|it| it.axis == axis).map_or(usual[axis], |it| &it.name)
        };
        this.coordinates = (0..merge.counts.len()).map(|axis| this.fresh(own(axis))).collect();
        for mapping in &merge.mappings {
            if let Mapping::Flat(order) = mapping
                && this.flat.iter().all(|it| it.0 != *order)
            {
                let name = this.fresh("element");
                this.flat.push((order.clone(), name));
            }
        }
        this
    }

    pub fn fresh(&mut self, base: &str) -> String {
        let numbered = (2..).map(|number| format!("{base}_{number}"));
        [base.to_owned()]
            .into_iter()
            .chain(numbered)
            .find(|it| self.taken.insert(it.clone()))
            .unwrap_or_default()
    }

    /// Whether a stage's index variable can simply be the merged kernel's.
    pub fn can_rename(&self, merge: &Merge, stage: usize, index: &Index) -> bool {
        let statements = merge.body(stage).into_iter().flat_map(|it| &it.statements);
        let is_changed = statements
            .flat_map(|it| merge.stages[stage].changes(it.span))
            .any(|it| it == index.name);
        !is_changed
            && types::scalar(&index.ty).is_some()
            && types::scalar(&index.ty) == types::scalar(&self.index_type)
            && (!merge.host.is_rust() || index.ty == self.index_type)
    }

    /// The merged kernel's variable for an axis of a stage.
    pub fn coordinate(&self, mapping: &Mapping, axis: usize) -> &str {
        match mapping {
            Mapping::Axes(order) => &self.coordinates[order[axis]],
            Mapping::Flat(order) => {
                self.flat.iter().find(|it| it.0 == *order).map_or("", |it| &it.1)
            }
        }
    }

    /// What a stage's parameters and template parameters are called in the merged kernel.
    pub fn names(&self, merge: &Merge, stage: usize) -> HashMap<String, String> {
        let operands = merge.stages[stage].operands.iter().zip(&self.places[stage]);
        let mut names: HashMap<String, String> = operands
            .map(|(it, &place)| (it.declared.name.clone(), self.parameters[place].name.clone()))
            .collect();
        names.extend(
            merge.stages[stage]
                .templates
                .keys()
                .map(|name| (name.clone(), super::templates::argument(merge.stages[stage], name))),
        );
        names
    }
}

pub(crate) fn is_changed(stage: &Stage, name: &str) -> bool {
    stage.changes(stage.kernel.function.body_span).any(|it| it == name)
}

/// An array goes by the host's name for it, since stages call it `in` and `out` in turn.
pub(crate) fn preferred_name(operand: &Operand) -> String {
    let mut argument = &operand.arguments[0];
    while let Some(&inner) = argument.children().first().filter(|_| {
        !matches!(argument.kind, crate::ir::Kind::Index(..) | crate::ir::Kind::Member(..))
    }) {
        match argument.children().get(1).map(|it| &it.kind) {
            Some(crate::ir::Kind::Text(name)) if crate::tokens::words(name).eq([&**name]) => {
                return name.clone();
            }
            _ => argument = inner,
        }
    }
    let own = argument.name().filter(|it| {
        operand.array.is_some() && !it.contains("::") && !["NULL", "this", "self"].contains(it)
    });
    let plain = own.map(|it| {
        it.strip_prefix("d_")
            .filter(|it| {
                it.starts_with(char::is_lowercase)
                    && !KEYWORDS.split_whitespace().any(|word| word == *it)
            })
            .unwrap_or(it)
    });
    plain
        .or(Some(&*operand.declared.name).filter(|it| !it.is_empty()))
        .unwrap_or("unused")
        .to_owned()
}

/// The widest type that a stage indexes by.
fn index_type(merge: &Merge) -> String {
    let indices = (0..merge.stages.len())
        .filter_map(|it| merge.body(it))
        .flat_map(|it| it.indices.iter().chain(it.coordinates.iter().map(|it| &it.1)));
    let counters = merge.stages.iter().flat_map(|it| &it.log.strides).map(|it| &it.counter_type);
    let known =
        indices.map(|it| &it.ty).chain(counters).filter_map(|it| Some((types::scalar(it)?, it)));
    let widest =
        known.rev().max_by_key(|&((rust, size), _)| (size, size == 4 && rust.starts_with('i')));
    if merge.host.is_rust() {
        "usize".into()
    } else {
        widest.map_or("size_t".into(), |it| it.1.clone())
    }
}
