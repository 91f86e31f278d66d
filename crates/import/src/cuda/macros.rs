//! The preprocessor, as far as merging needs it. `#if` is left to the parser, since its outcome is unknown.

use std::collections::{HashMap, HashSet};

use crate::{
    ir::{File, Span},
    tokens::{Class, Token, tokens},
};

const MAX_DEPTH: usize = 64;
/// The most bytes that expansions may add to a file.
const MAX_GROWTH: usize = 4 << 20;

/// The macros of CUDA's own headers that stand where no other word can.
const CUDAS: [(&str, Option<&str>, &str); 2] =
    [("__align__", Some("n"), "__attribute__((aligned(n)))"), ("CUDART_CB", None, "")];

#[derive(Clone, PartialEq)]
struct Macro {
    parameters: Option<Vec<String>>,
    body: String,
    /// Whether a compiler flag or a later line may give it another meaning.
    is_uncertain: bool,
}

#[derive(Default)]
pub(crate) struct Directives {
    pub includes: Vec<String>,
    macros: Vec<(String, Macro)>,
    /// The macros that it undefines, or defines under no condition.
    unconditional: HashSet<String>,
    /// Where each is first defined.
    starts: HashMap<String, usize>,
    /// The lines that the parser need not see.
    blanked: Vec<Span>,
    /// The other directives, in which no macro is expanded.
    kept: Vec<Span>,
}

fn is_blank(token: &Token) -> bool {
    matches!(token.class, Class::Space | Class::Newline)
}

impl Directives {
    pub(super) fn defines(&self, name: &str) -> bool {
        self.starts.contains_key(name)
    }

    pub fn of(text: &str) -> Self {
        let (mut this, all) = (Self::default(), tokens(text).collect::<Vec<_>>());
        // For each open `#if`, the name that it tests, until that proves to be an include guard.
        let (mut conditions, mut guards) = (Vec::<Option<&str>>::new(), 0);
        for line in all.split(|token| token.class == Class::Newline) {
            let mut solid = line.iter().enumerate().filter(|(_, token)| !is_blank(token));
            let (Some((_, hash @ Token { text: "#", .. })), Some((_, directive))) =
                (solid.next(), solid.next())
            else {
                continue;
            };
            let span = Span { start: hash.span.start, end: line[line.len() - 1].span.end };
            match (directive.text, solid.next()) {
                ("include", Some((_, first))) => {
                    let name = text[first.span.start..span.end].split(['"', '<', '>']).nth(1);
                    this.includes.extend(name.map(str::to_owned));
                }
                ("define" | "undef", Some((at, name))) => {
                    let mut new = Macro::parse(&line[at + 1..]);
                    if new.body.is_empty() && conditions.last() == Some(&Some(name.text)) {
                        conditions.pop();
                        conditions.push(None);
                        guards = conditions.len();
                    }
                    let is_default =
                        conditions.contains(&Some(name.text)) && new.parameters.is_none();
                    new.is_uncertain = directive.text == "undef" || is_default;
                    if directive.text == "undef" || conditions.len() <= guards {
                        this.unconditional.insert(name.text.to_owned());
                    }
                    this.starts.entry(name.text.to_owned()).or_insert(span.start);
                    this.macros.push((name.text.to_owned(), new));
                }
                (word, name) => {
                    match word {
                        "if" | "ifdef" | "ifndef" => {
                            conditions.push(name.filter(|_| word == "ifndef").map(|it| it.1.text))
                        }
                        "endif" => {
                            conditions.pop();
                            guards = guards.min(conditions.len());
                        }
                        _ => {}
                    }
                    this.kept.push(span);
                    continue;
                }
            }
            this.blanked.push(span);
        }
        this
    }
}

impl Macro {
    fn parse(after_name: &[Token]) -> Self {
        let close = after_name.iter().position(|token| token.text == ")");
        let close = close.filter(|_| after_name[0].text == "(");
        let parameters = close.map(|close| {
            let list: String =
                after_name[1..close].iter().filter(|it| !is_blank(it)).map(|it| it.text).collect();
            list.split_terminator(',').map(|it| it.replace("...", "__VA_ARGS__")).collect()
        });
        let body = after_name[close.map_or(0, |close| close + 1)..].iter();
        let body: String =
            body.map(|token| if is_blank(token) { " " } else { token.text }).collect();
        Self { parameters, body: body.trim().to_owned(), is_uncertain: false }
    }
}

