//! Runs one cluster after another, switching threads at barriers and shuffles.

use std::{
    cell::RefCell,
    mem::discriminant,
    panic::{self, AssertUnwindSafe, Location},
};

use corosensei::{Coroutine, CoroutineResult, stack::DefaultStack};

use super::{
    Allowance, Entry, Fault, Geometry, Races, TensorMap,
    exchange::Question,
    hopper::Barrier,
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
    /// A barrier for so many of a block's first threads.
    Leading(u32),
    Shuffle {
        value: u32,
        lane: u32,
    },
    /// A block's barrier that counts votes.
    Count {
        vote: bool,
    },
    Exchange {
        members: u32,
        value: u32,
        question: Question,
    },
    /// Asks which lanes of the warp are at the same place.
    Active,
    /// The end of a lap of one of Hopper's barriers.
    Lap(Barrier, u32),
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
/// writes meanwhile, or reads if it is writable.
pub unsafe fn run(
    entry: Entry,
    parameters: *const u8,
    geometry: Geometry,
    (allowances, maps): (&[Allowance], &[TensorMap]),
    races: Races,
) -> Result<(), Fault> {
    MACHINE.set(Some(Machine::new(geometry, (allowances, maps), races)));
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
    for thread in &mut *cluster {
        if let Some(Wait { kind: WaitKind::Lap(barrier, lap), .. }) = thread.wait()
            && machine::with(|machine| machine.barriers.has_ended(thread.block, barrier, lap))
        {
            (thread.state, released) = (State::Ready { answer: 0 }, true);
        }
    }
    for block in cluster.chunks_mut(block_size) {
        let awaited = match block[0].wait().map(|wait| wait.kind) {
            Some(WaitKind::Leading(threads)) => threads as usize,
            _ => block_size,
        };
        released |= release(&mut block[..awaited], Scope::Block)?;
        for warp in block.chunks_mut(32) {
            released |= release(warp, Scope::Warp)? | release_lanes(warp);
        }
    }
    Ok(released)
}

fn release(group: &mut [Thread], scope: Scope) -> Result<bool, Fault> {
    let Some(first) = group.iter().find_map(Thread::wait) else { return Ok(false) };
    let awaited = match first.kind {
        WaitKind::Barrier(awaited) => awaited,
        WaitKind::Count { .. } | WaitKind::Leading(_) => Scope::Block,
        WaitKind::Shuffle { .. } => Scope::Warp,
        WaitKind::Exchange { .. } | WaitKind::Active | WaitKind::Lap(..) => return Ok(false),
    };
    let has_arrived = |thread: &Thread| match thread.state {
        // Every call in one expansion of a macro has the same place.
        State::Waiting(wait) => {
            wait.place == first.place
                && match (wait.kind, first.kind) {
                    (WaitKind::Barrier(own), WaitKind::Barrier(other)) => own == other,
                    (own, other) => std::mem::discriminant(&own) == std::mem::discriminant(&other),
                }
        }
        State::Returned => scope == Scope::Warp,
        State::Ready { .. } => false,
    };
    if awaited != scope || !group.iter().all(has_arrived) {
        return Ok(false);
    }
    let (mut votes, mut offers) = (0, [None; 32]);
    for (lane, thread) in group.iter().enumerate() {
        match thread.wait().map(|wait| wait.kind) {
            Some(WaitKind::Count { vote }) => votes += u32::from(vote),
            Some(WaitKind::Shuffle { value, .. }) => offers[lane] = Some(value),
            _ => {}
        }
    }
    for thread in &mut *group {
        let answer = match thread.wait().map(|wait| wait.kind) {
            None => continue,
            Some(WaitKind::Shuffle { lane, .. }) => match offers.get(lane as usize) {
                Some(&Some(value)) => value,
                _ => return Err(thread.fault(&format!("it shuffles from absent lane {lane}"))),
            },
            Some(_) => votes,
        };
        thread.state = State::Ready { answer };
    }
    if let WaitKind::Barrier(_) | WaitKind::Leading(_) | WaitKind::Count { .. } = first.kind {
        pass_barrier(scope, &group[0]);
    }
    Ok(true)
}

fn pass_barrier(scope: Scope, member: &Thread) {
    machine::with(|machine| {
        let member = machine.clocks.stamp(member.block, member.index);
        machine.clocks.pass_barrier(scope, member);
    });
}

/// Releases each set of lanes that has gathered for an exchange, and says whether there was one.
fn release_lanes(warp: &mut [Thread]) -> bool {
    let mut released = false;
    for leader in 0..warp.len() {
        let Some(first) = warp[leader].wait() else { continue };
        if !matches!(first.kind, WaitKind::Exchange { .. } | WaitKind::Active) {
            continue;
        }
        // As on a GPU, lanes with one mask meet even from different places in the code.
        let offer = |wait: Wait| match (first.kind, wait.kind) {
            (WaitKind::Active, WaitKind::Active) if wait.place == first.place => {
                Some((1, Question::Ballot))
            }
            (
                WaitKind::Exchange { members: wanted, question: asked, .. },
                WaitKind::Exchange { members, value, question },
            ) if (members, discriminant(&question)) == (wanted, discriminant(&asked)) => {
                Some((value, question))
            }
            _ => None,
        };
        let offers: [_; 32] = std::array::from_fn(|lane| offer(warp.get(lane)?.wait()?));
        if let WaitKind::Exchange { members, question, .. } = first.kind {
            let is_awaited = |(lane, thread): (usize, &Thread)| {
                members >> lane & 1 == 1
                    && offers[lane].is_none()
                    && !matches!(thread.state, State::Returned)
            };
            if warp.iter().enumerate().any(is_awaited) {
                continue;
            }
            if let Question::Barrier = question {
                pass_barrier(Scope::Warp, &warp[leader]);
            }
        }
        let values = offers.map(|offer| offer.map(|(value, _)| value));
        for (lane, thread) in warp.iter_mut().enumerate() {
            if let Some((_, question)) = offers[lane] {
                thread.state = State::Ready { answer: question.answer(lane, &values) };
            }
        }
        released = true;
    }
    released
}

fn all_returned(threads: &[Thread]) -> Result<(), Fault> {
    match threads.iter().find_map(|thread| Some((thread, thread.wait()?.place))) {
        None => Ok(()),
        Some((thread, place)) => Err(thread.fault(&format!(
            "divergent barrier: it waits at {place}, which other threads never reach"
        ))),
    }
}
