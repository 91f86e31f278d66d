//! Makes a Python module of every pipeline in a `cdylib`:
//!
//! ```text
//! use kernels as _;
//!
//! kfuse_python::module!("my_kernels", kfuse::include_ptx!());
//! ```
//!
//! The Rust here reads arrays by DLPack and runs pipelines on them. The Python in `glue/` knows the frameworks.

mod dlpack;
mod native;

use std::ffi::CString;

use kfuse_runtime::{Pipeline, Ptx};
#[doc(hidden)]
pub use pyo3;
use pyo3::prelude::*;

use self::native::Native;

/// Each may import those before it.
const GLUE: [(&str, &str); 4] = [
    ("native", include_str!("../glue/native.py")),
    ("arrays", include_str!("../glue/arrays.py")),
    ("pytorch", include_str!("../glue/pytorch.py")),
    ("functions", include_str!("../glue/functions.py")),
];

/// Defines the Python module of this name, which launches the kernels in this `Ptx`.
#[macro_export]
macro_rules! module {
    ($name:tt, $ptx:expr) => {
        #[$crate::pyo3::pymodule(crate = "::kfuse_python::pyo3", name = $name)]
        fn __python(
            module: &$crate::pyo3::Bound<'_, $crate::pyo3::types::PyModule>,
        ) -> $crate::pyo3::PyResult<()> {
            $crate::fill(module, $name, $ptx)
        }
    };
}

#[doc(hidden)]
pub fn fill(module: &Bound<'_, PyModule>, name: &str, ptx: Ptx) -> PyResult<()> {
    let (py, package) = (module.py(), format!("_kfuse_glue_{name}"));
    let load = |name: &str, source: &str| {
        let [source, file, name] = [source, &format!("<{name}>"), name].map(CString::new);
        PyModule::from_code(py, &source?, &file?, &name?)
    };
    let glue = load(&package, "__path__ = []")?;
    for (part, source) in GLUE {
        // `torch.compile` reaches a function's module through its package.
        glue.setattr(part, load(&format!("{package}.{part}"), source)?)?;
    }
    let natives: Vec<Native> = Pipeline::all().into_iter().map(|it| Native::new(it, ptx)).collect();
    glue.getattr("functions")?.call_method1("fill", (module, name, natives)).map(drop)
}
