//! Has the driver compile each entry on first use.

use std::{
    collections::HashMap,
    ffi::{CStr, CString, c_void},
    ptr::null_mut,
};

use cust::sys::{self, CUfunction_attribute::*, CUjit_option::*};
use rustc_hash::FxHashMap;

use super::status::driver;
use crate::{Code, Error, Ptx, Result, error};

pub(super) struct Kernels {
    ptx: Ptx,
    pub target: u32,
    shared_limit: usize,
    /// Each entry's module; unpacked when the first is needed.
    sources: Option<HashMap<String, String>>,
    /// By the address of the code.
    functions: FxHashMap<usize, sys::CUfunction>,
    modules: Vec<sys::CUmodule>,
}

impl Kernels {
    pub fn new(ptx: Ptx, target: u32, shared_limit: usize) -> Self {
        Self {
            ptx,
            target,
            shared_limit,
            sources: None,
            functions: FxHashMap::default(),
            modules: Vec::new(),
        }
    }

    /// The caller has entered the context.
    #[inline]
    pub fn function(&mut self, code: &'static Code) -> Result<sys::CUfunction> {
        let key = std::ptr::from_ref(code) as usize;
        if let Some(&function) = self.functions.get(&key) {
            return Ok(function);
        }
        let function = self.compile(code.entry)?;
        self.functions.insert(key, function);
        Ok(function)
    }

    #[cold]
    fn compile(&mut self, entry: &str) -> Result<sys::CUfunction> {
        if self.sources.is_none() {
            self.sources = Some(self.ptx.modules(self.target)?.into_iter().collect());
        }
        let source =
            self.sources.as_ref().and_then(|sources| CString::new(&**sources.get(entry)?).ok());
        let (Some(source), Ok(name)) = (source, CString::new(entry)) else {
            return Err(error!(
                Fault,
                "the kernel `{entry}` is not in this device's PTX: define it in the crate that build.rs gives to kfuse_builder::build"
            ));
        };
        let mut log = [0u8; 4096];
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        let (mut module, mut function, mut static_bytes) = (null_mut(), null_mut(), 0);
        // SAFETY: the strings end in NUL, there is a value for each option, and the rest are locals.
        unsafe {
            driver!(cuModuleLoadDataEx(
                &mut module,
                source.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            ))
            .map_err(|cause| {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                Error::new(
                    cause.kind(),
                    format!("the kernel `{entry}` does not load: {cause}\n{log}"),
                )
            })?;
            self.modules.push(module);
            driver!(cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
            driver!(cuFuncGetAttribute(
                &mut static_bytes,
                CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                function
            ))?;
            let dynamic_bytes = self.shared_limit as i32 - static_bytes;
            driver!(cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                dynamic_bytes
            ))?;
        }
        Ok(function)
    }

    /// # Safety
    /// The context is entered, and none of the kernels is queued or will be.
    pub unsafe fn unload(&mut self) {
        for module in self.modules.drain(..) {
            // SAFETY: the caller's.
            let _ = unsafe { driver!(cuModuleUnload(module)) };
        }
    }
}
