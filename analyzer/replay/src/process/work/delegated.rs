//! Readbacks that a worker thread makes for the thread that launches, as XLA's does.
//!
//! In a process that uses host functions, a copy by a thread that launches nothing is part of the launching thread's loop
//! if it follows that thread's latest launch. That thread has waited for it if it slept until a host function of the
//! worker's, and either that function woke it or it slept where JAX waits for a value.

use crate::actions::{Action, Blocking, Occurrence, Tally};
use crate::process::Process;
use crate::stacks::Site;
use crate::streams::{Precedence, StreamPosition};

/// How many copies after one launch are kept apart.
const LIMIT: usize = 1024;
/// `float(x)`, `x.item()`, `np.asarray(x)` and `jax.device_get` wait here. Another thread passes the signal on.
const JAX_ARRAYS: &str = "jax/_src/array.py";

#[derive(Default)]
pub(crate) struct Delegated {
    pub has_host_functions: bool,
    /// The launch that `open` follows.
    launch: u64,
    /// Each copy as if the launching thread had made it, with its bytes.
    open: Vec<(Site, StreamPosition, u64)>,
}

impl Process {
    /// The site to count a readback at, if its thread makes it for another.
    pub(crate) fn delegated_site(&mut self, site: &Site, position: StreamPosition, bytes: u64) -> Option<Site> {
        let is_worker = self.delegated.has_host_functions && !self.waits.has_launched(site.origin.thread);
        self.streams.own_stream(position).filter(|_| is_worker && !site.is_ignored)?;
        let (launcher, call, launch) = self.waits.latest_launch()?;
        (self.streams.precedence(launch, Some(position)) == Precedence::Before).then_some(())?;
        let (site, Delegated { launch, open, .. }) = (site.on_behalf_of(launcher.thread, None), &mut self.delegated);
        if std::mem::replace(launch, call) != call {
            open.clear();
        }
        open.extend((open.len() < LIMIT).then(|| (site.clone(), position, bytes)));
        Some(site)
    }

    /// Takes a [`Fact::Asleep`](cuvet_traces::Fact::Asleep).
    pub(crate) fn slept(&mut self, tid: u32, stack: u32, was_woken: bool, mut wait_nanos: u64) {
        let source = self.stacks.get(stack);
        let innermost = source.as_ref().and_then(|it| it.stack().into_iter().next()?.file);
        let is_current = self.waits.latest_launch().is_some_and(|it| (it.0.tid, it.1) == (tid, self.delegated.launch));
        if !is_current || !(was_woken || innermost.is_some_and(|file| file.ends_with(JAX_ARRAYS))) {
            return;
        }
        for (copy, position, bytes) in std::mem::take(&mut self.delegated.open) {
            // A wait of the driver's has counted it.
            if self.streams.is_finished(position) {
                continue;
            }
            self.streams.finish(position);
            self.streams.finished.clear();
            let site = copy.on_behalf_of(copy.origin.thread, source.clone());
            let (tally, wait) =
                (Tally::once(bytes, std::mem::take(&mut wait_nanos)), Some((Blocking::HostFunction, copy)));
            self.waits.found.push((Action::AwaitedReadback, Occurrence { site: site.clone(), tally, wait }));
            self.count_waits();
            self.count_stall(&site);
        }
    }
}
