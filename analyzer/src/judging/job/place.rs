//! Calls, in a form that outlives replay and can move to another thread.

use crate::judging::{Rule, findings::unplaced_finding};
use crate::report::{CallSite, Finding, Related};
use cuvet_replay::{Location, Site};
use cuvet_traces::Origin;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde_json::Value;
use std::sync::Arc;

/// After this many places of a process, calls from one line share a place whatever their callers and threads.
const DETAILED_LIMIT: usize = 512;

pub struct Place {
    pub function: String,
    pub inside: Option<String>,
    pub location: Option<Location>,
    /// As [`Site::key`].
    pub key: Option<u64>,
    pub trace: u32,
    pub origin: Origin,
    stack: Vec<Location>,
}

#[derive(Clone)]
pub struct Call {
    pub place: Arc<Place>,
    pub number: u64,
    pub start: u64,
}

#[derive(Default)]
pub(super) struct Places(IndexMap<(u64, Option<u64>, u32), Arc<Place>, FxBuildHasher>);

impl Places {
    /// Gives its number, and whether it was known.
    pub fn add(&mut self, site: &Site) -> (u32, bool) {
        let function = std::hash::BuildHasher::hash_one(&FxBuildHasher, &*site.function);
        let detailed = (function, site.source.as_ref().map(|it| it.path), site.origin.thread);
        if let Some(index) = self.0.get_index_of(&detailed) {
            return (index as u32, true);
        }
        let has_room = self.0.len() < DETAILED_LIMIT;
        let entry = self.0.entry(if has_room { detailed } else { (function, site.key(), 0) });
        let found = (entry.index() as u32, matches!(entry, indexmap::map::Entry::Occupied(_)));
        entry.or_insert_with(|| Arc::new(Place::of(site, has_room)));
        found
    }

    pub fn get(&self, number: u32) -> Arc<Place> {
        self.0[number as usize].clone()
    }

    pub fn call(&mut self, site: &Site) -> Call {
        let (number, _) = self.add(site);
        Call { place: self.get(number), number: site.number, start: site.start }
    }
}

impl Place {
    fn of(site: &Site, with_stack: bool) -> Self {
        let source = site.source.as_ref();
        Self {
            function: site.function.to_string(),
            inside: site.inside.as_ref().map(|it| it.function.to_string()),
            location: source.and_then(|it| it.location()),
            key: site.key(),
            trace: site.trace,
            origin: site.origin,
            stack: source.filter(|_| with_stack).map(|it| it.stack()).unwrap_or_default(),
        }
    }

    /// Such as ` at train.py:31, in step`, or nothing.
    pub fn at(&self) -> String {
        self.location.as_ref().map(|it| format!(" at {}", it.without_folders())).unwrap_or_default()
    }

    /// Whether the two have the same line, and the same callers.
    pub fn is_like(&self, other: &Self) -> bool {
        self.key == other.key && self.stack == other.stack
    }

    pub fn related(&self, role: &'static str) -> Option<Related> {
        Some(Related { role, location: self.location.clone()?, stack: self.stack.clone() })
    }
}

impl Call {
    pub fn of(site: &Site) -> Self {
        Self { place: Arc::new(Place::of(site, true)), number: site.number, start: site.start }
    }

    pub fn site(&self) -> CallSite {
        let Place { function, inside, trace, origin: Origin { pid, tid, .. }, .. } = &*self.place;
        let (function, inside) = (function.clone(), inside.clone());
        CallSite { trace: *trace, pid: *pid, tid: *tid, number: self.number, function, inside }
    }

    pub fn finding(&self, rule: &Rule, message: String, notes: Vec<String>, help: &str, details: Value) -> Finding {
        let (location, stack) = (self.place.location.clone(), self.place.stack.clone());
        Finding { location, stack, ..unplaced_finding(rule, self.site(), (message, notes, help), details) }
    }
}
