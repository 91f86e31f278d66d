//! Has the driver compile each entry on first use.

use std::{
    collections::HashMap,
    ffi::{CStr, CString, c_void},
    ptr::null_mut,
};

use cust::sys::{self, CUfunction_attribute::*, CUjit_option::*};
use rustc_hash::FxHashMap;

use super::status::driver;
use crate::{
    Error, Ptx, Result,
    command::{Code, Launch, Origin, Resources},
    error,
};

/// The registers that a block can have, on every card since Turing.
const REGISTERS: u32 = 65_536;

#[derive(Clone, Copy)]
struct Loaded {
    function: sys::CUfunction,
    most_threads: u32,
}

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
        let (key, threads) = (std::ptr::from_ref(launch.code) as usize, launch.geometry.threads);
        let mut register_cap = launch.register_cap;
        loop {
            let loaded = match self.functions.get(&(key, register_cap)) {
                Some(&loaded) => loaded,
                None => {
                    let loaded = self.compile(launch.code, register_cap)?;
                    *self.functions.entry((key, register_cap)).or_insert(loaded)
                }
            };
            // Left alone, the compiler picks registers well, but may pick too many for a large block.
            let fitting = Some((REGISTERS / threads.next_power_of_two()).min(255));
            if threads <= loaded.most_threads || register_cap == fitting {
                return Ok(loaded.function);
            }
            register_cap = fitting;
        }
    }

    pub fn resources(&mut self, launch: &Launch) -> Result<Resources> {
        let (function, geometry) = (self.function(launch)?, launch.geometry);
        let (mut registers, mut local_bytes, mut blocks) = (0, 0, 0);
        // SAFETY: the function is loaded, and the pointers are to locals.
        unsafe {
            driver!(cuFuncGetAttribute(&mut registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function))?;
            driver!(cuFuncGetAttribute(
                &mut local_bytes,
                CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
                function
            ))?;
            driver!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                function,
                geometry.threads as i32,
                geometry.shared_bytes as usize
            ))?;
        }
        Ok(Resources {
            registers: registers as usize,
            local_bytes: local_bytes as usize,
            resident_blocks: Some(blocks as usize),
        })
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
                "the kernel `{entry}` is not in this device's PTX: define it in the crate that build.rs gives to kfuse_builder::build"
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
        let (option_count, mut most_threads) = (2 + u32::from(register_cap.is_some()), 0);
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
            driver!(cuFuncGetAttribute(
                &mut most_threads,
                CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                function
            ))?;
            let dynamic_bytes = self.shared_limit as i32 - static_bytes;
            driver!(cuFuncSetAttribute(
                function,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                dynamic_bytes
            ))?;
        }
        Ok(Loaded { function, most_threads: most_threads as u32 })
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
