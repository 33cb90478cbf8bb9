//! `hang`, in more detail than its manual.
//!
//! A long wait is also four times the longest call from its line, and twice the process's longest wait. Where no rank
//! is missing, each queued launch adds 10 ms. `ncclCommInitRank` counts as slow by itself once all ranks are there.
//!
//! These waits are listed as not checked, since a correct program makes them too:
//!
//! - for a rank that is still working, or while another thread of the process is.
//! - for the next broadcast or message of a rank that is alive, or for the next value that a stream waits for, from a
//!   line that has had one before. A server waits so for its next request.
//! - on a background thread of a process that exits with code 0.

mod describe;
mod peers;

use crate::judging::job::{Communicators, Job, LONG_NANOS, Process, Stall};
use crate::judging::prelude::*;
use crate::report::NotChecked;
use cuvet_traces::Ending;
use peers::{Blockage, Peer};

rule! {
    /// A process was stopped inside a call that it had long been waiting in, or is in one now.
    ///
    /// ## What it finds
    ///
    /// A wait for the device or a rank that has lasted 2 seconds, and far longer than the process's other waits. A call
    /// that can be slow by itself, such as `cuModuleLoadData`, gets 5 minutes. The finding names each waiting thread's
    /// line, the work that it waits for, and any missing rank. See [Debug a hang](hangs.md).
    ///
    /// ## Why it matters
    ///
    /// The call that waits is rarely the one at fault. `cuMemFree` waits for every kernel of its context, and `.item()`
    /// for a collective that another rank never joined.
    ///
    /// ## Example
    ///
    /// ```c
    /// launch(run_until_stopped, stop);
    /// cuMemFree(scratch);
    /// *stop = 1;
    /// ```
    ///
    /// ## Fix
    ///
    /// Let the work end before any call that waits for it: here, set `*stop` before the free.
    "hang", Deny, needs []
}

const SLOW_CALL_NANOS: u64 = 300_000_000_000;
const NANOS_A_LAUNCH: u64 = 10_000_000;
/// The driver makes a launch wait once about this many are queued.
const QUEUE_DEPTH: u64 = 1024;
/// SIGILL, SIGBUS, SIGFPE and SIGSEGV. Such a process was running, and not waiting.
const CRASHES: [i32; 4] = [4, 7, 8, 11];
const SIGABRT: i32 = 6;

/// The processes are judged together once all traces are read, by [`judge`].
#[derive(Default)]
pub struct State;

impl Judge for State {}

/// How a call comes to wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// For the whole context, before it releases something.
    Release,
    Wait,
    Nccl,
    /// For room in the driver's queue, or for its kernel if launches block.
    Launch,
    Other,
}

fn class(stall: &Stall) -> Class {
    let function = &stall.call.place.function;
    let has = |parts: &[&str]| {
        function.starts_with("cu")
            && function[2..].starts_with(char::is_uppercase)
            && parts.iter().any(|it| function.contains(it))
    };
    match () {
        _ if stall.is_in_nccl() => Class::Nccl,
        _ if has(&["Synchronize", "Memcpy", "Memset", "StreamWait", "WaitExternal", "BatchMemOp"]) => Class::Wait,
        _ if has(&["Launch", "EventRecord"]) => Class::Launch,
        _ if has(&["Free", "Unregister", "Unmap", "Unload", "Destroy", "Release", "Reset", "Close"]) => Class::Release,
        _ => Class::Other,
    }
}

/// A thread that has waited for at least [`LONG_NANOS`].
struct Waiter<'a> {
    process: &'a Process,
    stall: &'a Stall,
    blockages: Vec<Blockage<'a>>,
    /// Why it is no hang.
    excuse: Option<&'static str>,
}

