//! Has the driver compile each entry on first use.

use std::{
    collections::HashMap,
    ffi::{CStr, CString, c_void},
    ptr::null_mut,
};

use cust::sys::{self, CUfunction_attribute::*, CUjit_option::*};
use rustc_hash::FxHashMap;

use super::status::driver;
use kfuse_runtime::{Code, Error, Origin, Ptx, Resources, Result, error, gpu::Launch};

type Loaded = (sys::CUfunction, Resources);

pub(super) struct Kernels {
    ptx: Ptx,
    pub target: u32,
    shared_limit: usize,
    /// Each entry's module; unpacked when the first is needed.
    sources: Option<HashMap<String, String>>,
    /// By the address of the code, and the cap on its registers.
    functions: FxHashMap<(usize, Option<u32>), Loaded>,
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

    /// The kernel of `launch`. The caller has entered the context.
    #[inline]
    pub fn function(&mut self, launch: &Launch) -> Result<sys::CUfunction> {
        self.settled(launch).map(|(function, _)| function)
    }

    #[inline]
    fn settled(&mut self, launch: &Launch) -> Result<Loaded> {
        let needs = (launch.geometry.threads, launch.is_streaming);
        Resources::settle(needs, launch.register_cap, |cap| {
            let key = (std::ptr::from_ref(launch.code) as usize, cap);
            if let Some(&loaded) = self.functions.get(&key) {
                return Ok(loaded);
            }
            let loaded = self.compile(launch.code, cap)?;
            Ok(*self.functions.entry(key).or_insert(loaded))
        })
    }

    pub fn resources(&mut self, launch: &Launch) -> Result<Resources> {
        let ((function, resources), geometry, mut blocks) =
            (self.settled(launch)?, launch.geometry, 0);
        // SAFETY: the function is loaded, and the pointer is to a local.
        unsafe {
            driver!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                function,
                geometry.threads as i32,
                geometry.shared_bytes as usize
            ))?;
        }
        Ok(Resources { resident_blocks: Some(blocks as usize), ..resources })
    }

    #[cold]
    fn compile(&mut self, code: &Code, register_cap: Option<u32>) -> Result<Loaded> {
        let entry = code.entry;
        let source = match (code.origin, &mut self.sources) {
            (Origin::Foreign(module), _) => Some(module),
            (_, Some(sources)) => sources.get(entry).map(String::as_str),
            (_, none) => none
                .insert(self.ptx.modules(self.target)?.into_iter().collect())
                .get(entry)
                .map(String::as_str),
        };
        let source = source.and_then(|source| CString::new(source).ok());
        let (Some(source), Ok(name)) = (source, CString::new(entry)) else {
            return Err(error!(
                Fault,
                "the kernel `{entry}` is not in this device's PTX: define it in the crate that build.rs gives to kfuse_builder::build, turn that crate's features on in the [dependencies] of the package that has the build.rs, and name it in any KFUSE_OPS or `bundle --op`"
            ));
        };
        let mut log = [0u8; 4096];
        let mut options =
            [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_MAX_REGISTERS];
        let mut values = [
            log.as_mut_ptr().cast(),
            (log.len() - 1) as *mut c_void,
            register_cap.unwrap_or(0) as usize as _,
        ];
        let (option_count, mut registers, mut local_bytes) =
            (2 + u32::from(register_cap.is_some()), 0, 0);
        let (mut module, mut function, mut static_bytes) = (null_mut(), null_mut(), 0);
        // SAFETY: the strings end in NUL, there is a value for each option, and the rest are locals.
        unsafe {
            driver!(cuModuleLoadDataEx(
                &mut module,
                source.as_ptr().cast(),
                option_count,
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
            driver!(cuFuncGetAttribute(&mut registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function))?;
            driver!(cuFuncGetAttribute(
                &mut local_bytes,
                CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
                function
            ))?;
            let dynamic_bytes = self.shared_limit as i32 - static_bytes;
            driver!(cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                dynamic_bytes
            ))?;
        }
        let (registers, local_bytes) = (registers as usize, local_bytes as usize);
        Ok((function, Resources { registers, local_bytes, resident_blocks: None }))
    }

    /// # Safety
    /// The context is entered, and none of the kernels is queued or will be.
    pub unsafe fn unload(&mut self) {
        for module in self.modules.drain(..) {
            // SAFETY: the context is entered, no kernel is queued, and each module comes once.
            let _ = unsafe { driver!(cuModuleUnload(module)) };
        }
    }
}
