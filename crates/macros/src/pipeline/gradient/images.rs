//! From the gradient of a convolution or a pooling to those of its images and its filters.

use kfuse_plan::{DType, Operator, Product, Setting, Size, StageId, Upscale, View};
use proc_macro2::TokenStream;
use quote::quote;
use syn::Result;

use super::backward::{Backward, Own, label};

/// The lengths of one call. Each pair is down, then across.
struct Sweeps {
    images: Own,
    channels: Own,
    image: [Own; 2],
    output: [Own; 2],
    filter: [Own; 2],
    stride: [Own; 2],
    padding: [Own; 2],
    dilation: [Own; 2],
}

impl Sweeps {
    /// Binds `__y` and `__x` to the pixel under `tap` of the `output`, and `__is_inside`.
    fn pixel(&self, [row, column]: [TokenStream; 2], tap: &TokenStream) -> TokenStream {
        let Self {
            image: [height, width],
            filter: [_, across],
            stride: [s0, s1],
            padding: [p0, p1],
            dilation: [d0, d1],
            ..
        } = self;
        quote! {
            let __y = #row * #s0 + #tap / #across * #d0 - #p0;
            let __x = #column * #s1 + #tap % #across * #d1 - #p1;
            let __is_inside = (0..#height).contains(&__y) && (0..#width).contains(&__x);
        }
    }

    /// The sum of `term` over the outputs `__row`, `__column` whose tap `__i`, `__j` lies on pixel `y`, `x`.
    fn gathered(&self, [y, x]: [Own; 2], term: TokenStream) -> TokenStream {
        let Self {
            output: [rows, columns],
            filter: [down, across],
            stride: [s0, s1],
            padding: [p0, p1],
            dilation: [d0, d1],
            ..
        } = self;
        quote!({
            let mut __sum = 0.0f32;
            for __i in 0..#down {
                let __down = #y + #p0 - __i * #d0;
                let __row = __down / #s0;
                if __down >= 0 && __row * #s0 == __down && __row < #rows {
                    for __j in 0..#across {
                        let __across = #x + #p1 - __j * #d1;
                        let __column = __across / #s1;
                        if __across >= 0 && __column * #s1 == __across && __column < #columns {
                            __sum += #term;
                        }
                    }
                }
            }
            __sum
        })
    }
}

