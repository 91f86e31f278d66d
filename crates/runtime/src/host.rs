//! Runs commands on the `cpu` and `emulator` back ends, at once.

use std::{
    cell::Cell,
    fs, panic, process, slice,
    sync::{Mutex, PoisonError},
    thread,
};

use kfuse_device::{
    emulator::{self, Races},
    parallel,
};
use kfuse_plan::occupancy::Limits;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{
    Backend, DeviceInfo, Result,
    command::{Command, Launch, Origin},
    error,
};

/// The bytes that one thread copies or fills at a time.
const PIECE: usize = 128 << 10;

thread_local! {
    static WANTS_OWN_POOL: Cell<bool> = const { Cell::new(false) };
}

/// The emulator has the limits of a card of this `capability`.
pub(crate) fn describe(backend: Backend, capability: u32) -> DeviceInfo {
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
        // Few multiprocessors bring every regime within small tests.
        multiprocessors: if is_emulator { 2 } else { rayon::current_num_threads() },
        shared_bytes: if is_emulator {
            Limits::of(capability).shared_bytes
        } else {
            u32::MAX as usize
        },
        memory_bytes: field("/proc/meminfo", "MemTotal").and_then(kibibytes).unwrap_or(usize::MAX),
        cache_bytes: caches.filter_map(kibibytes).max().unwrap_or(32 << 20),
        target: is_emulator
            .then(|| [90, 80].into_iter().find(|&it| it <= capability).unwrap_or(75)),
        // `Device::emulator` was released with none, which stands for an H100.
        capability: (is_emulator && capability != 90).then_some(capability),
        ..DeviceInfo::default()
    }
}

/// # Safety
/// The command's addresses are valid. Nothing else writes that memory meanwhile, or reads what the
/// command writes. A copy's two sides do not overlap, and a launch's parameters suit its kernel.
pub(crate) unsafe fn run(backend: Backend, command: &Command) -> Result<()> {
    // SAFETY: the caller keeps the command's memory valid until this returns, which is after `work`
    // has ended, on whichever thread.
    let work = || unsafe { run_here(backend, command) };
    // A rayon worker that waits takes other jobs, and one of those might want this device's lock.
    // So it waits as a plain thread, while a pool of its own does the work.
    let is_worker = rayon::current_thread_index().is_some();
    if !is_worker && !WANTS_OWN_POOL.get() || backend == Backend::Emulator {
        return work();
    }
    let outcome = own_pool().and_then(|pool| match is_worker {
        true => thread::scope(|scope| scope.spawn(|| pool.install(work)).join().ok()),
        false => Some(pool.install(work)),
    });
    outcome.unwrap_or_else(|| Err(error!(Fault, "cannot start threads for the cpu back end")))
}

/// Keeps the kernels of `call` out of rayon's global pool, whose workers may all be waiting for the same device.
pub(crate) fn in_own_pool<T>(call: impl FnOnce() -> T) -> T {
    let (before, outcome) = (WANTS_OWN_POOL.replace(true), call());
    WANTS_OWN_POOL.set(before);
    outcome
}

/// A forked process has none of its parent's threads, and so makes a pool anew.
fn own_pool() -> Option<&'static ThreadPool> {
    static POOL: Mutex<Option<(u32, &ThreadPool)>> = Mutex::new(None);
    let (mut known, process) = (POOL.lock().unwrap_or_else(PoisonError::into_inner), process::id());
    if known.is_none_or(|(owner, _)| owner != process) {
        *known = Some((process, Box::leak(Box::new(ThreadPoolBuilder::new().build().ok()?))));
    }
    known.map(|(_, pool)| pool)
}

/// # Safety
/// As for [`run`].
unsafe fn run_here(backend: Backend, command: &Command) -> Result<()> {
    let target = |address: u64, bytes: usize| {
        #[cfg(test)]
        tests::EXCLUSIVE.with_borrow_mut(|all| all.push(address));
        // SAFETY: the caller has what a command writes to itself; a buffer is always initialised.
        unsafe { slice::from_raw_parts_mut(address as *mut u8, bytes) }
    };
    match *command {
        // SAFETY: the caller's parameters suit the kernel, and their addresses are valid for it.
        Command::Launch(ref launch) => return unsafe { run_kernel(backend, launch) },
        Command::Fill { address, bytes, byte } => target(address, bytes).fill(byte),
        Command::Upload { address, ref words } => {
            target(address, size_of_val(&**words)).copy_from_slice(bytemuck::cast_slice(words));
        }
        Command::Copy { from, to, bytes } => {
            // SAFETY: the caller's source is valid, and apart from the target. Others may read it
            // meanwhile, so it is only shared.
            let source = unsafe { slice::from_raw_parts(from as *const u8, bytes) };
            let size = if backend == Backend::Cpu { PIECE } else { bytes.max(1) };
            parallel::for_each_piece(target(to, bytes), size, &|index, piece| {
                piece.copy_from_slice(&source[index * size..][..piece.len()]);
            });
        }
    }
    Ok(())
}

/// # Safety
/// As for [`run`].
unsafe fn run_kernel(backend: Backend, launch: &Launch) -> Result<()> {
    let (label, parameters) = (launch.label, launch.parameters.as_ptr().cast::<u8>());
    if let (Backend::Cpu, Some(entry)) = (backend, launch.code.cpu) {
        // SAFETY: `entry` is this kernel's loop, and the caller's parameters suit it.
        return panic::catch_unwind(|| unsafe { entry(parameters) })
            .map_err(|_| error!(Fault, "a stage of `{label}` panicked"));
    }
    let Some(emulated) = launch.code.emulated else {
        let cause = match launch.code.origin {
            Origin::Pipeline => {
                "was built with the feature `no-emulator`: leave that out, or use cpu or cuda"
            }
            _ => "is PTX from another compiler, which only a GPU can run: use cuda",
        };
        return Err(error!(Unavailable, "`{label}` {cause}"));
    };
    // Such a kernel's shared memory is a `static` of this process, so one block runs at a time.
    static STATICS: Mutex<()> = Mutex::new(());
    let _turn = (launch.code.origin == Origin::RustCuda).then(|| STATICS.lock());
    let races = if backend == Backend::Cpu { Races::Ignored } else { Races::Sought };
    let memory = (&*launch.allowances, &*launch.tensor_maps);
    // SAFETY: the caller gives the parameters that the kernel expects, and the allowances cover
    // only the launch's own operands and scratch.
    unsafe { emulator::run(emulated, parameters, launch.geometry, memory, races) }
        .map_err(|fault| error!(Fault, "in `{label}`, {fault}"))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    thread_local! {
        /// The addresses of which a `&mut` was made. One that aliases shows in no result.
        pub static EXCLUSIVE: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
    }

    #[test]
    fn a_copy_only_shares_its_source() {
        for backend in [Backend::Cpu, Backend::Emulator] {
            let (source, mut target) = (b"shared", [0; 6]);
            let (from, to) = (source.as_ptr() as u64, target.as_mut_ptr() as u64);
            // SAFETY: both sides have six bytes, and nothing else uses the target.
            unsafe { run_here(backend, &Command::Copy { from, to, bytes: 6 }) }.unwrap();
            assert_eq!((&target, EXCLUSIVE.take()), (source, vec![to]));
        }
    }
}
