//! What `#[checked]` says of a hand-written kernel: how to launch it, and what it should compute.

mod operand;
mod trial;

use std::panic::catch_unwind;

pub use operand::{Array, Contents, Domain, Operand, Start, mix};
pub use trial::Trial;

use crate::{Code, Described, Grid, Result, Shape, error, require};

/// Computes the results in place, from the sizes and each array's first contents.
type Reference = fn(&[usize], &mut [Contents]);

/// The attribute's options.
#[derive(Debug)]
pub struct Description {
    /// The function's name.
    pub name: &'static str,
    /// The types of a generic kernel's instance; otherwise empty.
    pub instance: &'static str,
    /// The free lengths, on which all else depends.
    pub sizes: &'static [Size],
    /// The kernel.
    pub code: fn() -> Option<&'static Code>,
    /// The grid and the operands for some sizes.
    pub setup: fn(&[usize]) -> (Grid, Vec<Operand>),
    /// What it should compute.
    pub reference: Option<Reference>,
    /// The name of a kernel that it should agree with.
    pub against: Option<&'static str>,
    /// The error that a float may have, as a share of its array's largest value.
    pub tolerance: f64,
}

/// A free length.
#[derive(Debug)]
pub struct Size {
    /// Its name.
    pub name: &'static str,
    /// Its value in a benchmark.
    pub usual: usize,
    /// It is a positive multiple of this.
    pub step: usize,
}

/// A kernel that may be launched on generated operands.
#[derive(Debug)]
pub struct Harness(Description);

inventory::collect!(Harness);

impl Harness {
    /// # Safety
    /// For all positive multiples of the steps, the kernel's conditions hold on what `setup`
    /// describes, and still hold when it is launched again on what it has left there.
    pub const unsafe fn new(description: Description) -> Self {
        Self(description)
    }

    /// Every one in the program, by name.
    pub fn all() -> Vec<&'static Self> {
        let mut all: Vec<_> = inventory::iter::<Self>().collect();
        all.sort_by_key(|it| (it.0.name, it.0.instance));
        all
    }

    /// What its author said.
    pub fn description(&self) -> &Description {
        &self.0
    }

    /// The grid and the operands at `sizes`.
    pub fn setup(&self, sizes: &[usize]) -> Result<(Grid, Vec<Operand>)> {
        let Description { name, sizes: declared, setup, .. } = self.0;
        let names: Vec<&str> = declared.iter().map(|size| size.name).collect();
        require!(
            sizes.len() == declared.len(),
            "`{name}` takes a shape with a length for each of {names:?}, not {sizes:?}"
        );
        for (&Size { name: size, step, .. }, &given) in declared.iter().zip(sizes) {
            require!(
                given > 0 && given.is_multiple_of(step),
                "`{name}`: `{size}` must be a positive multiple of {step}, not {given}"
            );
        }
        Shape::new(sizes)?;
        let (grid, operands) = catch_unwind(|| setup(sizes))
            .map_err(|_| error!(Input, "the `#[checked]` of `{name}` panicked at {sizes:?}"))?;
        operands.iter().filter_map(Operand::array).try_for_each(|array| array.validate(name))?;
        Ok((grid, operands))
    }

    /// The launch at `sizes`, worked out with no tensors.
    pub fn describe(&self, sizes: &[usize]) -> Result<Described> {
        let (grid, operands) = self.setup(sizes)?;
        let arrays = operands.iter().filter_map(Operand::array);
        Ok(Described {
            code: self.code()?,
            geometry: grid.geometry(self.0.name)?,
            bytes: arrays.map(Array::traffic).sum(),
            is_streaming: false,
            steps: (0, 1),
            join: None,
        })
    }

    fn code(&self) -> Result<&'static Code> {
        (self.0.code)().ok_or_else(|| {
            error!(Input, "`{}` has no code: give each kernel a name of its own", self.0.name)
        })
    }
}
