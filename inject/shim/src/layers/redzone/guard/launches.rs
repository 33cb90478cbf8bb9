//! Waits for each launch, so that a fault names its kernel. The wait is bounded, since a kernel may itself be waiting
//! for the host, for another rank or for a later launch.

use super::super::{STATE, State};
use crate::hooks::driver::{Outcome, in_context, is_capturing, own};
use crate::layers::shared::{context_of, mark};
use crate::spool::clock;
use crate::{host, recorder};
use cuvet_traces::CudaErrorKind::{self, NotReady};
use cuvet_traces::Fact;
use std::time::{Duration, Instant};

/// The patience is halved by each launch that outlasts it, from the first figure down to the second.
const PATIENCE: (Duration, Duration) = (Duration::from_millis(500), Duration::from_millis(10));
/// A sleep takes longer than most kernels do.
const BUSY_WAIT: Duration = Duration::from_micros(200);

/// An event of the shim's, after some work of the program's.
#[derive(Clone, Copy)]
pub struct Marker {
    pub context: u64,
    event: u64,
}

#[derive(Default)]
pub struct Launches {
    /// One that outlasted the wait. No other is waited for until it has ended.
    pub unfinished: Option<Marker>,
    overruns: u32,
}

pub fn launch(stream: Option<u64>, kernel: Option<u64>, submit: impl FnOnce() -> u32) -> u32 {
    // Another thread may find what the kernel damages, and the launch must stand before that in the trace.
    let began = super::is_on().then(clock::ticks);
    let code = submit();
    if let Some((stream, began)) = stream.zip(began).filter(|_| code == 0)
        && let Some(outcome) = host::guarded(|| describe_and_wait(stream, kernel)).flatten()
    {
        recorder::note_at(began, Fact::LaunchWaited { code: outcome.err().map_or(0, CudaErrorKind::code) });
    }
    code
}

fn describe_and_wait(stream: u64, kernel: Option<u64>) -> Option<Outcome> {
    // Once it has seen a fault, the driver no longer gives a function's parameters.
    kernel.into_iter().for_each(recorder::learn_kernel);
    let begin = |state: &mut State| {
        let patience = (PATIENCE.0 / (1 << state.guard.launches.overruns.min(16))).max(PATIENCE.1);
        let can_wait = !state.is_disabled && !is_capturing(stream) && state.launches_have_ended();
        can_wait.then(|| (state.marker(stream), patience))
    };
    let (marker, patience, since) = match STATE.with(begin)?? {
        (Ok(marker), patience) => (marker, patience, Instant::now()),
        (Err(error), _) => return Some(Err(error)),
    };
    while since.elapsed() < patience {
        match STATE.with(|state| state.poll(marker))? {
            Err(NotReady) if since.elapsed() > BUSY_WAIT => std::thread::sleep(BUSY_WAIT / 4),
            Err(NotReady) => {}
            outcome => return Some(outcome),
        }
    }
    STATE.with(|state| {
        state.guard.launches.overruns += 1;
        state.guard.launches.unfinished.replace(marker).map(|other| own!(cuEventDestroy_v2(other.event)))
    });
    None
}

impl State {
    pub(super) fn marker(&mut self, stream: u64) -> Outcome<Marker> {
        let context = context_of(stream)?;
        // Only so does this layer hear of the context's end.
        self.reader(context)?;
        Ok(Marker { context, event: in_context(context, || mark(stream))? })
    }

    /// Any answer but `NotReady` uses the marker up.
    pub(super) fn poll(&self, Marker { context, event }: Marker) -> Outcome {
        match self.readers.get(&context).ok_or(CudaErrorKind::ContextIsDestroyed)?.closing {
            0 => Some(own!(cuEventQuery(event))).filter(|it| *it != Err(NotReady)).ok_or(NotReady),
            _ => Err(NotReady),
        }
        .and_then(|outcome| outcome.and(own!(cuEventDestroy_v2(event))))
    }

    pub(super) fn launches_have_ended(&mut self) -> bool {
        self.guard.launches.unfinished = self.guard.launches.unfinished.filter(|&it| self.poll(it) == Err(NotReady));
        self.guard.launches.unfinished.is_none()
    }
}
