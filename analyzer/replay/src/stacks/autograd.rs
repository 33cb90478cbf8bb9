//! PyTorch runs a backward pass on a thread of its own, whose stacks say nothing of the program. They are put under the
//! stack of the thread that called `backward()` and is waiting there.

use super::{Code, Mark, Scope, Source, Stacks, Standing};
use crate::collections::MruMap;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// How many threads are remembered as having called from Python or from the program's own code.
const CALLER_LIMIT: usize = 16;

#[derive(Default)]
pub(super) struct Autograd {
    /// Some stack has the engine's frames.
    pub is_in_use: bool,
    /// Some stack has a line, and so can be a caller's.
    pub has_lines: bool,
    /// The other threads that called most recently, the latest last, each with its latest stack.
    callers: Vec<(u32, u32)>,
    /// The stacks that end in `backward()`, whether a call has them or not.
    backward_calls: Vec<u32>,
    /// The engine's threads, with the thread that each works for.
    workers: MruMap<u32, Worker>,
    /// The joined stacks, by their two parts. They are numbered from the top down, away from the trace's own.
    joined: FxHashMap<(u32, u32), u32>,
}

impl Autograd {
    pub fn note_backward_call(&mut self, stack: u32) {
        self.backward_calls.truncate(CALLER_LIMIT);
        self.backward_calls.push(stack);
    }
}

#[derive(Default)]
struct Worker {
    caller: Option<u32>,
    /// Several threads were in `backward()` at once, so its work cannot be told apart.
    is_shared: bool,
}

impl Stacks {
    /// The stack to judge a thread's call by, given the one that was recorded.
    #[inline(always)]
    pub fn resolve(&mut self, thread: u32, stack: u32) -> u32 {
        match self.autograd.callers.last_mut() {
            _ if stack == 0 || !self.autograd.has_lines && !self.autograd.is_in_use => stack,
            Some((latest, its_stack)) if *latest == thread && !self.autograd.is_in_use => {
                *its_stack = stack;
                stack
            }
            _ => self.resolve_among_threads(thread, stack),
        }
    }

    /// As [`resolve`](Self::resolve), for what is no call of the driver and so is never the line before a backward pass.
    pub fn resolve_quietly(&mut self, thread: u32, stack: u32) -> u32 {
        let is_worker = || {
            self.autograd.workers.get(thread).is_some()
                || self.get(stack).is_some_and(|it| it.has(Mark::AutogradEngine))
        };
        if self.autograd.is_in_use && is_worker() { self.resolve_among_threads(thread, stack) } else { stack }
    }

    /// For what happened at an unknown time on an unknown thread. It has a line if all backward passes have the same.
    pub fn resolve_alone(&mut self, stack: u32) -> u32 {
        let place = |&number: &u32| self.get(number).map(|it| it.key);
        let calls = &self.autograd.backward_calls;
        let is_in_engine = self.get(stack).is_some_and(|it| it.has(Mark::AutogradEngine));
        match calls.last() {
            Some(outer) if is_in_engine && calls.iter().all(|it| place(it) == place(outer)) => {
                self.joined(*outer, stack)
            }
            _ => stack,
        }
    }

    /// The thread whose backward passes this one runs.
    #[inline]
    pub fn works_for(&self, thread: u32) -> Option<u32> {
        self.autograd.workers.get(thread).filter(|it| !it.is_shared)?.caller
    }

    #[inline(never)]
    fn resolve_among_threads(&mut self, thread: u32, stack: u32) -> u32 {
        let Some(source) = self.get(stack) else { return stack };
        let Autograd { callers, workers, .. } = &mut self.autograd;
        // A hook's stack has Python's frames in place of the engine's.
        if !source.has(Mark::AutogradEngine) && workers.get(thread).is_none() {
            if source.has_lines {
                callers.retain(|&(known, _)| known != thread);
                callers.drain(..callers.len().saturating_sub(CALLER_LIMIT));
                callers.push((thread, stack));
            }
            return stack;
        }
        callers.retain(|&(known, _)| known != thread);
        let mut waiting =
            self.autograd.callers.iter().rev().filter(|it| self.get(it.1).is_some_and(|it| it.has(Mark::Backward)));
        let (waiting, is_shared) = (waiting.next().copied(), waiting.next().is_some());
        let Autograd { callers, workers, .. } = &mut self.autograd;
        let worker = workers.get_or_default(thread);
        // Given its gradient, `backward()` makes no call of its own. The line before it is then the nearest.
        let usual = callers.iter().find(|(known, _)| worker.caller == Some(*known));
        let Some((caller, outer)) = waiting.or(usual.or(callers.last()).copied()) else { return stack };
        worker.is_shared |= is_shared;
        worker.caller = Some(caller);
        self.joined(outer, stack)
    }

    fn joined(&mut self, outer: u32, inner: u32) -> u32 {
        if let Some(&known) = self.autograd.joined.get(&(outer, inner)) {
            return known;
        }
        let Some((caller, own)) = self.get(outer).zip(self.get(inner)) else { return inner };
        let is_below_the_call = |code: &&Rc<Code>| match caller.has(Mark::Backward) {
            true => code.address.is_some(),
            false => code.standing < Standing::Own,
        };
        let codes: Vec<_> = own.codes().chain(caller.codes().skip_while(is_below_the_call)).collect();
        let mut source = Source { precedes_backward: !caller.has(Mark::Backward), ..Source::default() };
        codes.into_iter().rev().for_each(|code| source.enter(code));
        let number = u32::MAX - self.autograd.joined.len() as u32;
        self.autograd.joined.insert((outer, inner), number);
        let node = self.add((number, 0), (), |_| Scope::Unknown);
        self.sources.get_mut().insert(node, source.finish());
        number
    }
}
