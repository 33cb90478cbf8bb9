//! Counts what each thread launches, copies, allocates and waits for, and samples the counts at its launches.

use super::holdings::{Holdings, Resource};
use super::paged::Paged;
use super::rhythm::{Backdrop, Counts, Figure, Rhythm, Sample};
use super::runners::FamilyId;
use super::sticky::Sticky;
use super::uploads::{Content, History, Novelty, Position, Sources, Upload};
use super::{Pattern, Process, RunnerId, Site, Step};
use cuvet_traces::{Location, Memory, Op, Transfer};
use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;

#[derive(Default)]
pub struct ThreadUsage {
    pub counts: Counts,
    /// By family, so that a graph that is instantiated anew in each run recurs too. With one of its runners.
    rhythms: Paged<Box<(RunnerId, Rhythm)>>,
    /// As of its latest launch, with how often the process's levels had changed by then.
    backdrop: Option<(Rc<Backdrop>, u64)>,
    /// The calls of its first and latest readback, allocation or upload that may be a repeated one.
    pub first_traffic: Option<u64>,
    pub latest_traffic: u64,
    position: Option<Position>,
    /// It has queued nothing since it last waited.
    is_drained: bool,
    /// For its next call: the sources and hashes of its uploads.
    hashes: VecDeque<(u64, u64)>,
}

impl ThreadUsage {
    fn note_traffic(&mut self, site: &Site) {
        self.first_traffic.get_or_insert(site.number);
        self.latest_traffic = site.number;
    }

    /// In the order of their first launches.
    pub fn rhythms(&self, min_runs: u64) -> Vec<(RunnerId, &Rhythm)> {
        let all = self.rhythms.values().map(|it| (it.0, &it.1));
        let mut rhythms: Vec<_> = all.filter(|(_, rhythm)| rhythm.launches >= min_runs.max(2)).collect();
        rhythms.sort_unstable_by_key(|(runner, rhythm)| (rhythm.first.call, *runner));
        rhythms
    }
}

#[derive(Default)]
pub struct Usage {
    threads: Sticky<u32, ThreadUsage>,
    /// Of all threads.
    pub counts: Counts,
    pub steps: Option<Rhythm>,
    pub holdings: Holdings,
    /// Set when the process ends.
    pub peak_device_bytes: u64,
    pub has_hashes: bool,
    history: History,
    pub(super) sources: Sources,
    /// Host code has been queued, or work whose order is hidden. Either may fill a source after it was hashed.
    has_hidden_writers: bool,
}

impl Usage {
    /// In order.
    pub fn threads(&self) -> Vec<(u32, &ThreadUsage)> {
        self.threads.sorted()
    }

    /// Of one thread, or of all.
    pub(super) fn counts_of(&self, thread: Option<u32>) -> Counts {
        thread.map_or(self.counts, |thread| self.threads.get(thread).map(|it| it.counts).unwrap_or_default())
    }

    #[inline(always)]
    fn thread(&mut self, site: &Site) -> &mut ThreadUsage {
        self.threads.get_or_default(site.origin.thread)
    }

    pub(super) fn count(&mut self, site: &Site, amounts: &[(Figure, u64)]) -> &mut ThreadUsage {
        let thread = self.threads.get_or_default(site.origin.thread);
        thread.backdrop = None;
        for &(figure, amount) in amounts.iter().filter(|_| !site.is_ignored) {
            thread.counts[figure] = thread.counts[figure].saturating_add(amount);
            self.counts[figure] = self.counts[figure].saturating_add(amount);
        }
        thread
    }

    #[inline]
    pub(super) fn count_kernel(&mut self, site: &Site) {
        let amount = u64::from(!site.is_ignored);
        self.thread(site).counts[Figure::Kernels] += amount;
        self.counts[Figure::Kernels] += amount;
    }

    pub(super) fn hashed(&mut self, thread: u32, source: u64, hash: u64) {
        self.has_hashes = true;
        self.threads.get_or_default(thread).hashes.push_back((source, hash));
    }

    /// Hashes hold for one call.
    #[inline]
    pub(super) fn drop_hashes(&mut self, site: &Site) {
        if self.has_hashes {
            self.thread(site).hashes.clear();
        }
    }

