//! Tells which ranges all the calls of a series since any point were in, in room that does not grow with the calls.

use super::Site;
use crate::range_names::stem;
use std::rc::Rc;

#[derive(Clone)]
struct Streak {
    name: Rc<str>,
    /// The latest call outside the range, and the latest outside it or under another of its numbers.
    lacked: u64,
    differed: u64,
}

#[derive(Clone, Default)]
pub(super) struct Streaks {
    /// Of the ranges of the call that came last.
    open: Vec<Streak>,
    latest: u64,
}

impl Streaks {
    pub fn add(&mut self, site: &Site) {
        let latest = self.latest;
        self.latest = latest.max(site.number);
        if site.ranges().iter().eq(self.open.iter().map(|it| &it.name)) {
            return;
        }
        let follow = |name: &Rc<str>| {
            self.open.iter().find(|it| it.name == *name).cloned().unwrap_or_else(|| {
                let lacked = self.open.iter().find(|it| stem(&it.name) == stem(name)).map_or(latest, |it| it.lacked);
                Streak { name: name.clone(), lacked, differed: latest }
            })
        };
        self.open = site.ranges().iter().map(follow).collect();
    }

    pub fn since(&self, call: u64) -> Vec<&str> {
        let unbroken = self.open.iter().filter(|it| it.lacked < call);
        unbroken.map(|it| if it.differed < call { &it.name } else { stem(&it.name) }).collect()
    }
}