impl Waiter<'_> {
    fn peers(&self) -> impl Iterator<Item = Peer> {
        self.blockages.iter().flat_map(|it| it.peers.iter().map(|(_, peer)| *peer))
    }

    /// Nothing can end the wait.
    fn is_doomed(&self) -> bool {
        self.blockages.iter().any(|it| it.differs) || self.peers().any(|it| it == Peer::Gone)
    }

    /// Whether it has waited as a server does, and nothing in the process has given up.
    fn awaits_orders(&self) -> bool {
        let has_given_up = match self.process.ending {
            Some(ending @ Ending::Exit(code)) => code != 0 && !ending.was_asked_to_stop(),
            ending => ending == Some(Ending::Signal(SIGABRT)),
        };
        let awaits = match &self.blockages[..] {
            [] => (self.stall.gate.as_ref())
                .is_some_and(|(it, has_opened)| *has_opened && it.place.function.contains("Wait")),
            all => all.iter().all(|it| it.awaits_orders()),
        };
        awaits && !has_given_up
    }

    fn patience(&self) -> u64 {
        let Stall { longest_here, longest_wait, queued, gate, .. } = self.stall;
        let has_work = *queued > 0 || gate.is_some() || self.process.stalls.iter().any(|it| it.launches.is_some());
        let least = match class(self.stall) {
            _ if self.blockages.iter().any(|it| !it.peers.is_empty()) => LONG_NANOS,
            Class::Nccl if !self.blockages.is_empty() => LONG_NANOS,
            Class::Nccl | Class::Other => SLOW_CALL_NANOS,
            Class::Release if !has_work => SLOW_CALL_NANOS,
            Class::Release | Class::Wait | Class::Launch => LONG_NANOS + NANOS_A_LAUNCH * QUEUE_DEPTH.min(*queued),
        };
        least.max(longest_here.saturating_mul(4)).max(longest_wait.saturating_mul(2))
    }

    /// By what it knows of itself.
    fn own_excuse(&self) -> Option<&'static str> {
        let (process, stall, origin) = (self.process, self.stall, self.stall.call.place.origin);
        // A rank that was stopped first leaves the others waiting.
        let stops = self.blockages.iter().flat_map(|it| it.stops());
        let nanos = stops.map(|end| end.saturating_sub(stall.call.start)).fold(stall.nanos, u64::min);
        let is_working = class(stall) != Class::Release && process.end.saturating_sub(process.latest_work) < LONG_NANOS;
        Some(match () {
            _ if matches!(process.ending, Some(Ending::Exit(0) | Ending::Exec)) && origin.tid != origin.pid => {
                "the process exited well meanwhile"
            }
            _ if self.is_doomed() => return None,
            _ if nanos < self.patience() => "its work may only have been slow",
            _ if is_working => "other threads were still working",
            _ if self.awaits_orders() => "a server that is idle waits in the same way",
            _ => return None,
        })
    }
}

fn waiters<'a>(index: usize, process: &'a Process, communicators: &'a Communicators) -> Vec<Waiter<'a>> {
    let has_crashed = matches!(process.ending, Some(Ending::Signal(signal)) if CRASHES.contains(&signal));
    let is_library = |stall: &Stall| class(stall) == Class::Other && !stall.call.place.function.starts_with("cu");
    let stalls = process.stalls.iter().filter(|it| it.nanos >= LONG_NANOS && !has_crashed && !is_library(it));
    let waiter = |stall| {
        let waiter = Waiter { process, stall, blockages: peers::blockages(index, stall, communicators), excuse: None };
        Waiter { excuse: waiter.own_excuse(), ..waiter }
    };
    let mut waiters = Vec::from_iter(stalls.map(waiter));
    waiters.sort_by_key(|it| (it.blockages.is_empty(), class(it.stall), it.stall.call.start));
    waiters
}

/// A thread is not stuck if all the ranks that it waits for will come. Those that wait for each other stay stuck.
fn excuse_by_peers(all: &mut [Vec<Waiter>]) {
    loop {
        let is_stuck = Vec::from_iter(all.iter().map(|waiters| waiters.iter().any(|it| it.excuse.is_none())));
        let will_come = |peer| peer == Peer::Working || matches!(peer, Peer::Waiting(index) if !is_stuck[index]);
        let is_excused = |it: &Waiter| !it.is_doomed() && it.peers().next().is_some() && it.peers().all(will_come);
        let excused = all.iter_mut().flatten().filter(|it| it.excuse.is_none() && is_excused(it));
        if excused.map(|it| it.excuse = Some("it waits for a rank that was still working")).count() == 0 {
            return;
        }
    }
}

pub fn judge(job: &Job, communicators: &Communicators, findings: &mut Findings) -> Vec<NotChecked> {
    const NAMED: usize = 4;
    let mut all = Vec::from_iter(job.processes.iter().enumerate().map(|(index, it)| waiters(index, it, communicators)));
    excuse_by_peers(&mut all);
    let mut doubts = Vec::new();
    for (waiters, process) in all.iter().zip(&job.processes) {
        if let Some(waiter) = waiters.iter().find(|it| it.excuse.is_none()) {
            let call = &waiter.stall.call;
            let cause = (RULE.name, &call.place.function, call.place.key, waiter.blockages.is_empty());
            findings.record_calls(std::slice::from_ref(call), cause, || describe::finding(waiter));
            continue;
        }
        doubts.extend(waiters.iter().filter_map(describe::doubt));
        let is_unseen = matches!(process.ending, None | Some(Ending::Unseen)) && !process.is_running;
        let untimed = process.stalls.iter().filter(|it| is_unseen && it.nanos < LONG_NANOS);
        doubts.extend(untimed.map(describe::untimed));
    }
    let more = doubts.len().saturating_sub(NAMED) as u64;
    let rest = (more > 0).then(|| format!("{} more", words::count(more, "such wait")));
    doubts.into_iter().take(NAMED).chain(rest).map(|why| NotChecked { rule: RULE.name, why }).collect()
}
