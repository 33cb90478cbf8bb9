//! Gives rows their names: of kernels, places and enclosing ranges, each made once.

use super::readings::Numbering;
use super::{Caller, Process, Range, Row, Site, Task, Time};
use crate::words;
use cuvet_replay::{self as replay, AccountId, Source, Submitted};
use cuvet_traces::{Call, Origin};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Default)]
pub struct Names {
    functions: FxHashSet<Rc<str>>,
    demangled: FxHashMap<Rc<str>, Rc<str>>,
    pub finished_traces: u32,
    processes: u64,
    pub runs: super::RunIndex,
}

impl Names {
    pub fn task(&mut self, work: Submitted) -> Task {
        let mut name = |symbol: &Rc<str>| self.demangled(symbol);
        match work {
            Submitted::Kernel { handle, geometry, symbol, .. } => {
                Task::Kernel { handle, name: symbol.as_ref().map(name), symbol, geometry }
            }
            Submitted::Copy { direction, bytes } => Task::Copy { direction, bytes },
            Submitted::Memset { bytes } => Task::Fill { bytes },
            Submitted::Graph { first_symbol } => Task::Graph { first_kernel: first_symbol.as_ref().map(&mut name) },
        }
    }

    pub fn demangled(&mut self, symbol: &str) -> Rc<str> {
        let known = self.demangled.get(symbol).cloned();
        known.unwrap_or_else(|| self.demangled.entry(symbol.into()).or_insert(words::demangle(symbol).into()).clone())
    }

    fn function(&mut self, name: &str) -> Rc<str> {
        self.functions.get(name).cloned().unwrap_or_else(|| {
            let name = Rc::<str>::from(name);
            self.functions.insert(name.clone());
            name
        })
    }
}

pub struct ProcessNames {
    pub process: Rc<Process>,
    /// What the process holds in each account, and since when.
    pub held: FxHashMap<AccountId, (u64, Time)>,
    pub numbering: Numbering,
    calls: u64,
    /// By stack, with the source that each was made from.
    sites: FxHashMap<u32, (Rc<Source>, Option<Rc<Site>>)>,
    /// By thread and then in the order of their starts.
    open_ranges: BTreeMap<(u32, u64), Range>,
    range_keys: FxHashMap<u64, (u32, u64)>,
    started_ranges: u64,
}

impl ProcessNames {
    pub fn new(origin: Origin, host: &str, command: &[&str], names: &mut Names) -> Self {
        names.processes += 1;
        let process = Rc::new(Process {
            id: names.processes,
            trace: names.finished_traces + 1,
            number: origin.process,
            pid: origin.pid,
            host: (!host.is_empty()).then(|| host.to_owned()),
            rank: None,
            command: command.iter().map(|&word| word.to_owned()).collect(),
        });
        let (held, numbering, sites, open_ranges, range_keys) = Default::default();
        Self { process, held, numbering, calls: 0, sites, open_ranges, range_keys, started_ranges: 0 }
    }

    pub fn caller(&mut self, origin: Origin, call: &Call, state: &replay::Process, names: &mut Names) -> Rc<Caller> {
        self.calls += 1;
        Rc::new(Caller {
            process: self.process.clone(),
            thread: origin.thread,
            tid: origin.tid,
            call: self.calls,
            function: names.function(call.function),
            start: call.start,
            host_ns: call.duration,
            site: self.site(state.latest_stack(), state),
            range: self.range(origin.thread),
            run: names.runs.run_of(&self.process, origin.thread, self.calls),
        })
    }

    pub fn site(&mut self, stack: u32, state: &replay::Process) -> Option<Rc<Site>> {
        let source = state.source(stack)?;
        if let Some((_, site)) = self.sites.get(&stack).filter(|(known, _)| Rc::ptr_eq(known, &source)) {
            return site.clone();
        }
        let site = source.location().map(|location| Rc::new(Site { text: location.to_string(), location }));
        self.sites.insert(stack, (source, site.clone()));
        site
    }

    pub fn range(&self, thread: u32) -> Option<Rc<str>> {
        self.innermost(thread).map(|range| range.name.clone())
    }

    fn innermost(&self, thread: u32) -> Option<&Range> {
        self.open_ranges.range((thread, 0)..=(thread, u64::MAX)).next_back().map(|(_, range)| range)
    }

    pub fn start_range(&mut self, Origin { thread, tid, .. }: Origin, id: u64, name: &str, start: Time, is_step: bool) {
        self.started_ranges += 1;
        let (key, process) = ((thread, self.started_ranges), self.process.clone());
        let depth = self.innermost(thread).map_or(0, |outer| outer.depth + 1);
        self.range_keys.insert(id, key);
        self.open_ranges
            .insert(key, Range { process, thread, tid, name: name.into(), is_step, depth, start, end: None });
    }

    pub fn end_range(&mut self, id: u64, time: Time) -> Option<Range> {
        let range = self.open_ranges.remove(&self.range_keys.remove(&id)?)?;
        Some(Range { end: Some(time.max(range.start)), ..range })
    }

    pub fn end(self, visit: &mut dyn FnMut(Row)) {
        self.open_ranges.values().for_each(|range| visit(Row::Range(range)));
    }
}
