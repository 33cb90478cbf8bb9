//! What the loop engine is told of a process, and the numbers by which it knows one site from another.

use crate::actions::{Action, Occurrence, Tally};
use crate::memory::Tensor;
use crate::objects::{LaunchableId, Resource};
use crate::stacks::{Mark, Site};
use crate::streams::StreamId;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

/// The process holds more or less of a resource than before the call.
#[derive(Clone, Copy)]
pub struct Change {
    pub resource: Resource,
    pub before: u64,
    pub after: u64,
    /// The address or handle that was made or released; 0 if it is unknown.
    pub handle: u64,
}

/// A stream is `None` if it is the legacy one, which follows the others.
#[derive(Clone)]
pub(super) enum What {
    Launch {
        launchable: LaunchableId,
        kernels: u32,
        stream: Option<StreamId>,
    },
    /// Most are not boxed: they would leave holes between the blocks that they allocate.
    Action(Action, Tally),
    /// A readback or a wait for one.
    Readback(Action, Rc<Occurrence>, Option<StreamId>),
    Change(Change),
}

/// A device address that an event names.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub hash: u32,
    /// The low half of the call that made its tensor or block, or 0. Unlike an address, that is never reused.
    pub birth: u32,
}

#[derive(Clone)]
pub(super) struct Event {
    pub site: Site,
    pub what: What,
    /// Numbers the pair of stack and kernel, or of stack and action.
    pub symbol: u32,
    /// The thread whose loop it is part of, which for a backward pass is not the one that made the call.
    pub thread: u32,
    /// Its part of the window's list of device addresses.
    pub addresses: Range<u32>,
    /// Those that its thread has made since its previous event.
    pub tensors: Option<Rc<Vec<Rc<Tensor>>>>,
}

impl Event {
    pub fn is_launch(&self) -> bool {
        matches!(self.what, What::Launch { .. })
    }

    pub fn action(&self) -> Option<Action> {
        if let What::Action(action, _) | What::Readback(action, ..) = self.what { Some(action) } else { None }
    }

    pub fn stream(&self) -> Option<StreamId> {
        if let What::Launch { stream, .. } | What::Readback(.., stream) = self.what { stream } else { None }
    }

    pub fn holds_up_host(&self) -> bool {
        matches!(self.action(), Some(Action::AwaitedReadback | Action::Sync))
    }

    /// Whether it takes memory or a handle. Modules do not count: a runtime loads one for each new kernel.
    pub fn acquires(&self) -> bool {
        matches!(&self.what, What::Change(it) if it.resource != Resource::Module && it.after > it.before)
    }

    /// Whether both are of one thread, and in the order of their calls.
    #[inline(always)]
    pub fn leads_to(&self, thread: u32, later: &Site) -> bool {
        self.thread == thread && self.site.number <= later.number
    }

    pub fn is_from_helper(&self) -> bool {
        self.thread != self.site.origin.thread
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    /// A code of kernels or graphs.
    Launch(usize),
    /// Any kernel of a [`Mark::Product`].
    Product,
    Action(Action),
    Change(Resource, bool),
}

#[derive(Default)]
pub(super) struct Symbols {
    numbers: FxHashMap<(u64, Subject), u32>,
    /// By code: the path of its latest launch, and that one's symbol.
    latest: Vec<Option<(u64, u32)>>,
    first_of_path: FxHashMap<u64, u32>,
    /// By symbol. The kernels of one stack share a site, as a library picks them by shape. Without lines, a stack may
    /// stand for many places, so each kernel is a site of its own.
    pub sites: Vec<u32>,
}

impl Symbols {
    #[inline(always)]
    pub fn of(&mut self, site: &Site, subject: Subject) -> u32 {
        let path = site.source.as_ref().map_or(0, |it| it.path);
        let code = if let Subject::Launch(code) = subject { self.latest.get(code) } else { None };
        match code {
            Some(&Some((latest, symbol))) if latest == path => symbol,
            _ => self.search(path, site, subject),
        }
    }

    #[inline(never)]
    fn search(&mut self, path: u64, site: &Site, subject: Subject) -> u32 {
        let is_shared = site.has_lines() && matches!(subject, Subject::Launch(_));
        let known_as = if is_shared && site.has(Mark::Product) { Subject::Product } else { subject };
        let symbol = *self.numbers.entry((path, known_as)).or_insert_with(|| {
            let symbol = self.sites.len() as u32;
            self.sites.push(if is_shared { *self.first_of_path.entry(path).or_insert(symbol) } else { symbol });
            symbol
        });
        if let Subject::Launch(code) = subject {
            self.latest.resize(self.latest.len().max(code + 1), None);
            self.latest[code] = Some((path, symbol));
        }
        symbol
    }
}