struct Table<'a> {
    macros: HashMap<&'a str, Macro>,
    budget: usize,
}

/// Expands the macros of `file`. One that stands for a number keeps its name, which reads better.
pub(super) fn expand(file: &mut File, visible: &[&Directives]) -> Result<(), (usize, String)> {
    let mut table = Table { macros: HashMap::new(), budget: MAX_GROWTH };
    for (name, new) in visible.iter().flat_map(|it| &it.macros) {
        let differs = table.macros.get(&**name).is_some_and(|old| {
            old.body != new.body && !new.is_uncertain || new.is_uncertain && new.body.is_empty()
        });
        if differs && visible.iter().any(|it| it.unconditional.contains(name)) {
            file.redefined.insert(name.clone());
        }
        file.defined.insert(name.clone());
        table
            .macros
            .entry(name)
            .and_modify(|old| old.is_uncertain |= old != new)
            .or_insert_with(|| new.clone());
    }
    for (name, parameters, body) in CUDAS {
        let parameters = parameters.map(|it| vec![it.to_owned()]);
        table.macros.entry(name).or_insert(Macro {
            parameters,
            body: body.into(),
            is_uncertain: false,
        });
    }
    let is_name = |it: &Macro| it.is_uncertain || table.is_number(it, 0);
    let names: Vec<&str> =
        table.macros.iter().filter(|(_, it)| is_name(it)).map(|(name, _)| *name).collect();
    for name in names {
        let kept = table.macros.remove(name).filter(|it| it.parameters.is_none());
        file.macros.extend(kept.map(|it| (name.to_owned(), it.body, !it.is_uncertain)));
    }
    file.macros.sort();
    file.includes.clone_from(&visible[visible.len() - 1].includes);

    let (own, all) = (visible[visible.len() - 1], tokens(&file.original).collect::<Vec<_>>());
    let is_in = |lines: &[Span], span: Span| {
        lines[..lines.partition_point(|it| it.start <= span.start)]
            .last()
            .is_some_and(|it| it.contains(span))
    };
    let is_early = |token: &Token| {
        let is_included =
            || visible[..visible.len() - 1].iter().any(|it| it.starts.contains_key(token.text));
        own.starts.get(token.text).is_some_and(|&start| token.span.start < start) && !is_included()
    };
    let (mut text, mut expansions, mut next) = (String::new(), Vec::new(), 0);
    while let Some(token) = all.get(next) {
        let mut used = 1;
        if is_in(&own.blanked, token.span) || token.text == "\u{feff}" {
            text.extend(token.text.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }));
        } else if is_in(&own.kept, token.span) || is_early(token) {
            text += token.text;
        } else if let Some(found) =
            table.invoke(&all[next..], &mut Vec::new()).map_err(|why| (token.span.start, why))?
        {
            let start = text.len();
            (text, used) = (text + &found.0, found.1);
            let written = Span { start: token.span.start, end: all[next + used - 1].span.end };
            expansions.push((Span { start, end: text.len() }, written));
        } else {
            text += token.text;
        }
        next += used;
    }
    (file.text, file.expansions) = (text, expansions);
    Ok(())
}

