//! Scalar Rust, as typed expressions and as statements that can be pruned.

use std::collections::HashSet;

use crate::{
    emit::rewrite::braced,
    tokens::{Class, tokens, words},
};

/// The type of an integer literal, until it meets another.
pub(super) const LITERAL: &str = "";

/// How tightly an expression's outermost operator binds, counted as in [`binding`].
pub(super) const ATOM: u8 = 12;
pub(super) const UNARY: u8 = 11;
const CAST: u8 = 10;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Code {
    pub text: String,
    pub ty: &'static str,
    pub binding: u8,
}

fn binding(operator: &str) -> u8 {
    let levels: [&[&str]; 9] = [
        &["||"],
        &["&&"],
        &["<", "<=", ">", ">=", "==", "!="],
        &["|"],
        &["^"],
        &["&"],
        &["<<", ">>"],
        &["+", "-"],
        &["*", "/", "%"],
    ];
    levels.iter().position(|it| it.contains(&operator)).map_or(0, |level| level as u8 + 1)
}

/// The type in which C combines two values.
pub(super) fn common(first: &'static str, second: &'static str) -> &'static str {
    let rank = |ty: &str| ["i32", "u32", "i64", "u64", "f32"].iter().position(|it| *it == ty);
    match [first, second].into_iter().max_by_key(|it| rank(it)).filter(|it| rank(it).is_some()) {
        _ if first == LITERAL && second == LITERAL => LITERAL,
        widest => widest.unwrap_or("i32"),
    }
}

impl Code {
    pub fn atom(text: impl Into<String>, ty: &'static str) -> Self {
        Self { text: text.into(), ty, binding: ATOM }
    }

    pub fn zero(ty: &'static str) -> Self {
        Self::atom("0", LITERAL).to(ty)
    }

    /// Its text, where an operator that binds as `least` takes it.
    pub fn within(&self, least: u8) -> String {
        if self.binding < least { format!("({})", self.text) } else { self.text.clone() }
    }

    pub fn to(self, ty: &'static str) -> Self {
        let literal = self.text.parse::<i64>().ok().filter(|_| self.ty == LITERAL);
        let is_narrow = |it: i64| {
            (0..128).contains(&it)
                || (ty.starts_with('i') || it >= 0)
                    && ty.len() == 3
                    && !ty.ends_with("16")
                    && i32::try_from(it).is_ok()
        };
        match (self.ty, ty, literal) {
            _ if self.ty == ty => self,
            (_, "bool", Some(number)) => Self::atom((number != 0).to_string(), ty),
            (_, "f32", Some(number)) => Self { text: format!("{number}.0"), ty, ..self },
            (_, _, Some(number))
                if is_narrow(number)
                    || ty == "u32" && u32::try_from(number).is_ok()
                    || ty == "i64" =>
            {
                Self { ty, ..self }
            }
            (_, _, Some(number)) => {
                Self { text: format!("({number}_i64) as {ty}"), ty, binding: CAST }
            }
            (from, "bool", _) => Self::binary("!=", self, Self::zero(from)),
            ("bool", "f32", _) => self.to("u8").to(ty),
            _ => Self { text: format!("{} as {ty}", self.within(CAST)), ty, binding: CAST },
        }
    }

    pub fn binary(operator: &str, first: Self, second: Self) -> Self {
        let level = binding(operator);
        let ty = match operator {
            "&&" | "||" => "bool",
            "<<" | ">>" => common(first.ty, if first.ty == LITERAL { "i32" } else { first.ty }),
            "&" | "|" | "^" | "==" | "!=" if first.ty == "bool" && second.ty == "bool" => "bool",
            _ => Some(common(first.ty, second.ty)).filter(|it| *it != LITERAL).unwrap_or("i32"),
        };
        let (first, second) = (first.to(ty), second.to(ty));
        if let Some((_, name)) = [("+", "add"), ("-", "sub"), ("*", "mul")]
            .iter()
            .find(|it| it.0 == operator && ty.starts_with('u'))
        {
            return Self::atom(
                format!("{ty}::wrapping_{name}({}, {})", first.text, second.text),
                ty,
            );
        }
        // Rust would read `as T <` as the start of type arguments, and comparisons do not chain.
        let is_comparison = level == binding("<");
        let ends_in_cast = words(&first.text).collect::<Vec<_>>().iter().rev().nth(1)
            == Some(&"as")
            && !first.text.ends_with(')');
        let least = if operator.starts_with('<') && ends_in_cast {
            UNARY
        } else {
            level + u8::from(is_comparison)
        };
        let text = format!("{} {operator} {}", first.within(least), second.within(level + 1));
        Self { text, ty: if is_comparison { "bool" } else { ty }, binding: level }
    }

