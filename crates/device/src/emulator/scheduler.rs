//! Runs one cluster after another, switching threads at barriers and shuffles.

use std::{
    cell::RefCell,
    panic::{self, AssertUnwindSafe, Location},
};

use corosensei::{Coroutine, CoroutineResult, stack::DefaultStack};

use super::{
    Allowance, Entry, Fault, Geometry,
    machine::{self, MACHINE, Machine},
    ordering::Scope,
};

/// Room for a panic's backtrace; pages are committed only when touched.
const STACK_BYTES: usize = 256 << 10;

thread_local! {
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

pub(super) type Yielder = corosensei::Yielder<u32, Wait>;

#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub kind: WaitKind,
    pub place: &'static Location<'static>,
}

#[derive(Clone, Copy)]
pub(super) enum WaitKind {
    Barrier(Scope),
    Shuffle { value: u32, lane: u32 },
}

#[derive(Clone, Copy)]
enum State {
    Ready { answer: u32 },
    Waiting(Wait),
    Returned,
}

struct Thread {
    block: u32,
    index: u32,
    state: State,
    coroutine: Option<Coroutine<u32, Wait, ()>>,
}

/// Runs `entry` over a grid, stopping at the first fault.
///
/// # Safety
/// `parameters` are those that `entry` expects, and each allowance is memory that nothing else
/// uses meanwhile.
pub unsafe fn run(
    entry: Entry,
    parameters: *const u8,
    geometry: Geometry,
    allowances: &[Allowance],
) -> Result<(), Fault> {
    MACHINE.set(Some(Machine::new(geometry, allowances)));
    let outcome = (0..geometry.blocks).step_by(geometry.cluster as usize).try_for_each(|first| {
        machine::with(Machine::start_cluster);
        let mut threads: Vec<Thread> = (first..first + geometry.cluster)
            .flat_map(|block| (0..geometry.threads).map(move |index| (block, index)))
            .map(|(block, index)| Thread {
                block,
                index,
                state: State::Ready { answer: 0 },
                coroutine: None,
            })
            .collect();
        loop {
            threads.iter_mut().try_for_each(|thread| thread.advance(entry, parameters))?;
            if !release_any(&mut threads, geometry.threads as usize)? {
                return all_returned(&threads);
            }
        }
    });
    MACHINE.set(None);
    outcome
}

impl Thread {
    /// Runs the thread, if it is ready, until it waits or returns.
    fn advance(&mut self, entry: Entry, parameters: *const u8) -> Result<(), Fault> {
        let State::Ready { answer } = self.state else { return Ok(()) };
        machine::with(|machine| (machine.block, machine.thread) = (self.block, self.index));
        let mut coroutine = match self.coroutine.take() {
            Some(coroutine) => coroutine,
            None => Coroutine::with_stack(stack()?, move |yielder: &Yielder, _| {
                machine::with(|machine| machine.yielder = yielder);
                // SAFETY: the caller of `run` vouches for the parameters.
                unsafe { entry(parameters) }
            }),
        };
        match panic::catch_unwind(AssertUnwindSafe(|| coroutine.resume(answer))) {
            Ok(CoroutineResult::Yield(wait)) => {
                (self.state, self.coroutine) = (State::Waiting(wait), Some(coroutine));
            }
            Ok(CoroutineResult::Return(())) => {
                self.state = State::Returned;
                SPARE_STACKS.with_borrow_mut(|spare| spare.push(coroutine.into_stack()));
            }
            Err(payload) => {
                let what =
                    payload.downcast::<Fault>().map_or("it panicked".into(), |fault| fault.0);
                return Err(self.fault(&what));
            }
        }
        Ok(())
    }

    fn fault(&self, what: &str) -> Fault {
        Fault(format!("thread {} of block {}: {what}", self.index, self.block))
    }

    fn wait(&self) -> Option<Wait> {
        if let State::Waiting(wait) = self.state { Some(wait) } else { None }
    }
}

fn stack() -> Result<DefaultStack, Fault> {
    let spare = SPARE_STACKS.with_borrow_mut(Vec::pop);
    let stack = spare.map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
    stack.map_err(|error| Fault(format!("the emulator cannot allocate a thread's stack: {error}")))
}

/// Releases every group whose threads all wait at one place, and says whether there was one.
fn release_any(cluster: &mut [Thread], block_size: usize) -> Result<bool, Fault> {
    let mut released = release(cluster, Scope::Cluster)?;
    for block in cluster.chunks_mut(block_size) {
        released |= release(block, Scope::Block)?;
        for warp in block.chunks_mut(32) {
            released |= release(warp, Scope::Warp)?;
        }
    }
    Ok(released)
}

fn release(group: &mut [Thread], scope: Scope) -> Result<bool, Fault> {
    let Some(first) = group.iter().find_map(Thread::wait) else { return Ok(false) };
    let awaited = if let WaitKind::Barrier(awaited) = first.kind { awaited } else { Scope::Warp };
    let has_arrived = |thread: &Thread| match thread.state {
        State::Waiting(wait) => wait.place == first.place,
        State::Returned => scope == Scope::Warp,
        State::Ready { .. } => false,
    };
    if awaited != scope || !group.iter().all(has_arrived) {
        return Ok(false);
    }
    let waits: Vec<Option<Wait>> = group.iter().map(Thread::wait).collect();
    for (thread, wait) in group.iter_mut().zip(&waits) {
        let answer = match wait.map(|wait| wait.kind) {
            None => continue,
            Some(WaitKind::Barrier(_)) => 0,
            Some(WaitKind::Shuffle { lane, .. }) => match waits.get(lane as usize) {
                Some(Some(Wait { kind: WaitKind::Shuffle { value, .. }, .. })) => *value,
                _ => return Err(thread.fault(&format!("it shuffles from absent lane {lane}"))),
            },
        };
        thread.state = State::Ready { answer };
    }
    if let WaitKind::Barrier(_) = first.kind {
        machine::with(|machine| {
            let member = machine.clocks.stamp(group[0].block, group[0].index);
            machine.clocks.pass_barrier(scope, member);
        });
    }
    Ok(true)
}

fn all_returned(threads: &[Thread]) -> Result<(), Fault> {
    match threads.iter().find_map(|thread| Some((thread, thread.wait()?.place))) {
        None => Ok(()),
        Some((thread, place)) => Err(thread.fault(&format!(
            "divergent barrier: it waits at {place}, which other threads never reach"
        ))),
    }
}