impl Table<'_> {
    /// Whether it is arithmetic on numbers that stays whole wherever it is put.
    fn is_number(&self, it: &Macro, depth: usize) -> bool {
        let solid: Vec<Token> = tokens(&it.body).filter(|token| !is_blank(token)).collect();
        let is_whole =
            solid.len() == 1 || arguments(&solid).is_some_and(|(_, used)| used == solid.len());
        let is_numeric = |token: &Token| match token.class {
            Class::Word => self.macros.get(token.text).is_some_and(|inner| {
                inner.is_uncertain || depth < 4 && self.is_number(inner, depth + 1)
            }),
            class => class == Class::Number || "()+-*/<>".contains(token.text),
        };
        it.parameters.is_none() && is_whole && solid.len() <= 32 && solid.iter().all(is_numeric)
    }

    /// The expansion of the macro that `text` starts with, and the tokens that it replaces.
    fn invoke(
        &mut self,
        text: &[Token],
        active: &mut Vec<String>,
    ) -> Result<Option<(String, usize)>, String> {
        let name = text[0].text;
        let Some(it) =
            self.macros.get(name).filter(|_| active.iter().all(|it| it != name)).cloned()
        else {
            return Ok(None);
        };
        let (given, used) =
            match (&it.parameters, it.parameters.as_ref().and_then(|_| arguments(&text[1..]))) {
                (None, _) => (Vec::new(), 0),
                (_, Some(found)) => found,
                (_, None) => return Ok(None),
            };
        if active.len() > MAX_DEPTH {
            return Err(format!("nests macros more than {MAX_DEPTH} deep"));
        }
        let (parameters, body) =
            (it.parameters.unwrap_or_default(), tokens(&it.body).collect::<Vec<_>>());
        let mut replaced = String::new();
        for (at, token) in body.iter().enumerate() {
            let before = body[..at].iter().rfind(|it| !is_blank(it)).map(|it| it.text);
            let after = body[at + 1..].iter().find(|it| !is_blank(it)).map(|it| it.text);
            let is_pasted = before == Some("##") || after == Some("##");
            let argument =
                parameters.iter().position(|it| it == token.text).map(|index| match token.text {
                    "__VA_ARGS__" => given.get(index..).unwrap_or_default().join(", "),
                    _ => given.get(index).cloned().unwrap_or_default(),
                });
            match argument {
                Some(text) if before == Some("#") => replaced += &format!("{text:?}"),
                Some(text) if is_pasted => replaced += &text,
                Some(text) => replaced += &self.rescan(&text, active, "")?,
                None if matches!(token.text, "#" | "##") || is_blank(token) && is_pasted => {}
                None => replaced += token.text,
            }
        }
        Ok(Some((self.rescan(&replaced, active, name)?, 1 + used)))
    }

    fn rescan(
        &mut self,
        text: &str,
        active: &mut Vec<String>,
        name: &str,
    ) -> Result<String, String> {
        let left = self.budget.checked_sub(text.len() + 1);
        self.budget = left.ok_or("has macros that expand to more than 4 MiB")?;
        let (all, mut expanded, mut next) = (tokens(text).collect::<Vec<_>>(), String::new(), 0);
        active.push(name.to_owned());
        while next < all.len() {
            // `(y) * (w)` would read as a cast.
            let is_operand =
                !expanded.trim_end().ends_with(|c: char| c.is_alphanumeric() || "_)>]".contains(c));
            let (part, used) = match &all[next..] {
                [open, word, close, after, ..]
                    if is_operand
                        && (open.text, word.class, close.text) == ("(", Class::Word, ")")
                        && is_blank(after)
                        && all
                            .get(next + 4)
                            .is_some_and(|it| it.class == Class::Mark && it.text != "(")
                        && !self.macros.contains_key(word.text)
                        && !super::types::is_builtin(word.text) =>
                {
                    (word.text.to_owned(), 3)
                }
                rest => self.invoke(rest, active)?.unwrap_or((rest[0].text.to_owned(), 1)),
            };
            (expanded, next) = (expanded + &part, next + used);
        }
        active.pop();
        Ok(expanded)
    }
}

/// The arguments in the brackets that `text` starts with, and the tokens up to their end.
fn arguments(text: &[Token]) -> Option<(Vec<String>, usize)> {
    let open = text.iter().position(|token| !is_blank(token)).filter(|&at| text[at].text == "(")?;
    let (mut all, mut depth) = (vec![String::new()], 0);
    for (at, token) in text.iter().enumerate().skip(open + 1) {
        match token.text {
            ")" if depth == 0 => {
                return Some((all.iter().map(|it| it.trim().to_owned()).collect(), at + 1));
            }
            "," if depth == 0 => all.push(String::new()),
            _ => *all.last_mut()? += if is_blank(token) { " " } else { token.text },
        }
        depth += i32::from(token.text == "(") - i32::from(token.text == ")");
    }
    None
}
