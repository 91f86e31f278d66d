//! Finds functions that differ only in the numbers of their values, as a network's layers do, so
//! that each is compiled once.

use std::collections::HashMap;

use proc_macro2::{Ident, TokenStream};

/// How the names start that a function binds itself, its own included.
const OWN_NAMES: &[&str] = &[
    "value_",
    "exact_",
    "array_",
    "table_",
    "product_",
    "kept_",
    "line_",
    "before_",
    "after_",
    "kernel_",
    "prologue_",
    "after_prologue_",
    "pass_",
];

/// The first name under which each piece of code was emitted.
#[derive(Default)]
pub(crate) struct Shared {
    by_text: HashMap<String, Ident>,
    by_name: HashMap<String, Ident>,
}

impl Shared {
    /// Notes that `name` stands for the code `text`, and says whether it is the first that does.
    pub fn is_first(&mut self, name: &Ident, text: String) -> bool {
        let first = self.by_text.entry(text).or_insert_with(|| name.clone()).clone();
        self.by_name.insert(name.to_string(), first.clone());
        first == *name
    }

    /// The name that serves for `name`.
    pub fn first(&self, name: &Ident) -> Ident {
        self.by_name[&name.to_string()].clone()
    }
}

/// A function's text, with each of its own names replaced by its place among them.
pub(crate) fn outline(function: &TokenStream) -> String {
    let (text, mut places) = (function.to_string(), HashMap::new());
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut outline = String::new();
    for piece in text.split_inclusive(|letter| !is_in_word(letter)) {
        let (word, next) = (piece.trim_end_matches(|letter| !is_in_word(letter)), places.len());
        let mut rests = OWN_NAMES.iter().filter_map(|start| word.strip_prefix(start));
        match rests.any(|rest| rest.starts_with(|letter: char| letter.is_ascii_digit())) {
            true => outline += &format!("#{}", places.entry(word).or_insert(next)),
            false => outline += word,
        }
        // The printer breaks lines by their length.
        outline.extend((!word.is_empty()).then_some(' '));
        outline += piece[word.len()..].trim();
    }
    outline
}
