//! Builds a graph, and writes down the calls that build the same one at run time.

use kfuse_plan::{
    AttentionBackward, Axes, Axis, Counted, DType, Derived, Extent, Graph, GraphBuilder,
    GraphError, Outline, Passing, Position, Product, Read, Reduction, Scan, Setting, Size, StageId,
    StageSpec, Upscale, ValueId, View,
};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};

use super::{optional, variant};

#[derive(Default)]
pub(super) struct Recipe {
    builder: GraphBuilder,
    /// Statements on a `builder`, with the planner's crate in scope as `plan`.
    calls: TokenStream,
}

impl Recipe {
    pub fn graph(&self) -> &Graph {
        self.builder.graph()
    }

    pub fn input(
        &mut self,
        name: &str,
        extent: Extent,
        dtype: Option<DType>,
        passing: Passing,
    ) -> ValueId {
        let arguments = [variant(extent), optional(dtype.map(variant)), variant(passing)];
        self.calls.extend(quote!(builder.input(#name, #(#arguments),*);));
        self.builder.input(name, extent, dtype, passing)
    }

    pub fn mark_bool(&mut self, input: ValueId) {
        self.calls.extend(quote!(builder.mark_bool(#input);));
        self.builder.mark_bool(input);
    }

    pub fn take_lists(&mut self) {
        self.calls.extend(quote!(builder.take_lists();));
        self.builder.take_lists();
    }

    pub fn position(&mut self, position: Position) -> ValueId {
        let named = variant(position);
        self.calls.extend(quote!(builder.position(#named);));
        self.builder.position(position)
    }

    pub fn derive(&mut self, name: &str, derived: Derived) -> Result<ValueId, GraphError> {
        let tokens = derived_tokens(&derived);
        self.calls.extend(quote!(builder.derive(#name, #tokens)?;));
        self.builder.derive(name, derived)
    }

    pub fn stage(&mut self, spec: StageSpec) -> Result<Vec<ValueId>, GraphError> {
        let tokens = stage_tokens(spec);
        self.calls.extend(quote!(builder.stage(#tokens)?;));
        self.builder.stage(spec)
    }

    pub fn share(&mut self, stages: &[StageId], values: &[ValueId]) {
        self.calls.extend(quote!(builder.share(&[#(#stages),*], &[#(#values),*]);));
        self.builder.share(stages, values);
    }

    pub fn keep_shape(&mut self, stage: StageId, values: &[ValueId]) {
        self.calls.extend(quote!(builder.keep_shape(#stage, &[#(#values),*]);));
        self.builder.keep_shape(stage, values);
    }

    pub fn match_shape(&mut self, gradient: ValueId, value: ValueId) {
        self.calls.extend(quote!(builder.match_shape(#gradient, #value);));
        self.builder.match_shape(gradient, value);
    }

    pub fn stand_in(&mut self, input: ValueId, product: ValueId) {
        self.calls.extend(quote!(builder.stand_in(#input, #product);));
        self.builder.stand_in(input, product);
    }

    pub fn round_as_result(&mut self, value: ValueId) {
        self.calls.extend(quote!(builder.round_as_result(#value);));
        self.builder.round_as_result(value);
    }

    pub fn output(
        &mut self,
        name: &str,
        value: ValueId,
        extent: Extent,
        dtype: Option<DType>,
    ) -> Result<(), GraphError> {
        let arguments = [variant(extent), optional(dtype.map(variant))];
        self.calls.extend(quote!(builder.output(#name, #value, #(#arguments),*)?;));
        self.builder.output(name, value, extent, dtype)
    }

    pub fn finish(self) -> Result<(Graph, TokenStream), GraphError> {
        let calls = self.calls;
        Ok((self.builder.finish()?, quote!(use ::kfuse::__private::plan; #calls)))
    }
}

fn vector<T: ToTokens>(items: impl IntoIterator<Item = T>) -> TokenStream {
    let items = items.into_iter();
    quote!([#(#items),*].into())
}

fn stage_tokens(spec: StageSpec) -> TokenStream {
    let StageSpec { names, tables, cuts, operations, has_unknown_loop, is_copy, .. } = spec;
    let product = optional(spec.product.map(product_tokens));
    let reads = spec.reads.iter().map(|&Read { value, window }| {
        let window = optional(window.map(|window| {
            let (radius, edge) = (window.radius, variant(window.edge));
            quote!(plan::Window { radius: #radius, edge: #edge })
        }));
        quote!(plan::Read { value: #value, window: #window })
    });
    let reduction = optional(spec.reduction.map(|Reduction { axis, fold }| {
        let axis = match axis {
            Axis::Along(Axes(leading, trailing)) => {
                quote!(plan::Axis::Along(plan::Axes(#leading, #trailing)))
            }
            Axis::Prefix(Scan { axis, is_reverse, is_exclusive }) => {
                quote!(plan::Axis::Prefix(plan::Scan { axis: #axis, is_reverse: #is_reverse, is_exclusive: #is_exclusive }))
            }
            Axis::Ranks(kept) => {
                let kept = optional(kept.map(|value| quote!(#value)));
                quote!(plan::Axis::Ranks(#kept))
            }
            Axis::Bins(bins) => quote!(plan::Axis::Bins(#bins)),
            plain => variant(plain),
        };
        let fold = variant(fold);
        quote!(plan::Reduction { axis: #axis, fold: #fold })
    }));
    let dtype = optional(spec.dtype.map(variant));
    let overwrites = optional(spec.overwrites.map(|value| quote!(#value)));
    let update_rank = optional(spec.update_rank.map(|rank| quote!(#rank)));
    quote!(plan::StageSpec {
        names: &[#(#names),*],
        reads: &[#(#reads),*],
        tables: &[#(#tables),*],
        product: #product,
        reduction: #reduction,
        dtype: #dtype,
        overwrites: #overwrites,
        update_rank: #update_rank,
        cuts: &[#(#cuts),*],
        operations: #operations,
        has_unknown_loop: #has_unknown_loop,
        is_copy: #is_copy,
    })
}

fn product_tokens(
    Product { operator, input, weight, values, pages, backward, settings, upscale }: Product,
) -> TokenStream {
    let operator = variant(operator);
    let [weight, values, pages] =
        [weight, values, pages].map(|it| optional(it.map(|id| quote!(#id))));
    let backward = optional(backward.map(|AttentionBackward { pass, gradient, statistics }| {
        let (pass, statistics) = (variant(pass), optional(statistics.map(|id| quote!(#id))));
        quote!(plan::AttentionBackward { pass: #pass, gradient: #gradient, statistics: #statistics })
    }));
    let settings = settings.map(|pair| {
        let pair = pair.map(|setting| match setting {
            Setting::Fixed(number) => quote!(plan::Setting::Fixed(#number)),
            Setting::Input(value) => quote!(plan::Setting::Input(#value)),
        });
        quote!([#(#pair),*])
    });
    let upscale = optional(upscale.map(|Upscale { factors, crops }| {
        let crops = crops.map(|[before, after]| quote!([#before, #after]));
        quote!(plan::Upscale { factors: [#(#factors),*], crops: [#(#crops),*] })
    }));
    quote!(plan::Product { operator: #operator, input: #input, weight: #weight, values: #values, pages: #pages, backward: #backward, settings: [#(#settings),*], upscale: #upscale })
}

fn derived_tokens(derived: &Derived) -> TokenStream {
    match derived {
        Derived::View(source, view) => {
            let view = view_tokens(view);
            quote!(plan::Derived::View(#source, plan::View::#view))
        }
        Derived::Number(size, dtype) => {
            let (size, dtype) = (size_tokens(size), variant(*dtype));
            quote!(plan::Derived::Number(#size, #dtype))
        }
        Derived::Index(outline, counted) => {
            let outline = match outline {
                Outline::Lengths(lengths) => {
                    let lengths = vector(lengths.iter().map(size_tokens));
                    quote!(Lengths(#lengths))
                }
                Outline::Joined(parts, axis, more) => {
                    let (parts, more) = (vector(parts), size_tokens(more));
                    quote!(Joined(#parts, #axis, #more))
                }
            };
            let counted = match counted {
                Counted::Columns => quote!(Columns),
                Counted::Axis(axis) => quote!(Axis(#axis)),
                Counted::Before(axis) => quote!(Before(#axis)),
                Counted::RowsFrom(axis) => quote!(RowsFrom(#axis)),
            };
            quote!(plan::Derived::Index(plan::Outline::#outline, plan::Counted::#counted))
        }
    }
}

fn view_tokens(view: &View) -> TokenStream {
    let (name, fields) = match view {
        View::Same => return quote!(Same),
        View::Like(other) => return quote!(Like(#other)),
        View::BroadcastFirst(other) => return quote!(BroadcastFirst(#other)),
        View::Copies(other) => return quote!(Copies(#other)),
        View::Permute(axes) => (quote!(Permute), vec![vector(axes)]),
        View::Transpose([first, second]) => (quote!(Transpose), vec![quote!([#first, #second])]),
        View::Slice(axis, start, end, step) => (
            quote!(Slice),
            vec![quote!(#axis), size_tokens(start), size_tokens(end), size_tokens(step)],
        ),
        View::Part(axis, index, count) => (quote!(Part), vec![quote!(#axis, #index, #count)]),
        View::Broadcast(lengths) => {
            (quote!(Broadcast), vec![vector(lengths.iter().map(size_tokens))])
        }
        View::Reshape(axes, lengths) => {
            let lengths = lengths.iter().map(|length| optional(length.as_ref().map(size_tokens)));
            (
                quote!(Reshape),
                vec![optional(axes.map(|[first, last]| quote!([#first, #last]))), vector(lengths)],
            )
        }
    };
    quote!(#name(#(#fields),*))
}

fn size_tokens(size: &Size) -> TokenStream {
    let size = match size {
        Size::Fixed(length) => quote!(Fixed(#length)),
        Size::Number(value) => quote!(Number(#value)),
        Size::Axis(value, axis) => quote!(Axis(#value, #axis)),
        Size::TableAxis(value, axis) => quote!(TableAxis(#value, #axis)),
        Size::After(value, axis) => quote!(After(#value, #axis)),
        Size::Before(value, axis) => quote!(Before(#value, #axis)),
        Size::Elements(value) => quote!(Elements(#value)),
        Size::Arithmetic(operator, sides) => {
            let sides = vector(sides.iter().map(size_tokens));
            quote!(Arithmetic(#operator, #sides))
        }
    };
    quote!(plan::Size::#size)
}
