//! A pipeline's body before its variables have names.

use crate::{element::Element, length::Length};

/// An index into [`Body::variables`].
pub type VariableId = usize;

/// What stands on both sides of a variable's number in a statement's text.
const MARK: char = '$';

#[derive(Clone)]
pub struct Variable {
    /// What it might be called.
    pub name: String,
    pub shape: Vec<Length>,
    pub element: Element,
    pub form: Form,
}

/// What kfuse takes a value for, which decides what a stage that reads it must do.
#[derive(Clone, PartialEq)]
pub enum Form {
    /// A stage with the variable's shape. It would be widened to that of any stage that reads it.
    Stage,
    /// An operand or a view, which keeps its shape.
    View,
    /// A result with a shape and a type of its own, such as that of a reduction along axes.
    Reduced,
    /// A stage with a value for each row of this shape.
    Rows(Vec<Length>),
    /// An operand with a value for each column.
    Columns,
    Scalar,
    /// A stage with these lengths, which broadcast to the variable's shape; or an index.
    Narrow(Vec<Length>),
}

#[derive(Clone)]
pub struct Statement {
    pub text: String,
    pub defined: Vec<VariableId>,
}

#[derive(Default)]
pub struct Body {
    pub variables: Vec<Variable>,
    pub statements: Vec<Statement>,
    pub results: Vec<VariableId>,
}

/// How a statement's text mentions a variable.
pub fn mention(variable: VariableId) -> String {
    format!("{MARK}{variable}{MARK}")
}

impl Statement {
    /// Each variable that it mentions, and whether it looks an element of that up.
    pub fn mentions(&self) -> impl Iterator<Item = (VariableId, bool)> {
        let pieces: Vec<&str> = self.text.split(MARK).skip(1).collect();
        (0..pieces.len() / 2).filter_map(move |at| {
            Some((pieces[2 * at].parse().ok()?, pieces[2 * at + 1].starts_with('[')))
        })
    }

    /// Its text, with each variable as `name` gives it.
    pub fn written(&self, mut name: impl FnMut(VariableId) -> String) -> String {
        let pieces = self.text.split(MARK).enumerate();
        pieces
            .map(|(at, piece)| {
                piece.parse().ok().filter(|_| at % 2 == 1).map_or(piece.into(), &mut name)
            })
            .collect()
    }
}

impl Body {
    /// Writes each view that is read once into its reader, if that stays short.
    pub fn nest_views(&mut self) {
        const MOST_LETTERS: usize = 110;
        let mut readers = vec![Vec::new(); self.variables.len()];
        for (place, statement) in self.statements.iter().enumerate() {
            statement.mentions().for_each(|(id, is_table)| readers[id].push((place, is_table)));
        }
        for place in 0..self.statements.len() {
            let Statement { text, defined } = self.statements[place].clone();
            if let [id] = defined[..]
                && let [_, (reader, false)] = readers[id][..]
                && reader > place
                // A stage that copies the view would become a view itself.
                && !self.statements[reader].text.ends_with(&format!("= {};", mention(id)))
                && self.variables[id].form == Form::View
                && !self.results.contains(&id)
                && let Some((_, view)) = text.trim_end_matches(';').split_once(" = ")
            {
                let nested = Statement {
                    text: self.statements[reader].text.replace(&mention(id), view),
                    ..self.statements[reader].clone()
                };
                // The same for each layer, whatever its variables are called.
                if nested.written(|_| "name".into()).len() <= MOST_LETTERS {
                    (self.statements[reader], self.statements[place].text) =
                        (nested, String::new());
                }
            }
        }
        self.statements.retain(|it| !it.text.is_empty());
    }
}
