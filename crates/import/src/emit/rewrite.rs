//! Copies source text, with names changed and parts replaced.

use std::collections::HashMap;

use crate::{
    ir::{File, Span},
    tokens::{Class, Token, tokens},
};

pub(crate) struct Rewriter<'a> {
    pub file: &'a File,
    pub names: HashMap<String, String>,
    /// Of two that overlap, the one that starts first, or else the longer, is made.
    pub edits: Vec<(Span, String)>,
}

/// The identifiers of `text` that name no member.
pub(crate) fn free_words(text: &str) -> impl Iterator<Item = Token<'_>> {
    let mut previous = "";
    tokens(text).filter(|it| !matches!(it.class, Class::Space | Class::Newline)).filter(
        move |token| {
            let is_member =
                [".", "->", "::"].contains(&std::mem::replace(&mut previous, token.text));
            token.class == Class::Word && !is_member && !text[token.span.end..].starts_with("::")
        },
    )
}

impl Rewriter<'_> {
    pub fn text(&self, span: Span) -> String {
        let mut edits: Vec<&(Span, String)> =
            self.edits.iter().filter(|it| span.contains(it.0)).collect();
        edits.sort_by_key(|(it, _)| (it.start, it.start != it.end, std::cmp::Reverse(it.end)));
        let (mut text, mut start) = (String::new(), span.start);
        for (edited, new) in edits {
            if edited.start >= start {
                text += &(self.renamed(self.file.at(Span { start, end: edited.start })) + new);
                start = edited.end;
            }
        }
        (text + &self.renamed(self.file.at(Span { start, end: span.end }))).replace('\r', "")
    }

    pub fn renamed(&self, text: &str) -> String {
        let (mut renamed, mut start) = (String::new(), 0);
        for (word, new) in free_words(text).filter_map(|it| Some((it, self.names.get(it.text)?))) {
            renamed += &text[start..word.span.start];
            renamed += new;
            start = word.span.end;
        }
        renamed + &text[start..]
    }

    /// As [`Self::text`], with later lines moved left by the indentation of the first.
    pub fn lines(&self, span: Span) -> String {
        let margin = format!("\n{}", indentation(&self.file.text, span.start));
        self.text(span).replace(&margin, "\n")
    }
}

/// The white space that starts the line with `offset` in it.
pub(crate) fn indentation(text: &str, offset: usize) -> &str {
    let line = &text[text[..offset].rfind('\n').map_or(0, |it| it + 1)..];
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

pub(crate) fn indented(text: &str, margin: &str) -> String {
    text.lines()
        .map(|line| if line.is_empty() { "\n".into() } else { format!("{margin}{line}\n") })
        .collect()
}

/// `head { body }`, on several lines.
pub(crate) fn braced(head: &str, body: &str) -> String {
    format!("{head}{}{{\n{}}}", if head.is_empty() { "" } else { " " }, indented(body, "    "))
}

pub(crate) fn bracketed(text: &str) -> String {
    let is_plain = tokens(text).all(|it| {
        matches!(it.class, Class::Word | Class::Number) || ["(", ")", "."].contains(&it.text)
    });
    let is_enclosed =
        text.starts_with('(') && text.matches(['(', ')']).count() == 2 && text.ends_with(')');
    if is_plain || is_enclosed { text.to_owned() } else { format!("({text})") }
}