    /// Waits with nothing queued between them are one. A thread that only watches holds nothing up.
    pub(super) fn waited(&mut self, site: &Site) {
        let thread = self.thread(site);
        if thread.position.is_some() && !mem::replace(&mut thread.is_drained, true) {
            self.count(site, &[(Figure::Waits, 1)]);
        }
    }

    pub(super) fn read_back(&mut self, site: &Site, destination: u64, bytes: u64) {
        self.sources.written_at(destination);
        let thread = self.count(site, &[(Figure::Readbacks, 1), (Figure::ReadBytes, bytes)]);
        thread.is_drained = false;
        thread.note_traffic(site);
    }
}

#[inline(never)]
fn beat_step(steps: &mut Option<Rhythm>, site: &Site, now: Sample) {
    match steps {
        Some(steps) => steps.beat(site, now),
        None => *steps = Some(Rhythm::new(site, now)),
    }
}

impl Process {
    /// Comes after [`Runs::launch`](super::runs::Runs::launch), and before the launch's work is counted.
    #[inline(never)]
    pub(super) fn sample_usage(&mut self, step: &Step, runner: RunnerId, family: FamilyId) {
        let (site, Usage { threads, counts, steps, holdings, .. }) = (&step.site, &mut self.usage);
        let levels = || holdings.levels(step.ledger.held_by(self.number), step.ledger.pooled_by(self.number));
        if steps.as_ref().map_or(0, |steps| steps.launches) < self.runs.steps().count {
            let now = Sample::new(site, counts, counts, Backdrop::new(*counts, levels()));
            beat_step(steps, site, now);
        }
        let (thread, changes) = (threads.get_or_default(site.origin.thread), holdings.changes + step.ledger.changes);
        let backdrop = match &thread.backdrop {
            Some((backdrop, as_of)) if *as_of == changes => backdrop.clone(),
            _ => thread.backdrop.insert((Backdrop::new(thread.counts, levels()), changes)).0.clone(),
        };
        let now = Sample::new(site, counts, &thread.counts, backdrop);
        let mut previous_call = 0;
        if let Some((_, rhythm)) = thread.rhythms.get_mut(family.0).map(Box::as_mut) {
            previous_call = rhythm.last.call;
            rhythm.beat(site, now);
        } else {
            thread.rhythms.insert(family.0, Box::new((runner, Rhythm::new(site, now))));
        }
        (thread.position, thread.is_drained) = (Some(Position { family, call: site.number, previous_call }), false);
        thread.counts[Figure::Launches] += 1;
        counts[Figure::Launches] += 1;
    }

    /// With `reads_later`, the source is pinned and the call has returned before the copy is done.
    pub(super) fn count_upload(&mut self, step: &Step, transfer: &Transfer, bytes: u64, reads_later: bool) {
        let (site, usage) = (&step.site, &mut self.usage);
        let source = transfer.src.address.wrapping_add(transfer.src.offset);
        let thread = usage.thread(site);
        let hash = (thread.hashes.iter().position(|&(hashed, _)| hashed == source))
            .and_then(|index| thread.hashes.drain(..=index).next_back());
        let position = thread.position;
        let novelty = hash.map_or(Novelty::Undecided, |(_, hash)| {
            let pinned = self.memory.live_at(source).map(|block| block.start..block.end());
            let is_sure = !reads_later
                || usage.sources.watch(pinned.unwrap_or(source..source.saturating_add(bytes)))
                    && !usage.has_hidden_writers;
            let content = Content { hash, bytes, context: self.contexts.current(site.origin.thread) };
            let destination = transfer.dst.address.wrapping_add(transfer.dst.offset);
            let block = self.memory.live_at(destination).cloned();
            match usage.history.is_repeated(content, Upload { call: site.number, position, destination, block }) {
                true if is_sure => Novelty::Repeated,
                true => Novelty::Undecided,
                false => Novelty::New,
            }
        });
        usage.count(site, &[(Figure::Uploads, 1), (Figure::UploadedBytes, bytes)]).is_drained = false;
        let thread = match novelty {
            Novelty::New => return,
            Novelty::Undecided => usage.count(site, &[(Figure::UndecidedUploads, 1)]),
            Novelty::Repeated => {
                self.runs.occur(Pattern::Upload, site, step.call, bytes);
                usage.count(site, &[(Figure::RepeatedUploads, 1), (Figure::RepeatedBytes, bytes)])
            }
        };
        thread.note_traffic(site);
    }

