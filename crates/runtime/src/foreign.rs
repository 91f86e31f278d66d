//! Kernels that are found by name: in PTX from another compiler, or in a crate for rust-cuda.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex, PoisonError},
};

use kfuse_device::Element;
use kfuse_plan::DType;

use crate::{
    Argument, Code, Device, Grid, Result, View, ViewMut,
    command::{Launch, Origin},
    error, kernel, require,
};

/// The largest module that is taken.
const MAX_BYTES: usize = 256 << 20;
/// The largest parameter.
const MAX_PARAMETER_BYTES: usize = 4096;

/// One entry of a PTX module from nvcc, rust-cuda or any other compiler, which runs on `cuda`
/// alone; or a [linked](Self::linked) kernel.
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
pub struct Parameter<'a>(Passed<'a>);

#[derive(Clone, Debug)]
enum Passed<'a> {
    Word(Argument<'a>),
    Bytes(Vec<u8>),
}

/// Makes a kernel that is written for rust-cuda known by its name.
#[doc(hidden)]
pub struct LinkedKernel {
    code: &'static Code,
    sizes: &'static [usize],
}

inventory::collect!(LinkedKernel);

impl LinkedKernel {
    /// # Safety
    /// `code` takes parameters of these `sizes`, each of which starts at a word.
    pub const unsafe fn new(code: &'static Code, sizes: &'static [usize]) -> Self {
        Self { code, sizes }
    }

    /// The code of the one kernel that is called `name`.
    pub fn code(name: &str) -> Option<&'static Code> {
        ForeignKernel::linked(name).ok().map(|kernel| kernel.code)
    }
}

impl<'a> Parameter<'a> {
    pub(crate) fn of(argument: Argument<'a>) -> Self {
        Self(Passed::Word(argument))
    }

    pub(crate) fn copied(&self) -> Self {
        Self(self.0.clone())
    }

    /// The address of a contiguous view that the kernel reads.
    pub fn input<T: Element>(view: impl Into<View<'a, T>>) -> Self {
        Self::of(view.into().into())
    }

    /// The address of one that it writes.
    pub fn output<T: Element>(view: impl Into<ViewMut<'a, T>>) -> Self {
        Self::of(view.into().into())
    }

    /// A number: `i32` for C's `int`, and `i64` for a `size_t` or a `usize`.
    pub fn number<T: Element>(value: T) -> Self {
        Self::of(Argument::number(value))
    }

    /// Any other value, such as a `usize`, an `f64` or a `#[repr(C)]` struct.
    pub fn value<T: Copy>(value: T) -> Self {
        let mut bytes = vec![0u8; size_of::<T>()];
        // SAFETY: the vector has room. The write leaves `T`'s padding undefined, and the empty
        // assembly, which for all the compiler knows stores to every byte, defines it again.
        unsafe {
            bytes.as_mut_ptr().cast::<T>().write_unaligned(value);
            std::arch::asm!("/* {} */", in(reg) bytes.as_mut_ptr(), options(nostack));
        }
        Self(Passed::Bytes(bytes))
    }

    fn size(&self) -> usize {
        match &self.0 {
            Passed::Word(Argument::Number(dtype, _)) => dtype.size(),
            Passed::Word(_) => 8,
            Passed::Bytes(bytes) => bytes.len(),
        }
    }
}

/// # Safety
/// As for [`ForeignKernel::launch`], and the parameters have the kernel's sizes.
pub(crate) unsafe fn launch(
    device: &Device,
    (code, name): (&'static Code, &'static str),
    grid: Grid,
    parameters: &[Parameter],
) -> Result<()> {
    let (mut launch, mut arguments) = (Launch::new(code, name), Vec::new());
    for parameter in parameters {
        let first = arguments.len();
        match &parameter.0 {
            Passed::Word(argument) => arguments.push(*argument),
            Passed::Bytes(bytes) => arguments.extend(bytes.chunks(8).map(|word| {
                let bits = word.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                Argument::Number(DType::I64, bits)
            })),
        }
        launch.continuations.extend(first + 1..arguments.len());
    }
    // SAFETY: the caller's: the parameters and the grid suit the kernel.
    unsafe { kernel::complete(device, launch, grid, &arguments) }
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

    /// The kernel called `name` in a crate of this program that uses `kfuse-cuda-std`.
    ///
    /// It runs on the emulator and the CPU, and on a GPU whose [`Ptx`](crate::Ptx) is that crate's.
    pub fn linked(name: &str) -> Result<Self> {
        let all = || inventory::iter::<LinkedKernel>();
        match all().filter(|it| it.code.entry == name).collect::<Vec<_>>()[..] {
            [only] => Ok(Self { code: only.code, sizes: only.sizes.to_vec() }),
            [] => Err(error!(
                Input,
                "no kernel `{name}` is linked, only {:?}: name its crate, as in `use kernels as _;`",
                all().map(|it| it.code.entry).take(20).collect::<Vec<_>>()
            )),
            _ => Err(error!(Input, "several kernels are called `{name}`: rename all but one")),
        }
    }

    /// Queues the kernel on `device`. The number and the sizes of the parameters are checked.
    ///
    /// # Safety
    /// For this grid and these parameters the kernel stays within each view, writes only to those
    /// passed as outputs, and has no race. If `device` [is capturing](Device::is_capturing), that
    /// holds at every replay, whatever the views then contain.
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
        // SAFETY: the sizes match the kernel's, and the caller vouches that it keeps to its views.
        unsafe { launch(device, (self.code, name), grid, parameters) }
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
        size.filter(|size| (1..=MAX_PARAMETER_BYTES).contains(size)).ok_or_else(|| {
            error!(
                Input,
                "`{wanted}` takes `{}`: pass pointers, numbers and structs of at most 4 KiB",
                parameter.trim()
            )
        })
    };
    list.split(',').filter(|parameter| !parameter.trim().is_empty()).map(size).collect()
}

#[cfg(test)]
mod tests {
    use super::parameter_sizes;

    #[test]
    fn parameters_are_read_and_a_wrong_name_lists_the_right_ones() {
        let ptx = "// .entry not_this(\r\n.visible .entry scale(\r\n .param .u64 .ptr .align 1 a,\r\n .param .f32 b, .param .align 2 .b8 c[2])\r\n{ ret; }\n.entry bare { ret; } .entry big(.param .b8 s[24]) {} .entry huge(.param .b8 s[5000]) {}";
        assert_eq!(parameter_sizes(ptx, "scale"), Ok(vec![8, 4, 2]));
        assert_eq!(parameter_sizes(ptx, "bare"), Ok(vec![]));
        assert_eq!(parameter_sizes(ptx, "big"), Ok(vec![24]));
        assert!(parameter_sizes(ptx, "huge").unwrap_err().to_string().contains("s[5000]"));
        let message = parameter_sizes(ptx, "not_this").unwrap_err().to_string();
        assert!(message.contains(r#"["scale", "bare", "big", "huge"]"#), "{message}");
    }
}
