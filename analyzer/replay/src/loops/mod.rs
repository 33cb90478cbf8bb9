//! Finds a process's loops, and sums up what their runs hold. Findings, residency, the gate and the views all read this.
//!
//! Events gather in a window of bounded length. When it is full, it is split into sequences of threads that belong
//! together (`threads`), and each sequence is searched for sites that recur (`search`). Of nested repeats, the addresses
//! in the launches tell which are steps and which are parts of a step (`addresses`). The steps are cut into runs
//! (`runs`) and added to their loop's statistics (`statistics`, `growth`, `tensors`). Marked steps skip the search
//! (`marked`).

mod addresses;
mod catalog;
mod events;
mod growth;
mod marked;
mod new_tensors;
mod runs;
mod search;
mod sequence;
mod statistics;
mod tensors;
mod threads;

pub use catalog::{Body, Run};
pub use events::Change;
pub use growth::Trend;
pub use statistics::{Loop, LoopKind, Series, Track};
pub use tensors::{HARMLESS_SCALARS, Pile, Reads};

use crate::actions::{Action, Occurrence};
use crate::collections::push_in_place;
use crate::memory::Tensor;
use crate::objects::{Launchable, LaunchableId, Launchables};
use crate::stacks::Site;
use crate::streams::StreamId;
use catalog::Catalog;
use events::{Address, Event, Subject, Symbols, What};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

/// How many events are searched together, unless the process has so many sites that a few runs would not fit.
const WINDOW: usize = 1 << 18;
const WINDOW_PER_SYMBOL: usize = 8;
/// How many of a launch's addresses are kept.
pub(crate) const ADDRESS_LIMIT: usize = 12;

#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub min_runs: u64,
    pub percent: u8,
    /// Whether each run is listed, besides being counted.
    pub lists_runs: bool,
    /// Whether the trace goes on after the part that is judged.
    pub judges_part: bool,
}

impl Settings {
    /// How many of a loop's runs must hold something for it to be per run. In a short loop, one or two are warm-up.
    pub fn quorum(self, runs: u64) -> u64 {
        (runs * u64::from(self.percent)).div_ceil(100).max(self.min_runs).min(runs.saturating_sub(1)).max(1)
    }

    fn min_len(self) -> usize {
        self.min_runs.try_into().unwrap_or(usize::MAX)
    }
}

fn hash(address: u64) -> u32 {
    (address ^ address >> 32) as u32
}

#[derive(Default)]
pub struct Loops {
    pub settings: Settings,
    window: Vec<Event>,
    /// Whether it may have events of several threads, or some that are not in the order of their calls.
    is_mixed: bool,
    /// What the window's events name.
    addresses: Vec<Address>,
    /// By the hash of an address that the window's events took: the latest call to use it that is no event.
    outside_uses: FxHashMap<u32, u64>,
    symbols: Symbols,
    scratch: sequence::Scratch,
    catalog: Catalog,
    marked: marked::Marked,
    new_tensors: new_tensors::NewTensors,
    /// Most launches of a full window were in no loop.
    pub(crate) has_unexplained_window: bool,
}

impl Loops {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// The next event names this address. The call `made` made its memory.
    #[inline(always)]
    pub(crate) fn name(&mut self, address: u64, made: u64) {
        self.addresses.push(Address { hash: hash(address), birth: made as u32 });
    }

    /// `thread` is the one that the launch is made for.
    #[inline(always)]
    pub(crate) fn launch(
        &mut self,
        caller: (&Site, u32),
        (id, it): (LaunchableId, &Launchable),
        stream: Option<StreamId>,
    ) {
        let what = || What::Launch { launchable: id, kernels: it.graph_kernels.unwrap_or(1) as u32, stream };
        self.push(caller, Subject::Launch(it.code_id.0), what);
    }

    pub(crate) fn act(
        &mut self,
        thread: u32,
        action: Action,
        occurrence: Occurrence,
        (stream, address): (Option<StreamId>, Option<u64>),
    ) {
        let site = occurrence.wait.as_ref().map_or(&occurrence.site, |(_, wait)| wait);
        // A readback counts when it is waited for, and is known by the place of its copy.
        let site = &occurrence.site.at_time_of(site);
        let what = match (&occurrence.wait, stream) {
            (None, None) => What::Action(action, occurrence.tally),
            _ => What::Readback(action, Rc::new(occurrence), stream),
        };
        self.push_naming((site, thread), (what, Subject::Action(action)), address);
    }

    pub(crate) fn change(&mut self, (site, thread): (&Site, u32), change: Change) {
        let is_rise = change.after > change.before;
        let address = Some(change.handle).filter(|&it| is_rise && change.resource.is_memory() && it != 0);
        let subject = Subject::Change(change.resource, is_rise);
        self.push_naming((site, thread), (What::Change(change), subject), address);
        self.outside_uses
            .extend(address.filter(|_| self.settings.judges_part && !site.is_ignored).map(|it| (hash(it), 0)));
    }

    /// A call outside the judged part of the trace uses this address.
    pub(crate) fn use_outside(&mut self, address: u64, site: &Site) {
        self.outside_uses.get_mut(&hash(address)).into_iter().for_each(|latest| *latest = site.number);
    }

    /// It goes with the thread's next event, and has no part in the search.
    pub(crate) fn make_tensor(&mut self, thread: u32, tensor: Rc<Tensor>, is_from_loader: bool) {
        if !tensor.made.is_ignored {
            self.new_tensors.add(thread, tensor, is_from_loader);
        }
    }

