//! One pipeline as a Python object. `glue/native.py` declares it for the type checker.

use kfuse_plan::{DType, Extent, Passing, Storage, Value};
use kfuse_runtime::{
    Device, Error, ErrorKind, Lender, Lent, LentArray, Pipeline, Ptx, Request, Shape,
};
use pyo3::{
    exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError},
    prelude::*,
    types::PyTuple,
};

use crate::dlpack::{self, TYPES};

#[pyclass(frozen)]
pub(crate) struct Native {
    pipeline: &'static Pipeline,
    ptx: Ptx,
}

fn raised(error: Error) -> PyErr {
    match error.kind() {
        ErrorKind::Input => PyValueError::new_err(error.to_string()),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

fn type_name(dtype: DType) -> &'static str {
    TYPES.iter().find(|it| it.0 == dtype).map_or(dtype.name(), |it| it.2)
}

impl Native {
    pub fn new(pipeline: &'static Pipeline, ptx: Ptx) -> Self {
        Self { pipeline, ptx }
    }

    fn inputs(&self) -> impl Iterator<Item = (&'static Value, Passing)> {
        self.pipeline.program().graph.inputs()
    }

    fn takes_list(&self, input: usize) -> bool {
        let graph = &self.pipeline.program().graph;
        graph.takes_lists && graph.values[input].extent == Extent::Full
    }

    /// The array in a capsule, which must be where the call is.
    fn array(
        &self,
        input: &Value,
        capsule: &Bound<'_, PyAny>,
        gpu: Option<usize>,
    ) -> PyResult<LentArray> {
        let refusal = |what: String| PyValueError::new_err(self.about(&input.name, &what));
        let (array, own) = dlpack::read(capsule).map_err(refusal)?;
        if own != gpu {
            let [own, gpu] =
                [own, gpu].map(|it| it.map_or("the CPU".into(), |it| format!("GPU {it}")));
            return Err(refusal(format!("is on {own}, and the call is on {gpu}: move it there")));
        }
        Ok(array)
    }

    fn output_type(&self, output: usize, dtype: DType) -> &'static str {
        let graph = &self.pipeline.program().graph;
        if graph.values[graph.outputs[output].value].is_bool { "bool" } else { type_name(dtype) }
    }

    fn about(&self, operand: &str, what: &str) -> String {
        format!("`{}`: `{operand}` {what}", self.pipeline.name())
    }

    fn number(&self, input: &Value, given: &Bound<'_, PyAny>) -> PyResult<(DType, u64)> {
        let Storage::Fixed(dtype) = input.storage else { unreachable!("a number names its type") };
        let bits = match input.is_bool {
            true => given.extract::<bool>().ok().map(u64::from),
            false if dtype.is_float() => {
                given.extract().ok().and_then(|it| Lent::float_bits(dtype, it))
            }
            false => given.extract().ok().and_then(|it| Lent::integer_bits(dtype, it)),
        };
        let wanted =
            if input.is_bool { "a bool".into() } else { format!("a number that fits {dtype}") };
        let refusal = || {
            PyTypeError::new_err(
                self.about(&input.name, &format!("must be {wanted}, and is {given:?}")),
            )
        };
        Ok((dtype, bits.ok_or_else(refusal)?))
    }

    fn request(&self, dtype: impl Fn(usize) -> DType) -> PyResult<Request> {
        Request::for_types(self.pipeline, dtype)
            .map_err(|why| PyTypeError::new_err(why.to_string()))
    }

    /// The array that `allocate` makes, which its capsule keeps alive, and where that lies.
    fn allocated<'py>(
        allocate: &Bound<'py, PyAny>,
        (dtype, name, shape): (DType, &str, &[usize]),
        gpu: Option<usize>,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>, LentArray)> {
        let (array, capsule): (Bound<PyAny>, Bound<PyAny>) =
            allocate.call1((PyTuple::new(allocate.py(), shape)?, name))?.extract()?;
        match dlpack::read(&capsule) {
            Ok((lent, own)) if (lent.dtype, &*lent.shape, own) == (dtype, shape, gpu) => {
                Ok((array, capsule, lent))
            }
            _ => Err(PyTypeError::new_err(format!(
                "the framework cannot make an array of {dtype} beside the operands"
            ))),
        }
    }
}

#[pymethods]
impl Native {
    #[getter]
    fn name(&self) -> &str {
        self.pipeline.name()
    }

    #[getter]
    fn summary(&self) -> &str {
        self.pipeline.definition().summary
    }

    #[getter]
    fn parameters(&self) -> Vec<(&str, &str, String)> {
        let described = self.inputs().map(|(input, passing)| {
            let fixed = if let Storage::Fixed(dtype) = input.storage { Some(dtype) } else { None };
            let kind = match passing {
                Passing::Read => "array",
                Passing::InPlace => "written",
                Passing::ByValue if input.is_bool => "bool",
                Passing::ByValue if fixed.is_some_and(DType::is_float) => "float",
                Passing::ByValue => "int",
            };
            let element = fixed.map_or(String::new(), |it| format!(" of {}", type_name(it)));
            (&*input.name, kind, format!("{}{element}", input.extent.name()))
        });
        described.collect()
    }

