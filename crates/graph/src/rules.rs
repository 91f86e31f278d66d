//! What a stage or a view may ask for, and what to write where it asks for more.

use crate::{
    Axis, DType, Derived, Extent, Fold, Graph, GraphError, MAX_RADIUS, Operator, Passing,
    Precision, Setting, Source, StageSpec, Storage, Value, ValueId, builder::require,
};

/// Whether a stage sees it as an f32.
pub(crate) fn is_float(storage: Storage) -> bool {
    storage.dtype(Precision::F32).seen() == DType::F32
}

/// Whether every element of `value` is in memory, and stays there for any thread to read.
fn is_settled(graph: &Graph, value: ValueId) -> bool {
    graph.is_in_memory(value) && graph.values[value].source != Source::Input(Passing::InPlace)
}

/// Whether shapes may depend on the number `value`.
fn is_length(graph: &Graph, value: ValueId) -> bool {
    let Value { source, storage, derived, .. } = &graph.values[value];
    matches!(derived, Some(Derived::Number(..)))
        || (*source, *storage) == (Source::Input(Passing::ByValue), Storage::Fixed(DType::U32))
}

pub(crate) fn check_derived(graph: &Graph, derived: &Derived) -> Result<(), GraphError> {
    if let &Derived::View(source, _) = derived {
        require!(
            is_settled(graph, source),
            "`{}` has no view, as it is a number, an index, or an operand that the pipeline writes: copy it with a `let`",
            graph.values[source].name
        );
    }
    for value in derived.numbers() {
        require!(
            is_length(graph, value),
            "`{}` cannot give a length: use a `u32` parameter, or write the arithmetic where the length is needed",
            graph.values[value].name
        );
    }
    Ok(())
}

pub(crate) fn check_random_reads(graph: &Graph, spec: &StageSpec) -> Result<(), GraphError> {
    let value = |id: ValueId| &graph.values[id];
    for &table in spec.tables {
        require!(
            is_settled(graph, table) && value(table).extent != Extent::Scalar,
            "`{}` cannot be indexed: only a stage, a view or an array operand that the pipeline does not write can",
            value(table).name
        );
    }
    let Some(product) = spec.product else { return Ok(()) };
    let what = product.operator.name();
    for factor in product.factors() {
        let Value { name, extent, .. } = value(factor);
        require!(
            is_settled(graph, factor) && *extent == Extent::Full,
            "`{what}` takes a `Tensor`, but not an operand that the pipeline writes: give it a view or a copy of `{name}`"
        );
    }
    for factor in product.like_factors() {
        let Value { name, storage, .. } = value(factor);
        let dtype = storage.dtype(Precision::F32);
        require!(
            (is_float(*storage) || dtype == DType::I8) && *storage == value(product.input).storage,
            "`{what}` takes floats of one type, of at most 32 bits: change the type of `{name}`"
        );
        require!(
            dtype.size() > 1 || product.operator == Operator::Matmul,
            "only `matmul` takes factors of 8 bits: convert `{name}` in a stage first"
        );
    }
    if let Some(codes) = product.weight.filter(|_| product.operator == Operator::Int4Matmul) {
        require!(
            value(codes).storage == Storage::Fixed(DType::U8),
            "`{what}` takes two codes in each byte: make `{}` a `Tensor<u8>`",
            value(codes).name
        );
    }
    for read in spec.reads {
        let Value { name, extent, .. } = value(read.value);
        require!(
            *extent == Extent::Scalar,
            "the closures of `{what}` see numbers, scalars and look-ups, and `{name}` is none of those: index it{}",
            if product.operator == Operator::Attention { " by `at`" } else { "" }
        );
    }
    for &setting in product.settings.as_flattened() {
        let Setting::Input(id) = setting else { continue };
        let name = &value(id).name;
        require!(
            is_length(graph, id),
            "a setting of `{what}` is a literal or a `u32` parameter, and `{name}` is neither"
        );
    }
    require!(
        spec.dtype.is_none_or(|it| it.seen() == DType::F32),
        "a product is a float of at most 32 bits: convert it in a stage of its own"
    );
    Ok(())
}

pub(crate) fn check_windows(graph: &Graph, spec: &StageSpec) -> Result<(), GraphError> {
    for read in spec.reads {
        let Some(window) = read.window else { continue };
        let Value { name, extent, storage, .. } = &graph.values[read.value];
        require!(*extent == Extent::Full, "a window needs a `Tensor`, and `{name}` is not one");
        require!(
            (1..=MAX_RADIUS).contains(&window.radius),
            "a window's radius is 1 to {MAX_RADIUS}: chain stages to reach further"
        );
        require!(
            storage.dtype(Precision::F32).size() <= 4,
            "a window holds at most 32 bits an element: convert `{name}` in a stage first"
        );
        require!(
            spec.overwrites != Some(read.value),
            "neighbours still read `{name}` while this overwrites it: put the stencil in a `let`, then assign that"
        );
        require!(
            spec.reduction.is_none(),
            "a reduction cannot hold a window: put the stencil in a `let`, then reduce that"
        );
    }
    Ok(())
}

