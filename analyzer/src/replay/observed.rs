//! Replays what a profiler saw happen without a call that shows it: device work, graphs, streams and memory levels.

use super::{Kind, Pool, Process, Replay, Site, Totals, bytes_of, memory_calls::pool_at, process};
use cuvet_traces::{Location, Node, Origin, Space};

impl Totals {
    /// Counts work that no call stands for.
    pub(super) fn count_execution(&mut self, work: &Node) {
        match work {
            Node::Launch(_) => self.kernels += 1,
            Node::Copy(copy) => {
                let bytes = bytes_of(copy);
                let on_host = |space| matches!(space, Space::Host | Space::FoundPageable | Space::FoundPinned);
                match (on_host(copy.src.space), on_host(copy.dst.space)) {
                    (false, true) => self.dtoh.add(bytes),
                    (true, false) => self.htod.add(bytes),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

impl Process {
    pub(super) fn adopt_blocking_stream(&mut self, origin: Origin, stream: u64) {
        self.order.create(stream, self.contexts.current(origin.thread), true);
    }
}

impl Replay {
    pub(super) fn set_level(&mut self, origin: Origin, location: Location, bytes: u64, (start, stack): (u64, u32)) {
        let process = process(&mut self.processes, origin);
        let pool: Pool = pool_at(location, 0);
        let site = Site { start, ..process.site(self.finished_traces + 1, origin, "an allocation".into(), stack) };
        if let Some(earlier) = process.levels.remove(&pool) {
            self.ledger.refund(earlier);
        }
        let account = process.account(&mut self.ledger, pool);
        process.levels.insert(pool, self.ledger.charge(account, (Kind::Level, bytes, true), &site));
        process.count_changes(&site, 0, &self.ledger);
    }
}