impl Backward<'_> {
    pub fn through_images(&mut self, id: StageId, product: Product, total: Own) -> Result<()> {
        let sweeps = self.sweeps(id, product)?;
        let total = match product.upscale {
            Some(upscale) => self.of_sums(id, (product, upscale), &sweeps, total)?,
            None => total,
        };
        let total = if product.operator == Operator::Conv {
            self.factor(total, product.input)?
        } else {
            total
        };
        if self.is_active(product.input) {
            let whole = self.of_images(product, &sweeps, total)?;
            let whole = self.view(whole, View::Like(self.own(product.input).0))?;
            self.add_whole(product.input, whole);
        }
        if let Some(weight) = product.weight.filter(|&it| self.is_active(it)) {
            let whole = self.of_filters(product, &sweeps, total, &label(self.graph, weight))?;
            let whole = self.view(whole, View::Like(self.own(weight).0))?;
            self.add_whole(weight, whole);
        }
        Ok(())
    }

    fn sweeps(&mut self, id: StageId, product: Product) -> Result<Sweeps> {
        let (input, result) =
            (self.own(product.input).0, self.own(self.graph.stages[id].results[0]).0);
        let plane = |value| [-3, -2].map(|axis| Size::Axis(value, axis));
        let [size, stride, padding, dilation] = product.settings.map(|pair| {
            pair.map(|setting| match setting {
                Setting::Fixed(number) => Size::Fixed(number as usize),
                Setting::Input(value) => Size::Number(self.own(value).0),
            })
        });
        let filter = product.weight.map_or(size, |weight| plane(self.own(weight).0));
        let mut output = plane(result);
        if let Some(Upscale { factors, crops }) = product.upscale {
            for (axis, length) in (1..).zip(&mut output) {
                let dropped = Size::Fixed(crops[axis].iter().sum::<u32>() as usize);
                let whole = Size::Arithmetic('+', vec![length.clone(), dropped]);
                *length = Size::Arithmetic('/', vec![whole, Size::Fixed(factors[axis] as usize)]);
            }
        }
        let mut pair = |[down, across]: [Size; 2]| {
            Ok::<_, syn::Error>([self.length(down)?, self.length(across)?])
        };
        let [images, channels] = pair([Size::Before(input, -3), Size::Axis(input, -1)])?;
        Ok(Sweeps {
            images,
            channels,
            image: pair(plane(input))?,
            output: pair(output)?,
            filter: pair(filter)?,
            stride: pair(stride)?,
            padding: pair(padding)?,
            dilation: pair(dilation)?,
        })
    }

    /// The gradient of an upscaled convolution's sums. Those that are cropped have none.
    fn of_sums(
        &mut self,
        id: StageId,
        (product, upscale): (Product, Upscale),
        &Sweeps { images, output: [rows, columns], .. }: &Sweeps,
        total: Own,
    ) -> Result<Own> {
        let value = self.graph.stages[id].results[0];
        let [input, result] = [product.input, value].map(|it| self.own(it).0);
        let depth = |of| if upscale.has_depth() { Size::Axis(of, -4) } else { Size::Fixed(1) };
        let (planes, depth) = (self.length(depth(input))?, self.length(depth(result))?);
        let [height, width, channels] = [-3, -2, -1].map(|it| self.length(Size::Axis(result, it)));
        let (height, width, channels) = (height?, width?, channels?);
        let filters = self.length(Size::Axis(self.own(product.weight.unwrap_or(value)).0, 0))?;
        let [n, y, x, filter] = self.derived(
            ["n", "y", "x", "filter"],
            quote!(op::indices([#images, #rows, #columns, #filters])),
        )?;
        let ([deep, down, across], [front, top, left]) =
            (upscale.factors.map(i64::from), upscale.crops.map(|it| i64::from(it[0])));
        let total = self.view(total, View::Same)?.table();
        let code = quote!({
            let __phase = #filter / #channels;
            let __z = #n % #planes * #deep + __phase / (#down * #across) - #front;
            let __y = #y * #down + __phase / #across % #down - #top;
            let __x = #x * #across + __phase % #across - #left;
            if (0..#depth).contains(&__z) && (0..#height).contains(&__y) && (0..#width).contains(&__x) {
                #total[(#n / #planes * #depth + __z, __y, __x, #filter % #channels)]
            } else {
                0.0
            }
        });
        self.stage(&format!("{}.sums", label(self.graph, value)), code, None)
    }

    fn of_images(&mut self, product: Product, sweeps: &Sweeps, total: Own) -> Result<Own> {
        let Sweeps { images, channels, image: [height, width], filter: [down, across], .. } =
            *sweeps;
        let (name, total_table) =
            (label(self.graph, product.input), self.view(total, View::Same)?.table());
        let [n, y, x, c] = self.derived(
            ["n", "y", "x", "c"],
            quote!(op::indices([#images, #height, #width, #channels])),
        )?;
        let (given, tap) =
            (quote!(#total_table[(#n, __row, __column, #c)]), quote!((__i * #across + __j)));
        let term = match (product.operator, product.weight.map(|it| self.own(it))) {
            (Operator::Conv, Some(weight)) => {
                let filters = self.view(weight, View::Reshape(Some([1, 3]), vec![None]))?;
                let taps =
                    self.multiply(&format!("{name}.taps"), total, filters, Some(DType::F32))?;
                let taps = self.view(taps, View::Same)?.table();
                quote!(#taps[(#n, __row, __column, #tap * #channels + #c)])
            }
            (_, Some(weight)) => {
                let weight = self.view(weight, View::Same)?.table();
                quote!(#given * #weight[(#tap, #c)])
            }
            (Operator::MaxPool, _) => {
                let winners = self.winners(product, sweeps, &format!("{name}.winner"))?.table();
                quote!(if i64::from(#winners[(#n, __row, __column, #c)]) == #tap { #given } else { 0.0 })
            }
            (Operator::MeanPool, _) => quote!(#given / (#down * #across) as f32),
            _ => {
                return self.stage(
                    &name,
                    quote!(#total_table[(#n, #c)] / (#height * #width) as f32),
                    None,
                );
            }
        };
        self.stage(&name, sweeps.gathered([y, x], term), None)
    }

    /// The tap that each output of a max pooling took. As in PyTorch, it is the first largest or the last NaN.
    fn winners(&mut self, product: Product, sweeps: &Sweeps, name: &str) -> Result<Own> {
        let Sweeps { images, channels, output: [rows, columns], filter: [down, across], .. } =
            *sweeps;
        let input = self.view(self.own(product.input), View::Same)?.table();
        let [n, y, x, c] = self.derived(
            ["n", "y", "x", "c"],
            quote!(op::indices([#images, #rows, #columns, #channels])),
        )?;
        let pixel = sweeps.pixel([quote!(#y), quote!(#x)], &quote!(__tap));
        let code = quote!({
            let (mut __winner, mut __top) = (-1i32, 0.0f32);
            for __tap in 0..#down * #across {
                #pixel
                if __is_inside {
                    let __seen = #input[(#n, __y, __x, #c)];
                    if __winner < 0 || __seen > __top || __seen.is_nan() {
                        (__winner, __top) = (__tap as i32, __seen);
                    }
                }
            }
            __winner
        });
        let winners = self.stage(name, code, Some(DType::I32))?;
        self.view(winners, View::Same)
    }

    /// It goes by way of what each tap of each output saw (im2col).
    fn of_filters(
        &mut self,
        product: Product,
        sweeps: &Sweeps,
        total: Own,
        name: &str,
    ) -> Result<Own> {
        let Sweeps { images, channels, output: [rows, columns], filter: [down, across], .. } =
            *sweeps;
        let input = self.view(self.own(product.input), View::Same)?.table();
        let shape = quote!(op::indices([#images * #rows * #columns, #down * #across, #channels]));
        let [output, tap, c] = self.derived(["output", "tap", "c"], shape)?;
        let pixel = sweeps
            .pixel([quote!(#output / #columns % #rows), quote!(#output % #columns)], &quote!(#tap));
        let seen = quote!(({ #pixel if __is_inside { #input[(#output / (#rows * #columns), __y, __x, #c)] } else { 0.0 } }));
        if product.operator == Operator::Depthwise {
            let total = self.view(total, View::Same)?.table();
            return self.stage(name, quote!(op::sum(#seen * #total[(#output, #c)], 0)), None);
        }
        let patches = self.stage(&format!("{name}.patches"), seen, None)?;
        let (patches, total) =
            (self.view(patches, View::Reshape(Some([1, 2]), vec![None]))?, self.as_matrix(total)?);
        let total = self.transposed(total)?;
        self.multiply(name, total, patches, None)
    }
}
