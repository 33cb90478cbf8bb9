//! Notes the work and the memory changes of each event, for the analyzer's views. Kept only if that asks.

use crate::instrumentation::Coverage;
use crate::loops::Run;
use crate::memory::Direction;
use crate::objects::{Geometry, LaunchableId};
use crate::process::{Process, Replay, Step};
use crate::stacks::Source;
use crate::uses::bytes_of;
use cuvet_traces::{Checksum, Launch, Node};
use std::rc::Rc;

/// Work that a call gave the device, by itself or in a graph.
pub enum Submitted {
    /// Only an instrumented one has a `launch`.
    Kernel {
        handle: u64,
        geometry: Geometry,
        symbol: Option<Rc<str>>,
        launch: Option<u32>,
    },
    Copy {
        direction: Direction,
        bytes: u64,
    },
    Memset {
        bytes: u64,
    },
    Graph {
        first_symbol: Option<Rc<str>>,
    },
}

impl Step<'_> {
    /// `stream` means nothing for a node of a graph.
    pub(crate) fn note(&mut self, stream: u64, work: impl FnOnce() -> Submitted) {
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
    #[inline(always)]
    pub(crate) fn note_kernel(&self, step: &mut Step, kernel: LaunchableId, launch: &Launch, coverage: &Coverage) {
        step.note(launch.stream, || Submitted::Kernel {
            handle: self.launchables[kernel].handle,
            geometry: launch.into(),
            symbol: self.launchables[kernel].name.clone(),
            launch: coverage.launch(),
        });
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

    /// As [`Location::checksum`](crate::Location::checksum).
    pub fn checksum(&self, file: &str, line: u32) -> Option<Checksum> {
        self.stacks.checksums.get(file, line)
    }

    /// The device of the stream or, without one, of the thread's context.
    pub fn device_for(&self, thread: u32, stream: Option<u64>) -> Option<i32> {
        let stream = stream.filter(|&handle| handle > 2).and_then(|handle| self.streams.known(handle));
        let context = stream.map_or_else(|| self.contexts.current(thread), |it| self.streams.context_of(it));
        context.known().filter(|_| !self.lacks_arguments).map(|it| self.contexts.device(it))
    }
}

impl Submitted {
    pub fn of_node(node: &Node, symbol: impl FnOnce(u64) -> Option<Rc<str>>) -> Option<Self> {
        Some(match node {
            Node::Launch(it) => {
                Self::Kernel { handle: it.function, geometry: it.into(), symbol: symbol(it.function), launch: None }
            }
            Node::Copy(it) => {
                Self::Copy { direction: Direction::between(it.src.space, it.dst.space), bytes: bytes_of(it) }
            }
            Node::Fill(it) => {
                Self::Memset { bytes: it.width.saturating_mul(it.element_bytes.into()).saturating_mul(it.height) }
            }
            Node::Child { .. } => Self::Graph { first_symbol: None },
            _ => return None,
        })
    }
}
