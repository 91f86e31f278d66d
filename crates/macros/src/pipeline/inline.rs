//! Puts the stages of a called pipeline into its caller's graph.

use kfuse_plan::{
    Axis, DType, Derived, Graph, Passing, Precision, Product, Read, Reduction, Setting, Source,
    StageId, StageSpec, Storage, Value, ValueId,
};
use proc_macro2::Span;
use quote::format_ident;
use syn::{Error, Expr, ExprCall, Path, Result, spanned::Spanned};

use super::body::{Argument, Body, Context, StageSource};

impl Body<'_> {
    /// The outputs of `call`, which take the `names`.
    pub fn inline(
        &mut self,
        (path, call): (Path, &ExprCall),
        names: &[String],
        context: Context,
    ) -> Result<Vec<ValueId>> {
        let (callees, span) = (self.callees, call.func.span());
        let number = callees.iter().position(|it| it.path == path).expect("every call was listed");
        let callee = &callees[number];
        let (graph, owner) = (
            &callee.graph,
            path.segments.last().map(|it| it.ident.to_string()).unwrap_or_default(),
        );
        let parameters: Vec<&str> = graph.inputs().map(|(input, _)| &*input.name).collect();
        if parameters.len() != call.args.len() {
            return Err(Error::new_spanned(
                call,
                format!("write `{owner}::inline({})`", parameters.join(", ")),
            ));
        }
        let arguments = graph
            .inputs()
            .zip(&call.args)
            .map(|(input, given)| self.argument(input, given, context));
        let arguments: Vec<ValueId> = arguments.collect::<Result<_>>()?;
        self.expect_names(span, graph.outputs.len(), names)?;
        let name = |id: ValueId| match graph.outputs.iter().position(|output| output.value == id) {
            Some(output) => names[output].clone(),
            None => format!("{owner}.{}", graph.values[id].name),
        };
        let values = self.inline_graph(number, arguments, &[], name, span)?;
        Ok(graph.outputs.iter().map(|output| values[output.value]).collect())
    }

    /// Adds the stages of callee `number` after the `values` of its inputs. It returns the caller's
    /// value for each of the callee's. `given` pairs results of the callee's with inputs that are read in their place.
    pub fn inline_graph(
        &mut self,
        number: usize,
        mut values: Vec<ValueId>,
        given: &[(ValueId, ValueId)],
        name: impl Fn(ValueId) -> String,
        span: Span,
    ) -> Result<Vec<ValueId>> {
        let callees = self.callees;
        let graph = &callees[number].graph;
        for (id, (input, _)) in graph.inputs().enumerate() {
            // The caller may broadcast the same operand, and the callee's look-ups must not see that.
            if input.has_own_shape && graph.stages.iter().any(|stage| stage.tables.contains(&id)) {
                values[id] = self.unbroadcast(values[id], span)?;
            }
        }
        let first = self.sources.len();
        while let Some(value) = graph.values.get(values.len()) {
            match (value.source, value.derived.clone()) {
                (Source::Position(position), _) => values.push(self.recipe.position(position)),
                (Source::Stage(stage), _) => {
                    let names: Vec<String> =
                        graph.stages[stage].results.iter().map(|&id| name(id)).collect();
                    let mut results = self.inline_stage(number, stage, &names, &values, span)?;
                    if let Some(&(_, input)) = given.iter().find(|it| it.0 == values.len()) {
                        self.recipe.stand_in(input, std::mem::replace(&mut results[0], input));
                    }
                    values.extend(results);
                }
                (_, derived) => {
                    let mut derived = derived.expect("the inputs come first");
                    derived.for_each_value(&mut |value| *value = values[*value]);
                    values.push(self.derive(&name(values.len()), derived, span)?);
                }
            }
        }
        for id in graph.stages.iter().filter(|it| it.product.is_some()).map(|it| it.results[0]) {
            // A `#[keep]` rounds its stage wherever that runs.
            if graph.values[id].storage == Storage::Io && !graph.is_visible(id) {
                self.recipe.round_as_result(values[id]);
            }
        }
        for (id, frame) in graph.frames.iter().enumerate() {
            let mapped =
                |members: &[ValueId]| members.iter().map(|&it| values[it]).collect::<Vec<_>>();
            let stages =
                (0..graph.stages.len()).filter(|&stage| graph.stages[stage].frame == Some(id));
            let inputs: Vec<ValueId> =
                frame.members.iter().copied().filter(|&it| graph.is_input(it)).collect();
            self.recipe
                .share(&stages.clone().map(|it| first + it).collect::<Vec<_>>(), &mapped(&inputs));
            let own = stages.clone().find(|&stage| depends_on_shape(graph, stage));
            for (stage, members) in
                own.map(|stage| (stage, frame.members.clone())).iter().chain(&frame.calls)
            {
                self.recipe.keep_shape(first + stage, &mapped(members));
            }
        }
        Ok(values)
    }

    fn argument(
        &mut self,
        (input, passing): (&Value, Passing),
        given: &Expr,
        context: Context,
    ) -> Result<ValueId> {
        let (name, wanted) = (&input.name, input.storage.dtype(Precision::F32));
        if passing == Passing::InPlace {
            let remedy = format!(
                "a pipeline that is called cannot write an operand: let it return the new `{name}`"
            );
            return Err(Error::new_spanned(given, remedy));
        }
        // Shapes may depend on a `u32`, so it stays a length if it is written as one.
        let size = (passing == Passing::ByValue && wanted == DType::U32)
            .then(|| self.size(given, context).ok());
        let value = match size.flatten() {
            Some(size) => self.derive(name, Derived::Number(size, wanted), given.span())?,
            None => self.value(given, context)?,
        };
        let found = &self.recipe.graph().values[value];
        let [wanted, found] =
            [input, found].map(|it| (it.extent.name(), it.storage.dtype(Precision::F32).seen()));
        if wanted != found {
            let remedy = format!(
                "`{name}` is a `{}` of {}, and this is a `{}` of {}",
                wanted.0, wanted.1, found.0, found.1
            );
            return Err(Error::new_spanned(given, remedy));
        }
        Ok(value)
    }

    /// Adds the callee's stage `id`, where `values` has the caller's value for each of the callee's.
    fn inline_stage(
        &mut self,
        number: usize,
        id: StageId,
        names: &[String],
        values: &[ValueId],
        span: Span,
    ) -> Result<Vec<ValueId>> {
        let callee = &self.callees[number];
        let (stage, path) = (&callee.graph.stages[id], &callee.path);
        let reads: Vec<Read> =
            stage.reads.iter().map(|read| Read { value: values[read.value], ..*read }).collect();
        let tables: Vec<ValueId> = stage.tables.iter().map(|&table| values[table]).collect();
        let setting = |setting| {
            if let Setting::Input(id) = setting { Setting::Input(values[id]) } else { setting }
        };
        let product = stage.product.map(|product| Product {
            input: values[product.input],
            weight: product.weight.map(|weight| values[weight]),
            values: product.values.map(|it| values[it]),
            pages: product.pages.map(|it| values[it]),
            settings: product.settings.map(|pair| pair.map(setting)),
            ..product
        });
        let result = &callee.graph.values[stage.results[0]];
        let spec = StageSpec {
            names: &names.iter().map(String::as_str).collect::<Vec<_>>(),
            reads: &reads,
            tables: &tables,
            product,
            reduction: stage.reduction.map(|reduction| match reduction.axis {
                Axis::Ranks(kept) => {
                    Reduction { axis: Axis::Ranks(kept.map(|it| values[it])), ..reduction }
                }
                Axis::Bins(bins) => Reduction { axis: Axis::Bins(values[bins]), ..reduction },
                _ => reduction,
            }),
            dtype: if let (Storage::Fixed(dtype), true) = (result.storage, result.is_typed) {
                Some(dtype)
            } else {
                None
            },
            operations: stage.operations,
            has_unknown_loop: stage.has_unknown_loop,
            is_copy: stage.is_copy,
            ..StageSpec::default()
        };
        let results = self.recipe.stage(spec).map_err(|error| Error::new(span, error))?;

        let named = |index: usize| format_ident!("__read_{index}", span = span);
        let (function, all) = (
            format_ident!("__stage_{id}", span = span),
            (0..reads.len() + tables.len()).map(named),
        );
        let arguments = reads.iter().enumerate().map(|(index, &read)| Argument {
            name: named(index),
            read,
            is_reference: false,
        });
        self.sources.push(StageSource {
            expression: syn::parse_quote_spanned!(span=> #path::#function(#(#all),*)),
            arguments: arguments.collect(),
            tables: (reads.len()..).map(named).zip(tables).collect(),
            is_bool: callee.sources[id].is_bool,
            is_inlined: true,
            origin: Some((number, id)),
            is_detached: callee.sources[id].is_detached,
            keep: None,
        });
        Ok(results)
    }
}

/// Whether `stage` would give other values, and not only more of them, if its operands were broadcast further.
fn depends_on_shape(graph: &Graph, id: StageId) -> bool {
    let stage = &graph.stages[id];
    let derived = graph.values.iter().flat_map(|value| &value.derived).flat_map(Derived::values);
    let mut whole = graph.stages.iter().flat_map(|other| other.random_reads()).chain(derived);
    stage.reduction.is_some()
        || stage.has_window()
        || stage
            .read_values()
            .any(|value| matches!(graph.values[value].source, Source::Position(_)))
        || whole.any(|value| stage.results.contains(&value))
}
