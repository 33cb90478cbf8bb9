//! Moves the records of `trace` and of the user's tool from a context's log into the trace, on a thread of their own.
//!
//! A kernel waits while the log is full, and any call of the driver may wait for that kernel. So this thread calls
//! neither the driver nor the loader, and takes no lock that is held across either.

use super::collect::{Head, head, pair, payload};
use super::ring::Ring;
use crate::layers::instrument::{Sink, choices};
use crate::{host, recorder};
use cuvet_ptx::rewrite::layout::record;
use cuvet_ptx::rewrite::{Effect, Kernel, Point};
use cuvet_traces::spool::Record;
use cuvet_traces::{Fact, Probe};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Between looks at an empty log.
const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// Dropping it ends the thread.
pub struct Records(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<SharedState>,
    changed: Condvar,
}

#[derive(Default)]
struct SharedState {
    kernels: FxHashMap<u32, Arc<Kernel>>,
    /// The [`context`](cuvet_ptx::rewrite::layout::context)s that become free when their launch ends.
    lent: FxHashSet<u64>,
    free: Vec<u64>,
    flushes_asked: u64,
    flushes_done: u64,
    is_closed: bool,
}

struct Reader {
    ring: Ring,
    shared: Arc<Shared>,
    /// Each with the sites that the trace describes.
    kernels: FxHashMap<u32, (Arc<Kernel>, FxHashSet<u32>)>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, SharedState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Records {
    pub fn start(ring: Ring) -> Option<Self> {
        extern "C" fn run(reader: *mut c_void) -> *mut c_void {
            // SAFETY: the box that is passed below.
            unsafe { Box::from_raw(reader.cast::<Reader>()) }.run();
            std::ptr::null_mut()
        }
        let shared = Arc::<Shared>::default();
        let reader = Box::into_raw(Box::new(Reader { ring, shared: shared.clone(), kernels: FxHashMap::default() }));
        // It inherits a mask that keeps the program's signals off it. `std::thread` would take the loader's lock.
        // SAFETY: `run` takes its argument for what it is, and `thread` is used only once it is set.
        let has_started = host::guarded_deep(|| unsafe {
            let mut thread = 0;
            libc::pthread_create(&mut thread, std::ptr::null(), run, reader.cast()) == 0
                && libc::pthread_detach(thread) == 0
        });
        (has_started == Some(true)).then_some(Self(shared))
    }

    pub fn add_kernel(&self, number: u32, kernel: &Arc<Kernel>) {
        self.0.lock().kernels.insert(number, kernel.clone());
    }

    pub fn add_contexts(&self, addresses: impl Iterator<Item = u64>) {
        self.0.lock().free.extend(addresses);
    }

    /// A graph's node keeps its context, since it may run again.
    pub fn take_context(&self, is_for_node: bool) -> Option<u64> {
        let mut state = self.0.lock();
        let address = state.free.pop()?;
        state.lent.extend((!is_for_node).then_some(address));
        Some(address)
    }

    /// Returns once the trace has the records that were ready.
    pub fn flush(&self) {
        let mut state = self.0.lock();
        state.flushes_asked += 1;
        let asked = state.flushes_asked;
        self.0.changed.notify_all();
        drop(self.0.changed.wait_while(state, |state| state.flushes_done < asked));
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl Reader {
    fn run(&mut self) {
        // SAFETY: a C string, for this thread.
        unsafe { libc::prctl(libc::PR_SET_NAME, c"cuvet-records".as_ptr()) };
        let (mut pause, mut asked) = (SHORTEST_PAUSE, 0);
        loop {
            pause = if self.ring.has_next() { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
            self.read_one_lap();
            let mut state = self.shared.lock();
            if state.is_closed {
                return;
            }
            if std::mem::replace(&mut state.flushes_done, asked) != asked {
                self.shared.changed.notify_all();
            }
            let is_idle = |state: &mut SharedState| state.flushes_asked == asked && !self.ring.has_next();
            let woken = self.shared.changed.wait_timeout_while(state, pause, is_idle);
            asked = woken.unwrap_or_else(PoisonError::into_inner).0.flushes_asked;
        }
    }

    /// No more, so that a kernel that never stops logging cannot hold up a flush.
    fn read_one_lap(&mut self) {
        let (end, mut is_recorded) = (self.ring.room(), !self.ring.has_next());
        if !is_recorded {
            recorder::annotate(|notes| {
                while let Some(words) = self.ring.next_before(end) {
                    self.record(&words, &mut |probe| notes.record(&Record::Fact(Fact::Probe(probe))));
                }
                is_recorded = true;
            });
        }
        // The recording has stopped, and the kernels must go on.
        while !is_recorded && self.ring.next_before(end).is_some() {}
    }

    fn record(&mut self, words: &[u32], sink: Sink) -> Option<()> {
        let Head { kernel, site, launch, block, thread } = head(words);
        let values = [1, 2, 3].map(|at| pair(words, at));
        match payload(words)[0] {
            record::WARP => {
                let &Point::Access { effect, bytes, .. } = self.describe(kernel, site, sink)? else { return None };
                let (lanes, writes) = (payload(words)[1], effect != Effect::Read);
                let addresses =
                    (0..32).filter(|lane| lanes >> lane & 1 == 1).map(|lane| pair(words, 1 + lane)).collect();
                sink(Probe::Warp { kernel, site, launch, block, thread, lanes, bytes, writes, addresses });
            }
            record::USER => {
                self.describe(kernel, site, sink);
                sink(Probe::LaunchRecord { kernel, site, launch, block, thread, values });
            }
            record::COUNTER => {
                let counter = choices::get()?.tools.user.as_ref()?.counters.get(site as usize)?;
                let [index, value, before] = values;
                sink(counter.fact(kernel, launch, index, [before, value]));
            }
            _ => {
                let [context, overlapped, _] = values;
                sink(Probe::Ended { kernel, launch, overlapped: overlapped != 0 });
                let mut state = self.shared.lock();
                let context = state.lent.take(&context);
                state.free.extend(context);
            }
        }
        Some(())
    }

    fn describe(&mut self, kernel: u32, site: u32, sink: Sink) -> Option<&Point> {
        let (code, described) = match self.kernels.entry(kernel) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert((self.shared.lock().kernels.remove(&kernel)?, FxHashSet::default())),
        };
        let place = code.site(site)?;
        if described.insert(site) {
            let (file, line) = place.place.as_ref().map(|(file, line)| (&**file, *line)).unzip();
            sink(Probe::Site { kernel, site, function: &place.function, file, line });
        }
        Some(&place.point)
    }
}
