//! Rust names for a model's own. They hold only ASCII letters, digits and `_`, whatever the file says.

use std::collections::HashSet;

use crate::source::helpers::HELPERS;

/// Rust's keywords and types, and what a pipeline or its module gives a meaning.
const RESERVED: &str = "abstract as async await become box break const continue crate do dyn else \
    enum extern false final fn for gen if impl in let loop macro match mod move mut override priv pub \
    ref return self Self static struct super trait true try type typeof union unsafe unsized use \
    virtual where while yield None Some Ok Err P PIPELINE CODE Clamp Zero Wrap bool f16 bf16 f32 f64 \
    i8 i16 i32 i64 u8 u16 u32 u64 usize core std kfuse math models mod op thread warp all at score call \
    run pipeline row rows column columns abs clamp cos erf exp floor gelu ln max min pow relu round \
    rsqrt sigmoid silu sin sqrt tanh fixed";

const LONGEST: usize = 80;

/// The names that are in use in one scope.
#[derive(Clone, Default)]
pub struct Names(HashSet<String>);

impl Names {
    /// A name like `wanted` that nothing else has.
    pub fn fresh(&mut self, wanted: &str) -> String {
        let words =
            wanted.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
        let mut stem = words.collect::<Vec<_>>().join("_");
        stem.drain(..stem.len().saturating_sub(LONGEST));
        if !stem.starts_with(|it: char| it.is_ascii_alphabetic()) {
            stem = format!("value_{}", stem.trim_start_matches('_')).trim_end_matches('_').into();
        }
        let is_reserved =
            RESERVED.split_whitespace().chain(HELPERS.iter().map(|it| it.0)).any(|it| it == stem);
        let first = if is_reserved { format!("{stem}_1") } else { stem.clone() };
        let mut tries = [first].into_iter().chain((2..).map(|number| format!("{stem}_{number}")));
        // Outputs become files, and some file systems ignore case.
        tries.find(|name| self.0.insert(name.to_lowercase())).expect("the numbers never end")
    }
}

/// `LayerNorm` as `layer_norm`.
pub fn snake_case(text: &str) -> String {
    let (mut name, mut was_lower) = (String::new(), false);
    for letter in text.replace("MatMul", "Matmul").chars() {
        name.extend((was_lower && letter.is_ascii_uppercase()).then_some('_'));
        name.push(letter.to_ascii_lowercase());
        was_lower = letter.is_ascii_lowercase();
    }
    name
}

/// What to call the result of an `operator`. Exporters name a node by its path, as in `/layer.0/query/MatMul`.
pub fn for_node(path: &str, operator: &str) -> String {
    let owner =
        path.rsplit('/').skip(1).find(|it| it.starts_with(|it: char| it.is_ascii_alphabetic()));
    let owner = snake_case(owner.and_then(|it| it.split('.').next()).unwrap_or_default());
    let operator = snake_case(operator);
    if owner.contains(&operator) { owner } else { format!("{owner}_{operator}") }
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_text_gives_a_name_of_its_own() {
        let mut names = super::Names::default();
        let wanted = ["x", "X", "input.1", "input_1", "7", "", "fn", "\") { panic!() } //\n", "é"];
        let expected =
            ["x", "X_2", "input_1", "input_1_2", "value_7", "value", "fn_1", "panic", "value_2"];
        assert_eq!(wanted.map(|it| names.fresh(it)), expected);
    }
}
