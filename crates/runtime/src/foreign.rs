//! Kernels in PTX from another compiler.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex, PoisonError},
};

use kfuse_device::Element;

use crate::{
    Argument, Code, Device, Grid, Result, View, ViewMut, command::Origin, error, kernel, require,
};

/// The largest module that is taken.
const MAX_BYTES: usize = 256 << 20;

/// One entry of a PTX module from nvcc, rust-cuda or any other compiler. It runs on `cuda` alone.
///
/// The text is kept until the program ends, once for each entry.
#[derive(Clone, Debug)]
pub struct ForeignKernel {
    code: &'static Code,
    /// The size of each parameter.
    sizes: Vec<usize>,
}

/// One parameter of a [`ForeignKernel`]. A rust-cuda slice is two: its pointer, then its length.
#[derive(Debug)]
pub struct Parameter<'a>(Argument<'a>);

impl<'a> Parameter<'a> {
    /// The address of a contiguous view that the kernel reads.
    pub fn input<T: Element>(view: impl Into<View<'a, T>>) -> Self {
        Self(view.into().into())
    }

    /// The address of one that it writes.
    pub fn output<T: Element>(view: impl Into<ViewMut<'a, T>>) -> Self {
        Self(view.into().into())
    }

    /// A number: `i32` for C's `int`, and `i64` for a `size_t` or a `usize`.
    pub fn number<T: Element>(value: T) -> Self {
        Self(Argument::number(value))
    }

    fn size(&self) -> usize {
        if let Argument::Number(dtype, _) = self.0 { dtype.size() } else { 8 }
    }
}

impl ForeignKernel {
    /// The kernel called `entry` in `ptx`. The driver compiles it when it is first launched.
    pub fn new(ptx: &str, entry: &str) -> Result<Self> {
        static KNOWN: LazyLock<Mutex<HashMap<(&str, &str), &Code>>> = LazyLock::new(Mutex::default);
        let ptx = ptx.trim_start_matches('\u{feff}').trim_end_matches('\0');
        require!(
            ptx.len() <= MAX_BYTES && !ptx.contains('\0'),
            "the module for `{entry}` is not text of at most 256 MiB: compile it with `nvcc --ptx`"
        );
        let sizes = parameter_sizes(ptx, entry)?;
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let found = known.iter().find(|(key, _)| **key == (ptx, entry)).map(|(_, code)| *code);
        let code = found.unwrap_or_else(|| {
            let (ptx, entry): (&str, &str) = (ptx.to_owned().leak(), entry.to_owned().leak());
            let code = Code { entry, origin: Origin::Foreign(ptx), emulated: None, cpu: None };
            *known.entry((ptx, entry)).or_insert(Box::leak(Box::new(code)))
        });
        Ok(Self { code, sizes })
    }

    /// Queues the kernel on `device`. The number and the sizes of the parameters are checked.
    ///
    /// # Safety
    /// For this grid and these parameters the kernel stays within each view, writes only to those
    /// passed as outputs, and has no race.
    pub unsafe fn launch(
        &self,
        device: &Device,
        grid: Grid,
        parameters: &[Parameter],
    ) -> Result<()> {
        let (name, given) = (self.code.entry, parameters.iter().map(Parameter::size));
        require!(
            given.clone().eq(self.sizes.iter().copied()),
            "`{name}` takes parameters of {:?} bytes, and was given {:?}",
            self.sizes,
            given.collect::<Vec<_>>()
        );
        let arguments: Vec<Argument> = parameters.iter().map(|parameter| parameter.0).collect();
        // SAFETY: the caller's.
        unsafe { kernel::launch(device, name, Some(self.code), grid, &arguments) }
    }
}

fn parameter_sizes(ptx: &str, wanted: &str) -> Result<Vec<usize>> {
    let code = ptx.lines().map(|line| line.split("//").next().unwrap_or_default());
    let code = code.collect::<Vec<_>>().join("\n");
    let entries = code.split(".entry").skip(1).map(|text| {
        let head = text.split([')', '{']).next().unwrap_or_default();
        head.split_once('(').map_or((head.trim(), ""), |(name, list)| (name.trim(), list))
    });
    let (_, list) = entries.clone().find(|&(name, _)| name == wanted).ok_or_else(|| {
        let names: Vec<&str> = entries.map(|(name, _)| name).take(20).collect();
        error!(
            Input,
            "the PTX has no entry `{wanted}`, only {names:?}: in C++, declare it `extern \"C\"`"
        )
    })?;
    let size = |parameter: &str| {
        let bits = parameter.split_whitespace().find_map(|word| {
            word.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?.parse::<usize>().ok()
        });
        let count =
            parameter.split(['[', ']']).nth(1).map_or(Some(1), |count| count.trim().parse().ok());
        let size = bits.zip(count).map(|(bits, count)| (bits / 8).saturating_mul(count));
        size.filter(|size| (1..=8).contains(size)).ok_or_else(|| {
            error!(Input, "`{wanted}` takes `{}`: pass only pointers and numbers", parameter.trim())
        })
    };
    list.split(',').filter(|parameter| !parameter.trim().is_empty()).map(size).collect()
}

#[cfg(test)]
mod tests {
    use super::parameter_sizes;

    #[test]
    fn parameters_are_read_and_a_wrong_name_lists_the_right_ones() {
        let ptx = "// .entry not_this(\r\n.visible .entry scale(\r\n .param .u64 .ptr .align 1 a,\r\n .param .f32 b, .param .align 2 .b8 c[2])\r\n{ ret; }\n.entry bare { ret; } .entry big(.param .b8 s[24]) {}";
        assert_eq!(parameter_sizes(ptx, "scale"), Ok(vec![8, 4, 2]));
        assert_eq!(parameter_sizes(ptx, "bare"), Ok(vec![]));
        assert!(parameter_sizes(ptx, "big").unwrap_err().to_string().contains("s[24]"));
        let message = parameter_sizes(ptx, "not_this").unwrap_err().to_string();
        assert!(message.contains(r#"["scale", "bare", "big"]"#), "{message}");
    }
}
