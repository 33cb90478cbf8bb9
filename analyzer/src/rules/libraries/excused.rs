//! The failures that were taken for attempts. The trace cannot show that what followed did the same work.

use crate::replay::Site;
use crate::rules::FAILED_CALL;
use crate::{NotChecked, words};
use cuvet_traces::library::LibraryStatus;
use std::collections::BTreeMap;

/// By function and status: how many, and one of the calls.
#[derive(Default)]
pub struct Excused(BTreeMap<(String, String), (u64, String)>);

impl Excused {
    pub fn add(&mut self, site: &Site, status: LibraryStatus, count: u64) {
        let key = (site.function.to_string(), status.to_string());
        self.0.entry(key).or_insert_with(|| (0, words::call(site))).0 += count;
    }

    pub fn absorb(&mut self, later: Self) {
        for (key, (count, example)) in later.0 {
            self.0.entry(key).or_insert((0, example)).0 += count;
        }
    }

    pub fn not_checked(&self) -> Vec<NotChecked> {
        let note = |((_, status), (count, example)): (&(String, String), &(u64, String))| {
            let failures = words::count(*count, "failure");
            let why = format!("whether later calls made up for {failures} with {status}, as in {example}");
            NotChecked { rule: FAILED_CALL.name, why }
        };
        self.0.iter().map(note).collect()
    }
}
