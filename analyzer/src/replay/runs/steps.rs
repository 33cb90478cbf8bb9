//! The steps that a program marks. Each is a beat of every thread, but visits only those that have done something in
//! the step before, since a program may start new threads in each.

use super::{Runs, Thread};
use crate::replay::beats::{Beat, Beats, Tick};
use crate::replay::order::Order;
use std::rc::Rc;

/// The turns of its main loop that the program marks.
#[derive(Default)]
pub struct Steps {
    /// Those with a launch in them.
    pub count: u64,
    /// The first thread to mark one. Others' marks are ignored.
    pub thread: Option<u32>,
    /// The name of the range that marks them, unless the profiler does.
    pub range: Option<Rc<str>>,
    /// One has begun, and nothing has been launched in it yet.
    pub(super) is_fresh: bool,
    /// The threads that have launched, copied or waited since the latest began.
    awake: Vec<u32>,
}

impl Steps {
    #[inline(never)]
    pub(super) fn wake(&mut self, number: u32, thread: &mut Thread, process: &Beats) {
        thread.is_awake = true;
        thread.patterns.beats.catch_up(process);
        self.awake.push(number);
    }
}

impl Runs {
    pub(in crate::replay) fn begin_step(&mut self, thread: u32, range: Option<&Rc<str>>) {
        if *self.steps.thread.get_or_insert(thread) == thread {
            (self.steps.is_fresh, self.steps.range) = (true, range.cloned());
        }
    }

    #[inline(never)]
    pub(super) fn start_step(&mut self, tick: Tick, order: &Order) {
        let launch = self.launches() + 1;
        (self.steps.is_fresh, self.steps.count) = (false, self.steps.count + 1);
        if let Some(span) = self.beats.beat(Beat::Step, tick) {
            self.process.beat(&span, launch, Some(order));
        }
        for number in self.steps.awake.drain(..) {
            let thread = self.threads.get_or_default(number);
            thread.is_awake = false;
            thread.settle_syncs();
            thread.patterns.beat(Beat::Step, tick, launch);
        }
    }
}