    /// Comes after a successful call has been replayed.
    pub(super) fn count_usage(&mut self, step: &Step) {
        let memory = |on_host| if on_host { Resource::PinnedBytes } else { Resource::DeviceBytes };
        match step.call.op {
            Op::HostFunction { .. } | Op::HiddenOrder { .. } => self.usage.has_hidden_writers = true,
            Op::HostAlias { host, device } if host != device => {
                if let Some(block) = self.memory.live_at(host) {
                    self.usage.sources.watch(block.start..block.end());
                    self.usage.sources.written_at(host);
                }
            }
            Op::Alloc(alloc) if alloc.memory != Memory::Imported => {
                // A captured allocation makes no block yet, and an imported trace has no addresses.
                let block = self.memory.live_at(alloc.address).filter(|block| block.made.number == step.site.number);
                if block.is_some() || self.lacks_arguments {
                    let resource = memory(block.is_some_and(|block| block.on_host));
                    self.count_allocation(step, resource, alloc.address, alloc.bytes);
                }
            }
            Op::PhysicalCreate { handle, bytes, location } => {
                self.count_allocation(step, memory(location == Location::Host), handle, bytes);
            }
            Op::ArrayCreate { array, bytes } => self.count_allocation(step, Resource::DeviceBytes, array, bytes),
            Op::Free { address: handle, .. } | Op::ArrayDestroy { array: handle } => {
                let on_host = self.memory.freed_at(handle).map(|block| block.on_host);
                for side in [false, true].into_iter().filter(|&side| on_host.is_none_or(|known| known == side)) {
                    self.usage.holdings.release(memory(side), handle, &step.site);
                }
            }
            _ if !self.lacks_arguments => self.count_handle(step),
            _ => {}
        }
    }

    fn count_allocation(&mut self, step: &Step, resource: Resource, handle: u64, bytes: u64) {
        let site = &step.site;
        self.runs.occur(Pattern::Alloc, site, step.call, bytes);
        self.usage.holdings.remember(resource, handle, site);
        self.usage.count(site, &[(Figure::Allocations, 1), (Figure::AllocatedBytes, bytes)]).note_traffic(site);
    }

    fn count_handle(&mut self, step: &Step) {
        let (resource, handle, is_made) = match step.call.op {
            Op::ContextCreate { context, .. } => (Resource::Context, context, true),
            Op::ContextDestroy { context } => (Resource::Context, context, false),
            Op::GraphInstantiate { exec, .. } => (Resource::ExecutableGraph, exec, true),
            Op::GraphExecDestroy { exec } => (Resource::ExecutableGraph, exec, false),
            Op::GraphCreate { graph } | Op::GraphClone { graph, .. } | Op::CaptureEnd { graph, .. } => {
                (Resource::Graph, graph, true)
            }
            Op::GraphDestroy { graph } => (Resource::Graph, graph, false),
            Op::ModuleLoad { module, .. } => (Resource::Module, module, true),
            Op::ModuleUnload { module } => (Resource::Module, module, false),
            Op::StreamCreate { stream, .. } => (Resource::Stream, stream, true),
            Op::StreamDestroy { stream } => (Resource::Stream, stream, false),
            Op::EventCreate { event, .. } => (Resource::Event, event, true),
            Op::EventDestroy { event } => (Resource::Event, event, false),
            _ => return,
        };
        if is_made {
            let is_library = matches!(step.call.op, Op::ModuleLoad { library: true, .. });
            let context = (!is_library).then(|| self.contexts.current(step.site.origin.thread));
            self.usage.holdings.create(resource, handle, context, &step.site);
        } else {
            self.usage.holdings.release(resource, handle, &step.site);
        }
    }
}
