//! Collects findings, one a cause.

use crate::replay::{Block, Moment, Site};
use crate::{CallSite, Finding, Related, Rule, words};
use cuvet_traces::CudaErrorKind;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

/// From this many findings on, causes that differ only in their particulars are merged.
const DETAILED_LIMIT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FindingId(usize);

struct Entry {
    finding: Finding,
    /// Failures that followed from the cause.
    followers: u64,
    follower_functions: Vec<(Rc<str>, CudaErrorKind)>,
    processes: BTreeSet<(u32, u32)>,
}

#[derive(Default)]
pub struct Findings {
    entries: Vec<Entry>,
    causes: FxHashMap<u64, FindingId>,
}

pub fn finding(rule: &Rule, site: &Site, message: String, notes: Vec<String>, help: &str, details: Value) -> Finding {
    Finding {
        rule: rule.name,
        level: rule.level,
        status: None,
        count: 0,
        message,
        notes,
        help: help.to_owned(),
        location: site.source.as_ref().and_then(|source| source.location()),
        stack: site.source.as_ref().map(|source| source.stack()).unwrap_or_default(),
        related: Vec::new(),
        call: call_site(site),
        details,
    }
}

/// Adds to `finding` where `block` was allocated and, if it has been, freed.
pub fn with_history(mut finding: Finding, block: &Block) -> Finding {
    finding.related.extend(related("allocated", &block.made));
    finding.related.extend(block.freed.get().and_then(|freed| related("freed", freed)));
    finding
}

pub fn related(role: &'static str, site: &Site) -> Option<Related> {
    let source = site.source.as_ref()?;
    Some(Related { role, location: source.location()?, stack: source.stack() })
}

pub fn call_site(site: &Site) -> CallSite {
    let function = site.function.to_string();
    CallSite { trace: site.trace, pid: site.origin.pid, tid: site.origin.tid, number: site.number, function }
}

impl Findings {
    /// Counts `count` strikes of a cause at `site`. `describe` is called for the first only. Each place in the
    /// source has its own finding.
    pub fn record(
        &mut self,
        site: &Site,
        count: u64,
        (cause, particulars): (impl Hash, impl Hash),
        describe: impl FnOnce() -> Finding,
    ) -> FindingId {
        let mut hasher = DefaultHasher::new();
        cause.hash(&mut hasher);
        let coarse = hasher.finish();
        (1, particulars, site.key()).hash(&mut hasher);
        let fine = hasher.finish();
        let key = if self.entries.len() < DETAILED_LIMIT || self.causes.contains_key(&fine) { fine } else { coarse };
        let id = *self.causes.entry(key).or_insert(FindingId(self.entries.len()));
        if self.entries.get(id.0).is_none_or(|entry| entry.finding.count == 0) {
            let entry =
                Entry { finding: describe(), followers: 0, follower_functions: Vec::new(), processes: BTreeSet::new() };
            match self.entries.get_mut(id.0) {
                Some(withdrawn) => *withdrawn = entry,
                None => self.entries.push(entry),
            }
        }
        self.count(id, site, count);
        id
    }

    pub fn count(&mut self, id: FindingId, site: &Site, count: u64) {
        let entry = &mut self.entries[id.0];
        entry.finding.count += count;
        entry.processes.insert((site.trace, site.origin.process));
    }

    /// Takes back strikes that turned out to be harmless.
    pub fn withdraw(&mut self, id: FindingId, count: u64) {
        let finding = &mut self.entries[id.0].finding;
        finding.count = finding.count.saturating_sub(count);
    }

    pub fn get_mut(&mut self, id: FindingId) -> &mut Finding {
        &mut self.entries[id.0].finding
    }

    /// Puts a failed call down to a finding's cause.
    pub fn follow(&mut self, id: FindingId, at: &Moment) {
        let entry = &mut self.entries[id.0];
        entry.followers += 1;
        let follower = (at.site.function.clone(), at.call.result());
        if entry.follower_functions.len() < 32 && !entry.follower_functions.contains(&follower) {
            entry.follower_functions.push(follower);
        }
    }

    pub fn finish(self) -> Vec<Finding> {
        let entries = self.entries.into_iter().filter(|entry| entry.finding.count > 0);
        let mut findings: Vec<_> = entries.map(Entry::finish).collect();
        findings.sort_by_key(|it| (it.level, it.call.trace, it.call.pid, it.call.number));
        // A rule's findings that have a cost stand together, where its first one was, costliest first.
        let (mut position, mut firsts) = (0, FxHashMap::default());
        let mut keyed: Vec<_> = (findings.into_iter())
            .map(|it| {
                position += 1;
                let cost = it.details["wait_ns"].as_u64();
                let place = cost.map_or(position, |_| *firsts.entry(it.rule).or_insert(position));
                ((place, Reverse(cost)), it)
            })
            .collect();
        keyed.sort_by_key(|(key, _)| *key);
        keyed.into_iter().map(|(_, finding)| finding).collect()
    }
}

impl Entry {
    fn finish(self) -> Finding {
        let Self { mut finding, followers, follower_functions, processes } = self;
        if followers > 0 {
            let names = words::list(follower_functions.iter().map(|(name, error)| format!("`{name}` ({error})")), 4);
            finding.notes.push(format!("{} failed as a result: {names}", words::count(followers, "later call")));
            finding.details["later_failures"] = json!(followers);
        }
        if processes.len() > 1 {
            finding.notes.push(format!("seen in {} processes; the notes above describe one", processes.len()));
        }
        finding.details["processes"] = json!(processes.len());
        finding
    }
}