    pub fn choice(test: &Self, first: &str, second: &str, ty: &'static str) -> Self {
        let [first, second] = [first, second]
            .map(|it| if it.starts_with('{') { it.to_owned() } else { format!("{{ {it} }}") });
        Self { text: format!("if {} {first} else {second}", test.within(1)), ty, binding: 0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Line {
    Let(String, Code),
    Set(String, Code),
    If(Code, Vec<Line>, Vec<Line>),
    While(Code, Vec<Line>),
    Break,
}

impl Line {
    fn any(&self, is_wanted: &dyn Fn(&Self) -> bool) -> bool {
        is_wanted(self)
            || match self {
                Self::If(_, first, second) => {
                    first.iter().chain(second).any(|it| it.any(is_wanted))
                }
                Self::While(_, body) => body.iter().any(|it| it.any(is_wanted)),
                _ => false,
            }
    }

    pub fn sets(&self, name: &str) -> bool {
        self.any(&|it| matches!(it, Self::Set(own, _) if own == name))
    }

    fn reads(&self, name: &str) -> bool {
        self.any(&|it| matches!(it, Self::Let(_, code) | Self::Set(_, code) | Self::If(code, ..) | Self::While(code, _) if words(&code.text).any(|it| it == name)))
    }
}

/// The lines that the `live` variables depend on. No two variables share a name.
fn pruned(lines: &[Line], live: &mut HashSet<String>) -> Vec<Line> {
    let mut kept = Vec::new();
    for line in lines {
        let (line, code) = match line {
            Line::Let(name, code) | Line::Set(name, code) if live.contains(name) => {
                (line.clone(), Some(code))
            }
            Line::If(test, first, second) => match [first, second].map(|it| pruned(it, live)) {
                [first, second] if first.len() + second.len() > 0 => {
                    (Line::If(test.clone(), first, second), Some(test))
                }
                _ => continue,
            },
            Line::While(test, body) if live.iter().any(|it| line.sets(it)) => {
                (Line::While(test.clone(), pruned(body, live)), Some(test))
            }
            Line::Break => (Line::Break, None),
            _ => continue,
        };
        live.extend(code.into_iter().flat_map(|it| words(&it.text)).map(str::to_owned));
        kept.push(line);
    }
    kept
}

/// An expression for what `name` holds after `lines`, if it starts as `first`.
pub(super) fn value_after(lines: &[Line], name: &str, first: &Code) -> String {
    let mut live = HashSet::from([name.to_owned()]);
    let lines = loop {
        let count = live.len();
        let kept = pruned(lines, &mut live);
        if live.len() == count {
            break kept;
        }
    };
    as_expression(&lines, name, first).unwrap_or_else(|| {
        let lines = [&[Line::Let(name.to_owned(), first.clone())], &lines[..]].concat();
        braced("", &(printed(&lines, &lines) + name))
    })
}

/// The same with no variable, if it is set once, last.
fn as_expression(lines: &[Line], name: &str, first: &Code) -> Option<String> {
    let Some((last, before)) = lines.split_last().filter(|_| lines.iter().any(|it| it.sets(name)))
    else {
        return Some(first.text.clone());
    };
    if before.iter().any(|it| it.sets(name)) || lines.iter().any(|it| it.reads(name)) {
        return None;
    }
    let value = match last {
        Line::Set(_, value) => value.text.clone(),
        Line::If(test, a, b) => {
            Code::choice(
                test,
                &as_expression(a, name, first)?,
                &as_expression(b, name, first)?,
                first.ty,
            )
            .text
        }
        _ => return None,
    };
    Some(if before.is_empty() { value } else { braced("", &(printed(before, lines) + &value)) })
}

/// `scope` holds every line that may set one of their variables.
fn printed(lines: &[Line], scope: &[Line]) -> String {
    let print = |line: &Line| match line {
        Line::Let(name, value) => {
            let is_open = tokens(&value.text)
                .all(|it| it.class != Class::Word || ["if", "else"].contains(&it.text))
                || value.ty != "f32" && value.ty != "bool" && !value.text.ends_with(value.ty);
            let ty = if is_open { format!(": {}", value.ty) } else { String::new() };
            format!(
                "let {}{name}{ty} = {};\n",
                if scope.iter().any(|it| it.sets(name)) { "mut " } else { "" },
                value.text
            )
        }
        Line::Set(name, value) => format!("{name} = {};\n", value.text),
        Line::If(test, first, second) => {
            let otherwise = if second.is_empty() {
                String::new()
            } else {
                braced(" else", &printed(second, scope))
            };
            format!(
                "{}{otherwise}\n",
                braced(&format!("if {}", test.within(1)), &printed(first, scope))
            )
        }
        Line::While(test, body) => {
            braced(&format!("while {}", test.within(1)), &printed(body, scope)) + "\n"
        }
        Line::Break => "break;\n".to_owned(),
    };
    lines.iter().map(print).collect()
}
