//! Sums up a recording section by section, such as one test after the other, while the driver's state carries on.

use crate::loops::Loops;
use crate::process::{Observer, Replay};
use crate::totals::{Tallies, Totals};
use crate::usage::Watch;
use cuvet_traces::{Ending, Origin};

/// That of the range around a section. The shim gives no range this one.
const RANGE_ID: u64 = u64::MAX;

impl Replay {
    /// `watches` are as many as before, in the same order. With `adds`, memory counts only if the section allocates it.
    pub fn begin_section(&mut self, watches: Vec<Watch>, adds: bool) {
        self.watches = watches;
        self.extras.tallies = Some(Tallies::default());
        self.callers.outdate();
        if adds {
            self.ledger.restart();
        }
    }

    /// Opens the watched range `name` in a process, until the section ends. It names no call.
    pub fn watch_section(&mut self, origin: Origin, name: &str) {
        let process = self.processes.of(origin);
        process.ranges.enter(origin.thread, "");
        let site = process.site(self.finished_traces + 1, origin, "nvtxRangeStart".into(), 0);
        let mark = || Some(self.ledger.mark(&site));
        process.ranges.begin((origin.thread, RANGE_ID, name), &self.watches, &process.usage, mark);
        self.callers.outdate();
    }

    /// Shows each running process as if it had come to `ending`, and gives the section's totals. With `is_cut`, the
    /// next section goes on with this one's work, as a cell does.
    pub fn end_section(&mut self, (ending, is_cut): (Ending, bool), observer: &mut dyn Observer) -> Totals {
        let numbers = Vec::from_iter(self.processes.all.sorted().into_iter().map(|(number, _)| number));
        for number in numbers {
            let Some(mut process) = self.processes.all.remove(number) else { continue };
            (process.ending, process.stalls.is_running) = (Some(ending), true);
            let was_cut = process.window.is_cut;
            process.window.is_cut |= is_cut;
            self.sum_up(&mut process, &[RANGE_ID], observer);
            process.window.is_cut = was_cut;
            (process.ending, process.stalls.is_running) = (None, false);
            process.loops = Loops::new(self.processes.loop_settings);
            process.timeline = process.timeline.continued();
            self.processes.all.get_or_insert_with(number, || process);
        }
        self.sum_up_ledger();
        let Totals { simulated, lacks, unrecorded, identities, .. } = &self.totals;
        let (lacks, unrecorded, identities) = (lacks.clone(), unrecorded.clone(), identities.clone());
        let lasting = Totals { simulated: *simulated, lacks, unrecorded, identities, ..Totals::default() };
        std::mem::replace(&mut self.totals, lasting)
    }
}
