//! Notes the work and the memory changes of each event, for [`crate::rows`]. Kept only if that asks.

use super::ledger::AccountId;
use super::{Kind, Pool, Process, Replay, Run, Source, Step};
use crate::rows::{Direction, Geometry};
use std::rc::Rc;

/// Work that a call gave the device, by itself or in a graph.
pub enum Submitted {
    Kernel { handle: u64, geometry: Geometry, symbol: Option<Rc<str>> },
    Copy { direction: Direction, bytes: u64 },
    Fill { bytes: u64 },
    Graph { first_symbol: Option<Rc<str>> },
}

/// Bytes that the ledger charged or refunded.
pub struct Booking {
    pub account: AccountId,
    pub kind: Kind,
    pub bytes: u64,
    pub is_refund: bool,
    /// In the account, afterwards.
    pub live_bytes: u64,
}

impl Step<'_> {
    /// `stream` means nothing for a node of a graph.
    pub(super) fn note(&mut self, stream: u64, work: impl FnOnce() -> Submitted) {
        if let Some(journal) = &mut self.extras.journal {
            journal.push((stream, work()));
        }
    }
}

impl Replay {
    pub fn keep_journal(&mut self) {
        (self.extras.journal, self.ledger.journal) = (Some(Vec::new()), Some(Vec::new()));
        self.processes.loop_settings.lists_runs = true;
    }

    /// The runs that have been found since the last time, in this process and in those that have ended.
    pub fn take_runs(&mut self, number: u32) -> impl Iterator<Item = (u32, Run)> {
        let own = self.processes.all.get_mut(number).into_iter().flat_map(|process| process.loops.take_runs());
        own.map(move |run| (number, run)).chain(self.extras.last_runs.drain(..))
    }

    pub fn process(&self, number: u32) -> Option<&Process> {
        self.processes.all.get(number).map(Box::as_ref)
    }
}

impl Process {
    pub(super) fn note_kernel(&self, step: &mut Step, kernel: super::RunnerId, geometry: Geometry, stream: u64) {
        let runner = &self.runners[kernel];
        step.note(stream, || Submitted::Kernel { handle: runner.handle, geometry, symbol: runner.name.clone() });
    }

    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// The stack that the latest call was judged by, which for a backward pass is not the one that was recorded.
    pub fn latest_stack(&self) -> u32 {
        self.latest_stack
    }

    pub fn source(&self, stack: u32) -> Option<Rc<Source>> {
        self.stacks.get(stack)
    }

    /// The device of the stream or, without one, of the thread's context.
    pub fn device_for(&self, thread: u32, stream: Option<u64>) -> Option<i32> {
        let stream = stream.filter(|&handle| handle > 2).and_then(|handle| self.order.known(handle));
        let context = stream.map_or_else(|| self.contexts.current(thread), |it| self.order.context_of(it));
        context.known().filter(|_| !self.lacks_arguments).map(|it| self.device_of(it))
    }

    /// What this process calls an account: processes may number one device differently.
    pub fn pool_of(&self, account: AccountId) -> Option<Pool> {
        self.accounts.iter().find(|(_, it)| **it == account).map(|(pool, _)| *pool)
    }
}
