//! One line of a PTX function, taken apart.

/// An instruction. A label or a directive has an `opcode` that matches none.
pub(crate) struct Instruction<'a> {
    /// As in `ld.global.b32`.
    pub opcode: &'a str,
    /// The registers and symbols that it names, in order; a vector's one by one.
    pub operands: Vec<&'a str>,
    /// What the address in its brackets starts from.
    pub base: Option<&'a str>,
    /// How many of the first operands it writes.
    written: usize,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| ",;{}[]()+|".contains(c) || c.is_whitespace()).filter(|it| !it.is_empty())
}

impl<'a> Instruction<'a> {
    pub fn parse(line: &'a str) -> Self {
        let mut text = line.trim();
        if text.starts_with('@') {
            text = text.split_once(char::is_whitespace).unwrap_or_default().1.trim_start();
        }
        let (opcode, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let rest = rest.trim_start();
        let written = match rest.split_once('}') {
            _ if rest.starts_with('[') || opcode.starts_with(['{', '.']) => 0,
            Some((vector, _)) if rest.starts_with('{') => words(vector).count(),
            _ => words(rest).take(1).count(),
        };
        let base = rest.split_once('[').and_then(|(_, address)| words(address).next());
        Self { opcode, operands: words(rest).collect(), base, written }
    }

    /// As in `ld`.
    pub fn operation(&self) -> &'a str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    pub fn results(&self) -> &[&'a str] {
        &self.operands[..self.written]
    }

    pub fn sources(&self) -> &[&'a str] {
        &self.operands[self.written..]
    }
}
