//! Runs commands on the `cpu` and `emulator` back ends, at once.

use std::{fs, panic, slice, thread};

use kfuse_device::emulator;
use rayon::prelude::*;

use crate::{
    Backend, DeviceInfo, Result,
    command::{Command, Launch},
    error,
};

/// The bytes that one thread copies or fills at a time.
const PIECE: usize = 128 << 10;

pub(crate) fn describe(backend: Backend) -> DeviceInfo {
    let field = |path: &str, key: &str| {
        let text = fs::read_to_string(path).ok()?;
        Some(text.lines().find(|line| line.starts_with(key))?.split_once(':')?.1.trim().to_owned())
    };
    let kibibytes =
        |text: String| text.split([' ', 'K']).next()?.parse::<usize>().ok().map(|size| size << 10);
    // `/proc/cpuinfo` gives only the second level of some processors.
    let caches = fs::read_dir("/sys/devices/system/cpu/cpu0/cache").into_iter().flatten().flatten();
    let caches = caches.filter_map(|cache| fs::read_to_string(cache.path().join("size")).ok());
    let is_emulator = backend == Backend::Emulator;
    let processor = field("/proc/cpuinfo", "model name").unwrap_or_else(|| "CPU".into());
    DeviceInfo {
        name: if is_emulator { "emulator".into() } else { processor },
        // Few multiprocessors bring every regime within small tests. Shared memory is Hopper's.
        multiprocessors: if is_emulator { 2 } else { rayon::current_num_threads() },
        shared_bytes: if is_emulator { 227 << 10 } else { u32::MAX as usize },
        memory_bytes: field("/proc/meminfo", "MemTotal").and_then(kibibytes).unwrap_or(usize::MAX),
        cache_bytes: caches.filter_map(kibibytes).max().unwrap_or(32 << 20),
        target: is_emulator.then_some(90),
        ..DeviceInfo::default()
    }
}

/// # Safety
/// The command's addresses are valid, and nothing else uses that memory meanwhile.
pub(crate) unsafe fn run(backend: Backend, command: &Command) -> Result<()> {
    // SAFETY: the caller's.
    let work = || unsafe { run_here(backend, command) };
    // A rayon worker that waits takes other jobs, and one of those might want this device's lock.
    // So it waits as a plain thread, while a pool of its own does the work.
    if rayon::current_thread_index().is_none() || backend == Backend::Emulator {
        return work();
    }
    static POOL: std::sync::OnceLock<Option<rayon::ThreadPool>> = std::sync::OnceLock::new();
    let pool = POOL.get_or_init(|| rayon::ThreadPoolBuilder::new().build().ok()).as_ref();
    let outcome =
        pool.and_then(|pool| thread::scope(|scope| scope.spawn(|| pool.install(work)).join().ok()));
    outcome.unwrap_or_else(|| Err(error!(Fault, "cannot start threads for the cpu back end")))
}

unsafe fn run_here(backend: Backend, command: &Command) -> Result<()> {
    let pieces = |address: u64, bytes: usize| {
        // SAFETY: the caller's; a buffer's bytes are always initialised.
        unsafe { slice::from_raw_parts_mut(address as *mut u8, bytes) }.chunks_mut(PIECE)
    };
    match *command {
        // SAFETY: the caller's.
        Command::Launch(ref launch) => return unsafe { run_kernel(backend, launch) },
        Command::Fill { address, bytes, byte } => {
            pieces(address, bytes).for_each(|piece| piece.fill(byte))
        }
        Command::Copy { from, to, bytes } => {
            let pairs: Vec<_> = pieces(to, bytes).zip(pieces(from, bytes)).collect();
            if backend == Backend::Cpu {
                pairs.into_par_iter().for_each(|(to, from)| to.copy_from_slice(from));
            } else {
                pairs.into_iter().for_each(|(to, from)| to.copy_from_slice(from));
            }
        }
    }
    Ok(())
}

unsafe fn run_kernel(backend: Backend, launch: &Launch) -> Result<()> {
    let (label, parameters) = (launch.label, launch.parameters.as_ptr().cast::<u8>());
    let Some(emulated) = launch.code.emulated else {
        return Err(error!(
            Unavailable,
            "`{label}` is PTX from another compiler, which only a GPU can run: use cuda"
        ));
    };
    match (backend, launch.code.cpu) {
        // SAFETY: the caller's.
        (Backend::Cpu, Some(entry)) => panic::catch_unwind(|| unsafe { entry(parameters) })
            .map_err(|_| error!(Fault, "a stage of `{label}` panicked")),
        (Backend::Cpu, None) => Err(error!(
            Unavailable,
            "`{label}` is a hand-written kernel, which the cpu back end cannot run: use cuda or emulator"
        )),
        // SAFETY: the caller's.
        _ => unsafe { emulator::run(emulated, parameters, launch.geometry, &launch.allowances) }
            .map_err(|fault| error!(Fault, "in `{label}`, {fault}")),
    }
}