pub(crate) fn check_assignment(
    graph: &Graph,
    target: ValueId,
    domain: Extent,
) -> Result<(), GraphError> {
    let Value { name, extent, source, .. } = &graph.values[target];
    require!(
        *source == Source::Input(Passing::InPlace),
        "`{name}` cannot be assigned: only a `&mut` operand can, and only once"
    );
    require!(
        extent.join(domain) == *extent,
        "`{name}` is a `{}`, and cannot hold a `{}`: reduce the value first",
        extent.name(),
        domain.name()
    );
    Ok(())
}

pub(crate) fn check_update(
    graph: &Graph,
    spec: &StageSpec,
    target: ValueId,
) -> Result<(), GraphError> {
    let Some(parts) = spec.update_rank.map(|_| &spec.reads[1..]) else { return Ok(()) };
    let seen = |id: ValueId| graph.values[id].storage.dtype(Precision::F32).seen();
    let name = &graph.values[target].name;
    require!(
        graph.stages.iter().all(|stage| stage.read_values().all(|it| it != target)),
        "`{name}` is read before `op::update` writes part of it: read it afterwards"
    );
    for part in parts {
        let value = &graph.values[part.value];
        require!(
            value.extent == Extent::Full && seen(part.value) == seen(target),
            "`op::update` writes a `Tensor` of {} into `{name}`: convert or broadcast `{}`",
            seen(target),
            value.name
        );
    }
    Ok(())
}

pub(crate) fn check_reduction(spec: &StageSpec, domain: Extent) -> Result<(), GraphError> {
    let gives_two = spec.reduction.is_some_and(|reduction| reduction.fold == Fold::MeanVariance);
    require!(
        spec.names.len() == 1 + usize::from(gives_two),
        "a mean with variance, and nothing else, gives two values: `let (mean, variance) = …;`"
    );
    let Some(reduction) = spec.reduction else { return Ok(()) };
    require!(
        domain == Extent::Full
            || matches!(reduction.axis, Axis::Whole | Axis::Row | Axis::Column | Axis::Along(_)),
        "a scan, a sort or a histogram needs a `Tensor`, and this is a `{}`: pass it through `op::reshape(x, [_])`",
        domain.name()
    );
    require!(domain != Extent::Scalar, "this reduces a scalar: give it a tensor's elements");
    require!(
        domain == Extent::Full || reduction.axis == Axis::Whole,
        "a reduction of rows, columns or axes needs a `Tensor`, and this is a `{}`: use `sum`, `mean`, `max` or `min`",
        domain.name()
    );
    require!(
        spec.dtype.is_none_or(|dtype| dtype == reduction.fold.dtype()
            || reduction.is_rounded() && dtype.seen() == DType::F32),
        "a reduced value is an f32, or an f64 if its terms are; an argmax or a sum of integers is an i64, and `any` or `all` a u8: convert it in a stage of its own"
    );
    Ok(())
}

/// A list has no shape, so nothing may depend on where an element lies.
pub(crate) fn check_lists(graph: &Graph) -> Result<(), GraphError> {
    if !graph.takes_lists {
        return Ok(());
    }
    for value in &graph.values {
        let stage =
            if let Source::Stage(id) = value.source { Some(&graph.stages[id]) } else { None };
        let is_plain = stage.map_or(matches!(value.source, Source::Input(_)), |it| {
            (it.is_element_wise() || it.reduction.is_some_and(|it| it.axis == Axis::Whole))
                && it.tables.is_empty()
        });
        require!(
            is_plain && matches!(value.extent, Extent::Full | Extent::Scalar),
            "`lists` allows element-wise stages and reductions of everything, and `{}` needs a shape: move it to another pipeline",
            value.name
        );
    }
    for output in &graph.outputs {
        require!(
            graph.values[output.value].extent == Extent::Scalar,
            "with `lists` a pipeline returns only `Scalar`s: write `{}` to a `&mut` operand",
            output.name
        );
    }
    require!(
        graph.inputs().any(|(input, _)| input.extent == Extent::Full),
        "`lists` needs a `Tensor` operand: leave the option out"
    );
    Ok(())
}
