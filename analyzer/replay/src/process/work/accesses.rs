//! Shows the observer the races among the uses of a block, its allocation and its free.

use crate::accounts::Kind;
use crate::memory::{Block, Race};
use crate::process::{Moment, Process, Step};
use crate::stacks::Mark;
use crate::streams::{Precedence, StreamPosition};
use crate::totals::Unseen;
use crate::uses::{Act, Conflicts, Touched, Use};

impl Process {
    /// Gives whether it may race with other work, where that is not certain.
    pub(crate) fn use_range(&self, step: &mut Step, block: &Block, touched: Touched, later: Use) -> bool {
        let Some(position) = later.position else { return false };
        let Conflicts { race, is_in_doubt } =
            block.uses.more().ranges.add(touched, (&later, position), &self.streams, &mut step.totals.doubts);
        let Some((earlier, overlap)) = race.filter(|_| !step.has_raced) else { return is_in_doubt };
        let region = self.memory.region_at(overlap.start);
        let (block, overlap) = match region {
            // Copies know nothing of a declared pool.
            Some(it)
                if it.kind == Kind::Region && matches!((earlier.act, later.act), (Act::Range(_), Act::Range(_))) =>
            {
                (block, Some(overlap))
            }
            Some(region) => (region, (region.made.number < earlier.site.number).then_some(overlap)),
            None => (block, Some(overlap)),
        };
        self.show_race(step, &Race { block, earlier: &earlier, later: &later, overlap, former: None });
        false
    }

    /// Stream-ordered memory does not exist yet for work that has not waited for its allocation.
    pub(crate) fn show_if_unallocated(&self, step: &mut Step, block: &Block, later: &Use) {
        let is_ordered = block.is_stream_ordered() && !step.has_raced;
        let position =
            is_ordered.then(|| self.memory.unfinished_allocations.positions.get(&block.start).copied()).flatten();
        if position.is_some_and(|it| later.position.is_some_and(|later| later.stream() != it.stream())) {
            let earlier =
                Use { site: block.made.clone(), act: Act::Allocate, position, in_graph: block.kind == Kind::Graph };
            if earlier.precedence(later, &self.streams, &mut step.totals.doubts) == Precedence::Unordered {
                self.show_race(step, &Race { block, earlier: &earlier, later, overlap: None, former: None });
            }
        }
    }

    /// Frees a block, at a position of a stream or else at once.
    pub(crate) fn free_block(
        &mut self,
        step: &mut Step,
        address: u64,
        position: Option<StreamPosition>,
        in_graph: bool,
    ) {
        let Some(block) = self.memory.live_at(address).filter(|block| block.start == address).cloned() else {
            if position.is_none() && address != 0 {
                self.assume_current_idle(step);
            }
            return;
        };
        self.memory.has_freed |= !in_graph;
        let later = Use { site: step.site.clone(), act: Act::Free, position, in_graph };
        let is_pooled = block.is_stream_ordered();
        if position.is_none() && !is_pooled {
            // Freeing any other memory waits for the device.
            block.context().into_iter().for_each(|owner| self.streams.assume_idle(owner));
            self.assume_current_idle(step);
        } else {
            let uses = block.uses.take();
            step.has_raced = false;
            let unordered = uses.latest().filter(|(earlier, _)| {
                earlier.precedence(&later, &self.streams, &mut step.totals.doubts) == Precedence::Unordered
            });
            let worst = unordered.max_by_key(|(it, is_uncertain)| {
                (!is_uncertain, it.site.number, it.position.map(StreamPosition::stream))
            });
            if let Some((earlier, false)) = &worst {
                self.show_race(step, &Race { block: &block, earlier, later: &later, overlap: None, former: None });
            } else if worst.is_some() {
                step.totals.unseen.insert(Unseen::UncertainPointer);
            }
            self.show_if_unallocated(step, &block, &later);
            self.memory.unfinished_allocations.positions.remove(&address);
        }
        self.memory.release(address, &step.site, step.ledger);
        if in_graph && self.graphs.knows_edges {
            block.uses.more().free_node = Some(later);
        }
    }

    /// Whether a node uses memory that the same launch has freed, and the use is not known to come after the free.
    pub(crate) fn races_with_free_node(&self, step: &mut Step, address: u64, later: Use) -> bool {
        let freed_now = |block: &&std::rc::Rc<Block>| block.freed().is_some_and(|it| it.number == step.site.number);
        let Some(block) = self.memory.freed_at(address).filter(freed_now) else { return false };
        let Some(earlier) = &block.uses.more().free_node.clone() else { return true };
        let precedence = earlier.precedence(&later, &self.streams, &mut step.totals.doubts);
        if precedence == Precedence::Unordered {
            self.show_race(step, &Race { block, earlier, later: &later, overlap: None, former: None });
        }
        precedence != Precedence::Before
    }

    pub(crate) fn show_race(&self, step: &mut Step, race: &Race) {
        // PyTorch 2.4 orders none of these fills, and a program can do nothing about that.
        let seeds_graph = |it: &Use| !it.in_graph && it.site.has(Mark::GraphSeeding);
        if seeds_graph(race.earlier) && seeds_graph(race.later) {
            return;
        }
        // Python drops what is left when it shuts down, and no later work can take that memory.
        let is_at_shutdown = || race.later.site.source.as_ref().is_some_and(|it| it.is_inside("Py_Finalize"));
        if matches!(race.later.act, Act::Free) && is_at_shutdown() {
            return;
        }
        let is_kernel = |it: &Use| matches!(it.act, Act::Argument { .. } | Act::Allocate);
        let is_of_work = !matches!(race.later.act, Act::Free) && (is_kernel(race.earlier) || is_kernel(race.later));
        if let Some((earlier, later)) = race.earlier.position.zip(race.later.position).filter(|_| is_of_work) {
            self.streams.pretend_order(earlier, later);
        }
        step.has_raced = true;
        step.observer.race(&Moment { process: self, site: &step.site, call: step.call }, race);
    }
}
