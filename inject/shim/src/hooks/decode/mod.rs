//! Reads the arguments of a call that has returned into an [`Op`].

mod addresses;
mod code;
mod copies;
pub mod graphs;
mod images;
mod kernels;
mod launches;
pub mod memory;
mod options;
mod pointers;
mod refusals;

use crate::hooks::driver::{address, ask, own};
use crate::hooks::{Ending, Function, PER_THREAD_STREAM, api, ops};
use crate::settings;
use crate::spool::Writer;
use crate::spool::process::Process;
use cuvet_traces::{Fact, Op};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// What a process has learnt from its calls so far, so that the driver is asked only once about each object.
#[derive(Default)]
pub struct SharedKnowledge {
    kernels: kernels::Registry,
    addresses: addresses::Registry,
    images: images::Registry,
    described_devices: Mutex<Vec<i32>>,
    devices_counted: AtomicBool,
    has_obsolete_calls: AtomicBool,
    is_initialized: AtomicBool,
}

impl SharedKnowledge {
    pub fn of(process: &'static Process) -> Option<&'static Self> {
        process.knowledge.get_or_init(|| Box::new(Self::default())).downcast_ref()
    }

    pub fn learn_kernel(&self, handle: u64) {
        self.kernels.kernel(handle);
    }

    /// Frees what grows with the program, once the recording has stopped.
    pub fn forget(&self) {
        self.kernels.forget();
        self.addresses.forget();
    }
}

/// A thread's copies from [`SharedKnowledge`], which it reads without a lock.
#[derive(Default)]
pub struct ThreadKnowledge {
    kernels: kernels::Cache,
    addresses: addresses::Cache,
}

/// A call that has just returned.
pub struct Call<'t> {
    pub succeeded: bool,
    code: u32,
    function: Function,
    start: u64,
    pub writer: &'t mut Writer,
    shared: &'static SharedKnowledge,
    own: &'t mut ThreadKnowledge,
    /// Room for kernel parameters, which the one decoder that needs it takes.
    scratch: Option<&'t mut Vec<u8>>,
}

impl<'t> Call<'t> {
    #[inline(always)]
    pub fn new(
        function: Function,
        start: u64,
        code: u32,
        writer: &'t mut Writer,
        shared: &'static SharedKnowledge,
        own: &'t mut ThreadKnowledge,
        scratch: &'t mut Vec<u8>,
    ) -> Self {
        Self { succeeded: code == 0, code, function, start, writer, shared, own, scratch: Some(scratch) }
    }

    /// The stream that this function means by `handle`.
    #[inline(always)]
    pub fn stream(&self, handle: u64) -> u64 {
        if handle == 0 && self.function.is_per_thread() { PER_THREAD_STREAM } else { handle }
    }

    /// Updates what is known of the process's objects, and writes the facts that go with the call.
    #[inline(always)]
    pub fn follow_up(&mut self, op: &Op) {
        if !self.succeeded {
            return self.explain_refusal(op);
        }
        self.shared.kernels.learn_from(op);
        self.shared.addresses.learn_from(op);
        match *op {
            Op::ContextCreate { device, .. } | Op::PrimaryRetain { device, .. } => self.describe_device(device),
            ops!(query | work | memory | code | context_end | streams | other) => {}
        }
        let options = self.writer.process().options;
        if options.any() {
            self.apply_options(options, op);
        }
    }

    #[cold]
    fn describe_device(&mut self, ordinal: i32) {
        let mut described = lock(&self.shared.described_devices);
        if described.contains(&ordinal) {
            return;
        }
        described.push(ordinal);
        drop(described);
        // Only the newer function tells the partitions of one card apart.
        let get =
            if address(Function::cuDeviceGetUuid_v2) == 0 { api::cuDeviceGetUuid } else { api::cuDeviceGetUuid_v2 };
        if let Some(uuid) = ask(|out| own!((get)(out, ordinal))) {
            self.note(Fact::Device { ordinal, uuid });
        }
    }

    pub fn note(&mut self, fact: Fact) {
        self.writer.write_fact(self.start, fact);
    }

    /// The driver reads its variables at the first `cuInit`, and a program may set them until then.
    #[cold]
    pub fn initialize(&mut self) -> Op<'t> {
        if self.succeeded && !self.shared.is_initialized.swap(true, Ordering::Relaxed) && settings::launches_block() {
            self.note(Fact::LaunchesBlock);
        }
        Op::None
    }

    /// For a function from before CUDA 3.2. A 64-bit driver refuses most of those.
    #[cold]
    pub fn obsolete(&mut self) -> Op<'t> {
        if self.succeeded && !self.shared.has_obsolete_calls.swap(true, Ordering::Relaxed) {
            let name = self.function.name();
            let reason = format!("the program called {name}, from before CUDA 3.2, whose arguments are not recorded");
            self.note(Fact::Gap { reason: &reason });
        }
        Op::None
    }
}

impl Ending {
    pub fn decode<'t>(self, _: &Call<'t>) -> Option<Op<'t>> {
        Some(match self {
            Self::Destroy(context) => Op::ContextDestroy { context },
            Self::Release(device) => Op::PrimaryRelease { device },
            Self::Reset(device) => Op::PrimaryReset { device },
            Self::Detach(_) => Op::None,
        })
    }
}

/// No lock is ever held across a call of the driver.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
