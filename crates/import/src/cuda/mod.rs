//! Reads CUDA C: its items and declarations here, and its statements in `body`.

mod body;
mod macros;
pub(crate) mod types;

use tree_sitter::{Node, ParseOptions, Parser};

pub(crate) use self::macros::Directives;
use crate::{
    ir::{Contents, Declared, Expr, File, Function, Item, Kind, Span, Type},
    tokens::{check_nesting, squeezed, words},
};

/// The parser reports progress after every hundred steps. Recovering from errors can take it
/// far more steps than a file has bytes.
const STEPS_FOR_EACH_BYTE: usize = 20;

pub(crate) fn parse(file: &mut File, visible: &[&Directives]) -> Result<(), (usize, String)> {
    check_nesting(&file.text)?;
    macros::expand(file, visible)?;
    check_nesting(&file.text)?;
    // A macro that stays a name is read as the constant that it is.
    let constants = file
        .macros
        .iter()
        .filter(|it| it.2 && visible.last().is_some_and(|own| own.defines(&it.0)))
        .map(|(name, value, _)| format!("\nconstexpr auto {name} = {value};"));
    let (length, text) = (file.text.len(), file.text.clone() + &constants.collect::<String>());

    let (mut parser, mut steps) = (Parser::new(), 0);
    parser
        .set_language(&tree_sitter_cuda::LANGUAGE.into())
        .map_err(|cause| (0, cause.to_string()))?;
    let mut gives_up = |_: &_| {
        steps += 100;
        steps > 10_000 + STEPS_FOR_EACH_BYTE * text.len()
    };
    let options = ParseOptions::new().progress_callback(&mut gives_up);
    let tree = parser.parse_with_options(
        &mut |at, _| text.as_bytes().get(at..).unwrap_or_default(),
        None,
        Some(options),
    );
    let tree = tree.ok_or((0, "does not parse".to_owned()))?;
    let mut reader =
        Reader { text: &text, contents: Contents::default(), namespace: Vec::new(), depth: 0 };
    reader.items(tree.root_node(), None);
    reader.contents.items.retain(|item| item.span.start < length);
    reader.contents.error = first_error(tree.root_node()).filter(|&at| at <= length);
    let methods =
        text.split("virtual").skip(1).filter_map(|it| words(it.split_once('(')?.0).last());
    reader.contents.virtuals = methods.map(str::to_owned).collect();
    file.contents = reader.contents;
    file.text = text;
    Ok(())
}

struct Reader<'a> {
    text: &'a str,
    contents: Contents,
    namespace: Vec<String>,
    /// How deep in the tree the reader is.
    depth: usize,
}

fn span(node: Node) -> Span {
    Span { start: node.start_byte(), end: node.end_byte() }
}

fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn first_error(mut node: Node) -> Option<usize> {
    node.has_error().then(|| {
        while let Some(child) = node.children(&mut node.walk()).find(Node::has_error) {
            node = child;
        }
        node.start_byte()
    })
}

