//! Lists the refusals that were taken for probes, so that a user can still find them.

use crate::{report::Probe, words};
use cuvet_replay::{Site, TENSOR_ALLOCATOR};
use std::collections::BTreeMap;

/// A search for the batch size that fits may take a few tries.
const MANY_ERRORS: u64 = 4;

#[derive(Default)]
pub struct ProbeList {
    /// By function, result and asker.
    probes: BTreeMap<(String, String, Option<String>), Probe>,
    /// By function and result: how many calls of libraries, and one of them.
    assumed: BTreeMap<(String, String), (u64, String)>,
}

impl ProbeList {
    pub fn add(&mut self, site: &Site, result: String, count: u64) {
        let (function, by) = (site.function.to_string(), site.asker_name().map(str::to_owned));
        let key = (function.clone(), result.clone(), by.clone());
        let location = || site.source.as_ref()?.location();
        self.probes
            .entry(key)
            .or_insert_with(|| Probe { function, result, count: 0, by, location: location() })
            .count += count;
    }

    /// For a library's work that the program was refused. The trace cannot show that what followed did the same work.
    pub fn add_doubt(&mut self, site: &Site, result: String, count: u64) {
        self.assumed.entry((site.function.to_string(), result)).or_insert_with(|| (0, words::call(site))).0 += count;
    }

    pub fn absorb(&mut self, later: Self) {
        for (key, probe) in later.probes {
            let count = probe.count;
            self.probes.entry(key).and_modify(|known| known.count += count).or_insert(probe);
        }
        for (key, (count, example)) in later.assumed {
            self.assumed.entry(key).or_insert((0, example)).0 += count;
        }
    }

    /// The probes, and the doubts for `not_checked`.
    pub fn finish(self) -> (Vec<Probe>, Vec<String>) {
        let doubt = |((_, result), (count, example))| {
            let failures = words::count(count, "failure");
            format!("whether later calls made up for {failures} with {result}, as in {example}")
        };
        let is_habit = |it: &&Probe| it.function == TENSOR_ALLOCATOR && it.count >= MANY_ERRORS;
        let caught = self.probes.values().filter(is_habit).map(|Probe { count, location, .. }| {
            let place = location.as_ref().map(|it| format!(", as at {}", words::file_and_line(it))).unwrap_or_default();
            format!("whether work was skipped: PyTorch ran out of memory {count} times{place}, and the program went on")
        });
        let doubts = self.assumed.into_iter().map(doubt).chain(caught).collect();
        (self.probes.into_values().collect(), doubts)
    }
}
