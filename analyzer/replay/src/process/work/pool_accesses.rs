//! Finds the region that a copy, memset or kernel argument is in, and the work of earlier regions that it races with.
//!
//! A pool takes a region back while work on it is still queued, which is sound as long as the next owner's work comes
//! after that. So it is the next owner's first use that can race, and never the free.
//!
//! A graph's work is not held against earlier regions, nor is any work in a private pool, which keeps serving a graph
//! the addresses that its capture gave back.

use crate::accounts::Kind;
use crate::memory::{Access, Argument, Block, Contents, KernelRun, Lingering, Race, Region, at};
use crate::process::{Intent, Process, Step};
use crate::streams::Precedence;
use crate::totals::Unseen;
use crate::uses::{Act, Role, Use, may};
use std::ops::Range;

impl Process {
    /// What a stray access is to be judged against in place of the driver's block: the region that it overruns, the
    /// freed region that it is in, or the heap whose free space it is in. Before that comes, if it is in a pool,
    /// whether it may race with other work on its region.
    pub(crate) fn use_pool(&self, step: &mut Step, access: &Access, work: &Use) -> (Option<bool>, Option<&Block>) {
        let mut is_in_doubt = self.memory.heaps.around(access.start).next().map(|_| false);
        if access.block.is_none() || access.in_graph || self.may_lack_objects {
            return (is_in_doubt, None);
        }
        let uses = if access.role == Role::Source { may::READ } else { may::READ | may::WRITE };
        let (start, end) = (access.start, access.start.saturating_add(access.extent.unwrap_or(u64::MAX)));
        let mut stray = None;
        for heap in self.memory.heaps.judging(start) {
            let region = at(&heap.regions, start);
            // An allocator may clear or move its whole heap. PyTorch's does not, and a large tensor fills its own.
            let is_whole = heap.contents == Contents::Regions && (start, end) == heap.block.interval();
            if is_whole && region.is_none_or(|it| it.block.end() < end) {
                break;
            }
            stray = match region {
                Some(region) => {
                    is_in_doubt = Some(self.use_region(step, region, start..end, (work, uses)));
                    (end > region.block.end()).then_some(&*region.block)
                }
                None => Some(at(&heap.vacancies, start).map_or(&*heap.block, |it| &it.block)),
            };
        }
        (is_in_doubt, stray)
    }

    /// As [`Self::use_pool`], but gives the freed region that the argument points into.
    pub(crate) fn pass_pooled(
        &self,
        step: &mut Step,
        argument: &Argument,
        (writes, uses): Intent,
    ) -> (Option<bool>, Option<&Block>) {
        let (value, KernelRun { position, in_graph, .. }, mut freed) = (argument.operand.value, *argument.run, None);
        let mut is_in_doubt = self.memory.heaps.around(value).next().map(|_| false);
        if self.may_lack_objects {
            return (is_in_doubt, None);
        }
        if in_graph || self.memory.is_in_private_pool(value) {
            let used = (&step.site, argument.act(writes), position, in_graph);
            let tensor = self.memory.region_at(value).filter(|it| it.kind == Kind::Tensor);
            return (tensor.map(|it| it.uses.note(used, uses, &self.streams).is_in_doubt).or(is_in_doubt), None);
        }
        for heap in self.memory.heaps.judging(value) {
            let is_whole = heap.is_given_whole(value);
            let may_be_end = !is_whole && heap.ends_region(argument);
            if let Some(region) = at(&heap.regions, value).filter(|_| !is_whole) {
                let (used, uses) =
                    (argument.used(&step.site, writes), uses | if may_be_end { may::NOT_USE } else { 0 });
                is_in_doubt = Some(self.use_region(step, region, value..region.block.end(), (&used, uses)));
            }
            if is_whole || may_be_end {
                step.totals.unseen.extend(at(&heap.vacancies, value).map(|_| Unseen::UncertainPointer));
                return (is_in_doubt, None);
            }
            freed = at(&heap.vacancies, value).map(|it| &*it.block);
        }
        // An empty region takes no room, and may have a freed one's address.
        (
            is_in_doubt,
            freed.filter(|_| self.memory.live_at(value).is_some() && !self.memory.descriptions.has_region(value)),
        )
    }

    /// Gives whether it may race with other work on the region.
    fn use_region(&self, step: &mut Step, region: &Region, touched: Range<u64>, (later, uses): (&Use, u8)) -> bool {
        let Some(position) = later.position else { return false };
        if region.block.uses.is_empty() && later.site.shares_operation(&region.block.made) {
            region.stream.set(Some(position.stream()));
        }
        let is_uncertain = uses & may::NOT_USE != 0;
        let is_touched =
            |it: &Lingering| is_uncertain || it.addresses.start < touched.end && touched.start < it.addresses.end;
        // Two copies or memsets are compared byte by byte, in the driver's block.
        let races = |Lingering { work, .. }: &&Lingering| {
            !matches!((work.act, later.act), (Act::Range(_), Act::Range(_)))
                && work.precedence(later, &self.streams, &mut step.totals.doubts) == Precedence::Unordered
        };
        let mut inherited = region.inherited.borrow_mut();
        let racing = inherited.iter().filter(|it| is_touched(it)).filter(races);
        let worst = racing.max_by_key(|it| (!it.is_uncertain, it.work.site.number));
        let is_unsure = worst.is_some_and(|it| is_uncertain || it.is_uncertain);
        if let Some(Lingering { work: earlier, former, .. }) = worst.filter(|_| !is_unsure) {
            self.show_race(step, &Race { block: &region.block, earlier, later, overlap: None, former: Some(former) });
        }
        // An uncertain use stands only for those like it on its stream.
        let is_alike =
            |it: &Lingering| it.is_uncertain && it.work.position.is_some_and(|it| it.stream() == position.stream());
        inherited.retain(|it| !if is_uncertain { is_alike(it) } else { is_touched(it) });
        region.block.uses.note((&step.site, later.act, position, false), uses, &self.streams).is_in_doubt || is_unsure
    }
}
