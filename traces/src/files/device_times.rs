//! Joins the device times in a spool to their calls, whose numbers the shim does not know.

use crate::{Fact, Launch, Node, Op};
use std::collections::BTreeMap;

/// A call's number in its process, its stream, and its work.
type Work = (u64, u64, Node<'static>);

#[derive(Default)]
pub struct DeviceTimes {
    calls: u64,
    /// By thread: its latest call, if that can have been timed.
    latest: Vec<Option<Work>>,
    /// By ticket.
    waiting: BTreeMap<u64, Work>,
}

impl DeviceTimes {
    #[inline]
    pub fn call(&mut self, thread: usize, op: &Op) {
        self.calls += 1;
        if self.latest.len() <= thread {
            self.latest.resize(thread + 1, None);
        }
        let (stream, work) = match *op {
            Op::Launch(Launch { function, grid, block, shared_bytes, stream, cooperative, .. }) => {
                (stream, Node::Launch(Launch { function, grid, block, shared_bytes, cooperative, ..Launch::default() }))
            }
            Op::Copy(transfer) => (transfer.stream, Node::Copy(transfer)),
            Op::Fill(fill) => (fill.stream, Node::Fill(fill)),
            Op::GraphLaunch { exec, stream } => (stream, Node::Child { graph: exec }),
            _ => return,
        };
        self.latest[thread] = Some((self.calls, stream, work));
    }

    pub fn timed(&mut self, thread: usize, ticket: u64) {
        self.waiting.extend(self.latest.get_mut(thread).and_then(Option::take).map(|work| (ticket, work)));
    }

    pub fn execution(&mut self, ticket: u64, device: i32, start: u64, duration: u64) -> Option<Fact<'static>> {
        let (call, stream, work) = self.waiting.remove(&ticket)?;
        Some(Fact::Execution { call, device, stream, start, duration, work })
    }

    /// One for each call whose time never came.
    pub fn missing(&self) -> impl Iterator<Item = Fact<'static>> {
        self.waiting.values().map(|_| Fact::Untimed { why: "it faulted, or its context or process ended first" })
    }
}
