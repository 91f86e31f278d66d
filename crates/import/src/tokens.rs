//! Cuts C or Rust text into tokens, for macros, for renaming and for the limits on nesting.

use crate::ir::Span;

/// The deepest nesting of brackets.
pub(crate) const MAX_BRACKETS: usize = 128;
/// The most tokens with no comma, semicolon or brace between them. Parsers recurse on such a run.
const MAX_RUN: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Word,
    Number,
    Quoted,
    /// White space, a comment, or a backslash that joins two lines.
    Space,
    Newline,
    Mark,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub class: Class,
    pub text: &'a str,
    pub span: Span,
}

pub(crate) fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let (class, length) = first_token(&text[start..])?;
        let span = Span { start, end: start + length };
        start = span.end;
        Some(Token { class, text: &text[span.start..span.end], span })
    })
}

fn first_token(text: &str) -> Option<(Class, usize)> {
    let is_wordy = |c: char| c.is_alphanumeric() || c == '_';
    let until = |is_end: &dyn Fn(char) -> bool| text.find(is_end).unwrap_or(text.len());
    let first = text.chars().next()?;
    Some(match first {
        '\n' => (Class::Newline, 1),
        '\\' if text.starts_with("\\\n") => (Class::Space, 2),
        '\\' if text.starts_with("\\\r\n") => (Class::Space, 3),
        '/' if text.starts_with("//") => (Class::Space, until(&|c| c == '\n')),
        '/' if text.starts_with("/*") => {
            (Class::Space, text[2..].find("*/").map_or(text.len(), |end| end + 4))
        }
        '"' | '\'' if let Some(length) = quoted(text, first) => (Class::Quoted, length),
        '0'..='9' => {
            let length = until(&|c| !is_wordy(c) && c != '.');
            (Class::Number, text[..length].find("..").unwrap_or(length))
        }
        _ if is_wordy(first) => (Class::Word, until(&|c| !is_wordy(c))),
        _ if first.is_whitespace() || first == '\u{feff}' => (Class::Space, first.len_utf8()),
        _ if ["##", "::", "->", ".."].iter().any(|mark| text.starts_with(mark)) => (Class::Mark, 2),
        _ => (Class::Mark, first.len_utf8()),
    })
}

/// A lone apostrophe starts a Rust lifetime, or stands in a directive's prose.
fn quoted(text: &str, quote: char) -> Option<usize> {
    let longest = if quote == '"' {
        usize::MAX
    } else if text.starts_with("'\\") {
        12
    } else {
        2
    };
    let mut is_escaped = false;
    let end = text.char_indices().skip(1).take(longest).find(|&(_, c)| {
        let is_end = c == quote && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_end
    });
    end.map(|(at, _)| at + 1)
}

/// The identifiers in `text`.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    tokens(text).filter(|token| token.class == Class::Word).map(|token| token.text)
}

/// `text` with no white space or comments, for comparing.
pub(crate) fn squeezed(text: &str) -> String {
    let kept = tokens(text).filter(|token| !matches!(token.class, Class::Space | Class::Newline));
    kept.map(|token| token.text).collect()
}

/// Where `text` first passes a limit, and which.
pub(crate) fn check_nesting(text: &str) -> Result<(), (usize, String)> {
    // For each open bracket, the tokens since its last separator, and its `else`s in a row.
    let (mut runs, mut total) = (vec![0usize], 0usize);
    let mut all =
        tokens(text).filter(|it| !matches!(it.class, Class::Space | Class::Newline)).peekable();
    while let Some(token) = all.next() {
        let goes_on = all.peek().is_some_and(|next| matches!(next.text, "else" | "."));
        let last = runs.len() - 1;
        match token.text {
            "(" | "[" | "{" => runs.push(0),
            ")" | "]" | "}" if last > 0 => total -= runs.pop().unwrap_or(0),
            _ => {}
        }
        let last = runs.len() - 1;
        if matches!(token.text, "," | ";" | "}") && !goes_on {
            total -= std::mem::take(&mut runs[last]);
        } else {
            (runs[last], total) = (runs[last] + 1, total + 1);
        }
        if runs.len() > MAX_BRACKETS + 1 {
            return Err((
                token.span.start,
                format!("nests brackets more than {MAX_BRACKETS} deep"),
            ));
        }
        if total > MAX_RUN {
            return Err((
                token.span.start,
                format!("has an expression of more than {MAX_RUN} tokens"),
            ));
        }
    }
    Ok(())
}