    #[getter]
    fn results(&self) -> Vec<&str> {
        self.pipeline.program().graph.outputs.iter().map(|output| &*output.name).collect()
    }

    #[getter]
    fn lists(&self) -> Vec<usize> {
        (0..self.inputs().count()).filter(|&id| self.takes_list(id)).collect()
    }

    #[getter]
    fn gradient(&self) -> Option<(&str, Vec<usize>)> {
        self.pipeline.gradient().map(|it| (it.name(), it.differentiated()))
    }

    #[getter]
    fn keeping(&self) -> Option<&str> {
        self.pipeline.keeping().map(Pipeline::name)
    }

    #[getter]
    fn kept(&self) -> usize {
        self.pipeline.definition().kept
    }

    fn outputs(&self, operands: Vec<Bound<'_, PyAny>>) -> PyResult<Vec<(Vec<usize>, &str)>> {
        let (mut types, mut inputs) = (Vec::new(), Vec::new());
        for ((input, passing), given) in self.inputs().zip(&operands) {
            let (dtype, lengths, bits) = if passing == Passing::ByValue {
                self.number(input, given).map(|(dtype, bits)| (dtype, Vec::new(), bits))?
            } else {
                let (lengths, name): (Vec<usize>, String) = given.extract()?;
                let refusal = || {
                    PyTypeError::new_err(
                        self.about(&input.name, "has an element type that kfuse lacks"),
                    )
                };
                (TYPES.iter().find(|it| it.2 == name).ok_or_else(refusal)?.0, lengths, 0)
            };
            types.push(dtype);
            inputs.push((Shape::new(&lengths).map_err(raised)?, bits));
        }
        let outputs = self.request(|id| types[id])?.outputs(&inputs).map_err(raised)?;
        let outputs = outputs.into_iter().enumerate();
        Ok(outputs
            .map(|(at, (dtype, shape))| (shape.to_vec(), self.output_type(at, dtype)))
            .collect())
    }

    #[staticmethod]
    fn check_indices() -> PyResult<()> {
        Device::check_frameworks_indices().map_err(raised)
    }

    fn run<'py>(
        &self,
        operands: Vec<Bound<'py, PyAny>>,
        allocate: &Bound<'py, PyAny>,
        gpu: Option<usize>,
        stream: Option<usize>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let mut lent = Vec::with_capacity(8);
        for ((input, passing), given) in self.inputs().zip(&operands) {
            lent.push(match given.cast::<PyTuple>() {
                _ if passing == Passing::ByValue => {
                    self.number(input, given).map(|(dtype, bits)| Lent::Number(dtype, bits))?
                }
                Ok(members) if members.is_empty() => {
                    return Err(PyValueError::new_err(self.about(&input.name, "is an empty list")));
                }
                Ok(members) => Lent::List(
                    members
                        .iter()
                        .map(|it| self.array(input, &it, gpu))
                        .collect::<PyResult<_>>()?,
                ),
                Err(_) => Lent::Array(self.array(input, given, gpu)?),
            });
        }
        let request = self.request(|id| lent[id].dtype())?;
        request.check_types(&lent).map_err(|why| PyTypeError::new_err(why.to_string()))?;
        let inputs: Vec<_> = lent.iter().map(Lent::outline).collect();
        let (mut results, mut capsules) = (Vec::new(), Vec::new());
        for (at, (dtype, shape)) in
            request.outputs(&inputs).map_err(raised)?.into_iter().enumerate()
        {
            let (array, capsule, output) =
                Self::allocated(allocate, (dtype, self.output_type(at, dtype), &shape), gpu)?;
            results.push(array);
            capsules.push(capsule);
            lent.push(Lent::Array(output));
        }
        let device = Device::beside_framework(self.ptx, gpu).map_err(raised)?;
        let Some(stream) = stream else {
            // SAFETY: the capsules keep every array alive, on this device, until the wait in the call has ended.
            let outcome =
                allocate.py().detach(|| unsafe { request.run_lent(&device, &lent, None) });
            return outcome.map(|()| results).map_err(raised);
        };
        let mut failure = None;
        let mut scratch =
            |bytes: usize| match Self::allocated(allocate, (DType::U8, "uint8", &[bytes]), gpu) {
                Ok((_, capsule, scratch)) => {
                    capsules.push(capsule);
                    Ok(scratch.address)
                }
                Err(cause) => {
                    failure = Some(cause);
                    Err(Error::new(ErrorKind::OutOfMemory, "the framework gave no scratch"))
                }
            };
        let lender = Lender { stream: stream as *mut _, allocate: &mut scratch };
        // SAFETY: the glue gives the framework's present stream on this GPU. The framework orders its own
        // work, and the reuse of memory that it frees, with that stream.
        let outcome = unsafe { request.run_lent(&device, &lent, Some(lender)) };
        outcome.map(|()| results).map_err(|error| failure.unwrap_or_else(|| raised(error)))
    }
}