    fn push_naming(
        &mut self,
        caller @ (site, _): (&Site, u32),
        (what, subject): (What, Subject),
        address: Option<u64>,
    ) {
        if site.is_ignored {
            return address.into_iter().for_each(|it| self.use_outside(it, site));
        }
        address.into_iter().for_each(|it| self.name(it, 0));
        self.push(caller, subject, || what);
    }

    #[inline(always)]
    fn push(&mut self, (site, thread): (&Site, u32), subject: Subject, what: impl FnOnce() -> What) {
        if self.window.len() >= WINDOW.max(WINDOW_PER_SYMBOL * self.symbols.sites.len()) {
            self.search_window(false);
        }
        let (symbol, tensors) = (self.symbols.of(site, subject), self.new_tensors.take(thread, site));
        let (site, addresses) = (site.clone(), self.named()..self.addresses.len() as u32);
        self.is_mixed |= self.window.last().is_some_and(|it| !it.leads_to(thread, &site));
        push_in_place(&mut self.window, || Event { site, what: what(), symbol, thread, addresses, tensors });
        if self.marked.thread.is_some() {
            self.add_to_marked();
        }
    }

    /// How many addresses the window's events name. The rest are for the next one.
    #[inline(always)]
    fn named(&self) -> u32 {
        self.window.last().map_or(0, |it| it.addresses.end)
    }

    /// Takes the newest event.
    fn add_to_marked(&mut self) {
        self.window.last().into_iter().for_each(|event| self.marked.add(event, self.settings));
        if self.has_marked_steps() {
            self.window.pop();
            self.addresses.truncate(self.named() as usize);
        }
    }

    fn has_marked_steps(&self) -> bool {
        self.marked.count >= self.settings.min_runs
    }

    /// Unless the process has ended, it keeps the end of each sequence, where a loop may go on.
    #[inline(never)]
    fn search_window(&mut self, is_last: bool) {
        let (total, named) = (self.window.len(), self.named() as usize);
        let sequences = match self.is_mixed {
            true => threads::sequences(&mut self.window, self.settings),
            false => vec![Vec::from_iter(0..total as u32)],
        };
        let is_small = |indices: &[u32]| indices.len() < total / 16;
        let in_small: usize = sequences.iter().filter(|it| is_small(it)).map(Vec::len).sum();
        let lifetimes = addresses::Lifetimes::new(&self.window, &self.addresses, &self.outside_uses);
        self.scratch.begin_window(self.symbols.sites.len());
        let in_loops = |catalog: &Catalog| catalog.loops.iter().map(|it| it.launches.total).sum::<u64>();
        let (mut is_kept, earlier) = (vec![false; total], in_loops(&self.catalog));
        for indices in &sequences {
            let mut done = 0;
            // A slow thread waits until it has a window's worth of its own, however busy the others are.
            if is_last || !is_small(indices) || in_small > total / 4 {
                let events = indices.iter().map(|&index| &self.window[index as usize]).collect();
                let context = (&self.symbols, &lifetimes, self.settings);
                done = self.catalog.search(events, is_last || is_small(indices), context, &mut self.scratch);
            }
            indices[done..].iter().for_each(|&index| is_kept[index as usize] = true);
        }
        let (mut is_kept, mut launches_done, mut end) = (is_kept.into_iter(), 0, 0);
        self.window.retain_mut(|event| {
            let (is_kept, Range { start: first, end: last }) = (is_kept.next() == Some(true), event.addresses.clone());
            if is_kept {
                self.addresses.copy_within(first as usize..last as usize, end as usize);
                event.addresses = end..end + (last - first);
                end = event.addresses.end;
            }
            launches_done += u64::from(!is_kept && event.is_launch());
            is_kept
        });
        self.is_mixed = self.is_mixed && !self.window.is_sorted_by(|a, b| a.leads_to(b.thread, &b.site));
        self.addresses.drain(end as usize..named);
        let earlier_uses = std::mem::take(&mut self.outside_uses);
        self.outside_uses.extend(
            self.addresses[..end as usize].iter().filter_map(|it| Some((it.hash, *earlier_uses.get(&it.hash)?))),
        );
        self.has_unexplained_window |= !is_last && 2 * (in_loops(&self.catalog) - earlier) < launches_done;
    }

    /// The process has made its last call.
    pub(crate) fn end(&mut self, launchables: &Launchables) {
        if self.has_marked_steps() {
            self.catalog.loops = self.marked.end(self.settings).into_iter().collect();
        } else {
            self.search_window(true);
            self.catalog.end(launchables);
        }
    }

    /// Complete once the process has ended.
    pub fn all(&self) -> &[Loop] {
        &self.catalog.loops
    }

    /// The one that launches the most, once the process has ended.
    pub fn main(&self) -> Option<&Loop> {
        self.catalog.main.map(|index| &self.catalog.loops[index])
    }

    /// How many steps the program has marked that have a launch in them.
    pub(crate) fn marked_steps(&self) -> u64 {
        self.marked.count
    }

    /// The runs that have been found since the last call, if the settings list them.
    pub(crate) fn take_runs(&mut self) -> impl Iterator<Item = Run> {
        self.catalog.listed.drain(..).chain(self.marked.listed.drain(..))
    }
}