impl Reader<'_> {
    fn at(&self, node: Node) -> &str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    /// `class` is the outermost class around `parent`'s children.
    fn items(&mut self, parent: Node, class: Option<Span>) {
        self.depth += 1;
        for node in children(parent).into_iter().take(if self.depth > body::MAX_DEPTH {
            0
        } else {
            usize::MAX
        }) {
            match node.kind() {
                "namespace_definition" => {
                    let (outer, name) = (self.namespace.len(), node.child_by_field_name("name"));
                    let names: Vec<String> =
                        name.iter().flat_map(|it| words(self.at(*it))).map(str::to_owned).collect();
                    self.namespace.extend(names);
                    node.child_by_field_name("body")
                        .into_iter()
                        .for_each(|body| self.items(body, None));
                    self.namespace.truncate(outer);
                }
                "linkage_specification" => match node.child_by_field_name("body") {
                    Some(body) if body.kind() == "declaration_list" => self.items(body, None),
                    Some(only) => self.item(only, span(node), None, false),
                    None => {}
                },
                kind if kind.starts_with("preproc_") || kind == "ERROR" => self.items(node, class),
                "template_declaration" => {
                    let templates = node.child_by_field_name("parameters");
                    if let Some(&inner) = children(node).last() {
                        self.item(inner, class.unwrap_or(span(node)), templates, class.is_some());
                    }
                }
                _ => self.item(node, class.unwrap_or(span(node)), None, class.is_some()),
            }
        }
        self.depth -= 1;
    }

    fn item(&mut self, node: Node, whole: Span, templates: Option<Node>, is_member: bool) {
        let named = |field: &str| node.child_by_field_name(field);
        let names = match node.kind() {
            "function_definition" => Vec::from_iter(self.function(node, whole, templates)),
            "struct_specifier" | "class_specifier" => {
                named("body").into_iter().for_each(|body| self.items(body, Some(whole)));
                named("name").iter().map(|it| self.at(*it).to_owned()).collect()
            }
            "enum_specifier" => words(self.at(node)).skip(1).map(str::to_owned).collect(),
            "declaration" | "type_definition" if !is_member => {
                let declared = self.declarations(node, false);
                let names = declared.iter().map(|it| it.name.clone()).collect();
                match node.kind() {
                    "declaration" => self
                        .contents
                        .globals
                        .extend(declared.into_iter().filter(|it| it.ty.name != "()")),
                    _ => self.contents.aliases.extend(
                        declared
                            .into_iter()
                            .filter(|it| !it.ty.name.contains('{'))
                            .map(|it| (it.name, it.ty)),
                    ),
                }
                names
            }
            "alias_declaration" if let Some((name, ty)) = named("name").zip(named("type")) => {
                self.contents.aliases.insert(self.at(name).to_owned(), self.described_type(ty));
                vec![self.at(name).to_owned()]
            }
            _ => Vec::new(),
        };
        if !is_member && !names.is_empty() {
            self.contents.items.push(Item {
                names,
                namespace: self.namespace.clone(),
                span: whole,
            });
        }
    }

    fn function(&mut self, node: Node, item: Span, templates: Option<Node>) -> Option<String> {
        let (body, mut declarator) =
            (node.child_by_field_name("body")?, node.child_by_field_name("declarator")?);
        let (mut result, before) =
            (self.base_type(node), self.text.get(node.start_byte()..declarator.start_byte())?);
        while declarator.kind() != "function_declarator" {
            result.pointers += 1;
            declarator = *children(declarator).last()?;
        }
        let full_name = self.at(declarator.child_by_field_name("declarator")?);
        let name = words(full_name.split('<').next()?).last()?.to_owned();
        let parameters = children(declarator.child_by_field_name("parameters")?);
        let parameters =
            parameters.into_iter().filter_map(|it| match self.declarations(it, false).pop() {
                None if self.at(it) == "void" => None,
                unnamed => Some(unnamed.unwrap_or_default()),
            });
        let parameters = parameters.collect();
        let templates = templates.into_iter().flat_map(children).map(|it| {
            let name = words(self.at(it).split('=').next().unwrap_or_default()).last();
            (name.unwrap_or_default().to_owned(), span(it))
        });
        let function = Function {
            name: name.clone(),
            namespace: self.namespace.clone(),
            is_kernel: words(before).any(|word| word == "__global__"),
            is_private: words(before).any(|word| word == "static"),
            templates: templates.collect(),
            parameters,
            result,
            body: self.statements(body),
            body_span: span(body),
            item,
            attribute: Span::default(),
            error: first_error(node),
        };
        self.contents.functions.push(function);
        Some(name)
    }

    /// What the specifiers of a declaration or a type say.
    fn base_type(&self, node: Node) -> Type {
        let name = node.child_by_field_name("type").map_or("", |it| self.at(it));
        let name =
            name.split_whitespace().filter(|it| *it != "struct").collect::<Vec<_>>().join(" ");
        let has =
            |words: &[&str]| node.children(&mut node.walk()).any(|it| words.contains(&self.at(it)));
        Type {
            name: if name == "auto" { String::new() } else { name },
            is_const: has(&["const", "constexpr"]),
            is_volatile: has(&["volatile"]),
            ..Type::default()
        }
    }

    fn described_type(&self, node: Node) -> Type {
        let declarator = node.child_by_field_name("declarator").map_or("", |it| self.at(it));
        Type {
            pointers: declarator.matches('*').count(),
            is_reference: declarator.contains('&'),
            ..self.base_type(node)
        }
    }

    /// In a function, `dim3 block(X, Y);` declares a variable, though it could be a prototype.
    fn declarations(&mut self, node: Node, is_local: bool) -> Vec<Declared> {
        let declarators: Vec<Node> =
            node.children_by_field_name("declarator", &mut node.walk()).collect();
        let specifiers =
            Span { start: node.start_byte(), end: declarators.first().map_or(0, Node::start_byte) };
        let is_shared = words(self.text.get(specifiers.start..specifiers.end).unwrap_or_default())
            .any(|word| ["__shared__", "static", "__managed__"].contains(&word));
        let declare = |whole: Node| {
            let (mut it, ty) = (whole, self.base_type(node));
            let mut declared = Declared {
                ty,
                is_shared,
                specifiers,
                declarator: span(whole),
                ..Declared::default()
            };
            while !it.kind().ends_with("identifier") && it.kind() != "primitive_type" {
                let (ty, inner) = (&mut declared.ty, it.child_by_field_name("declarator"));
                match it.kind() {
                    "init_declarator" => {
                        declared.value =
                            it.child_by_field_name("value").map(|it| self.expression(it))
                    }
                    "pointer_declarator" => {
                        ty.pointers += 1;
                        ty.is_restrict |= self.at(it).contains("__restrict");
                    }
                    "reference_declarator" => ty.is_reference = true,
                    "array_declarator" if node.kind().contains("parameter") => ty.pointers += 1,
                    "array_declarator" => ty.is_array = true,
                    "function_declarator" if is_local => {
                        let list = it.child_by_field_name("parameters")?;
                        let names = children(list).into_iter().map(|it| Expr {
                            kind: if words(self.at(it)).eq([self.at(it)]) {
                                Kind::Name(self.at(it).into())
                            } else {
                                Kind::Opaque(Vec::new())
                            },
                            span: span(it),
                        });
                        declared.value =
                            Some(Expr { kind: Kind::List(names.collect()), span: span(list) });
                    }
                    "function_declarator" => ty.name = "()".into(),
                    _ => {}
                }
                it = inner.or(children(it).pop())?;
            }
            Some(Declared { name: squeezed(self.at(it)), ..declared })
        };
        declarators.into_iter().filter_map(declare).collect()
    }
}
