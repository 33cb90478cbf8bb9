//! The driver's state, and the one way into it.
//!
//! Nothing here has a destructor or needs a constructor, so calls work before `main` and from exit handlers. As on a
//! GPU, those that were registered before `cuInit` get `Deinitialized`.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::capture::{Capture, CaptureMode};
use crate::context::Context;
use crate::device::{DEVICE_COUNT, Device};
use crate::error::{Error, Result, ensure, valid};
use crate::event::Event;
use crate::export::exports;
use crate::ffi::Out;
use crate::function::Function;
use crate::graph::Graph;
use crate::graph::instance::Instance;
use crate::knobs::Knobs;
use crate::library::{Kernel, Library};
use crate::link::Link;
use crate::memory::pool::Pool;
use crate::memory::space::Space;
use crate::memory::virtual_memory::{Physical, Reservation};
use crate::module::Module;
use crate::stream::Stream;
use crate::work::{Task, Work};

pub const VERSION: i32 = 13000;

/// Stands for any of the API's opaque pointers. None is used twice, so a stale one is always refused.
pub type Handle = u64;

pub fn new_handle() -> Handle {
    static NEXT: AtomicU64 = AtomicU64::new(0x1000_0000_0000);
    NEXT.fetch_add(0x10, Ordering::Relaxed)
}

/// The live objects of one type, in the order of their creation.
pub struct Table<T> {
    pub entries: BTreeMap<Handle, T>,
    /// What the API answers to a handle that is not here.
    unknown: Error,
}

impl<T> Table<T> {
    fn new(unknown: Error) -> Self {
        Self { entries: BTreeMap::new(), unknown }
    }

    pub fn add(&mut self, object: T) -> Handle {
        let handle = new_handle();
        self.entries.insert(handle, object);
        handle
    }

    pub fn get(&self, handle: Handle) -> Result<&T> {
        self.entries.get(&handle).ok_or(self.unknown)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        self.entries.get_mut(&handle).ok_or(self.unknown)
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.entries.remove(&handle).ok_or(self.unknown)
    }

    pub fn remove_if(&mut self, doomed: impl Fn(&T) -> bool) {
        self.entries.retain(|_, object| !doomed(object));
    }

    pub fn handles_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        self.entries.iter().filter(|(_, object)| wanted(object)).map(|(&handle, _)| handle).collect()
    }
}

#[derive(Default)]
pub struct Thread {
    pub context_stack: Vec<Handle>,
    pub capture_mode: CaptureMode,
}

pub struct Driver {
    pub devices: [Device; DEVICE_COUNT],
    pub knobs: Knobs,
    pub space: Space,
    pub contexts: Table<Context>,
    /// Also the id of the latest.
    pub contexts_made: u64,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub captures: Table<Capture>,
    pub modules: Table<Module>,
    pub functions: Table<Function>,
    pub libraries: Table<Library>,
    pub kernels: Table<Kernel>,
    pub links: Table<Link>,
    pub graphs: Table<Graph>,
    pub instances: Table<Instance>,
    pub pools: Table<Pool>,
    pub physical: Table<Physical>,
    /// By start address.
    pub reservations: BTreeMap<u64, Reservation>,
    /// What stream 0 means to the call in progress.
    pub default_stream: Handle,
    /// Work that the call in progress leaves for `enter`, since it may include host functions.
    pub queue: VecDeque<Task>,
    threads: BTreeMap<Handle, Thread>,
}

impl Driver {
    fn new() -> Result<Self> {
        let mut pools = Table::new(Error::INVALID_VALUE);
        Ok(Self {
            devices: std::array::from_fn(|ordinal| Device::new(pools.add(Pool::new(ordinal, 0)))),
            knobs: Knobs::from_environment(),
            space: Space::new()?,
            contexts: Table::new(Error::INVALID_CONTEXT),
            contexts_made: 0,
            streams: Table::new(Error::INVALID_HANDLE),
            events: Table::new(Error::INVALID_HANDLE),
            captures: Table::new(Error::INVALID_VALUE),
            modules: Table::new(Error::INVALID_HANDLE),
            functions: Table::new(Error::INVALID_HANDLE),
            libraries: Table::new(Error::INVALID_HANDLE),
            kernels: Table::new(Error::INVALID_HANDLE),
            links: Table::new(Error::INVALID_HANDLE),
            graphs: Table::new(Error::INVALID_VALUE),
            instances: Table::new(Error::INVALID_VALUE),
            pools,
            physical: Table::new(Error::INVALID_VALUE),
            reservations: BTreeMap::new(),
            default_stream: 0,
            queue: VecDeque::new(),
            threads: BTreeMap::new(),
        })
    }

    /// The calling thread's state. Thread-local storage would be destroyed before exit handlers run.
    pub fn thread(&mut self) -> &mut Thread {
        self.threads.entry(thread_id()).or_default()
    }
}

thread_local! {
    static THREAD_ID: Cell<Handle> = const { Cell::new(0) };
    static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
}

pub fn thread_id() -> Handle {
    if THREAD_ID.get() == 0 {
        THREAD_ID.set(new_handle());
    }
    THREAD_ID.get()
}

const UNTOUCHED: u8 = 0;
const STARTED: u8 = 1;
/// A child of a process that called `cuInit`. The lock may belong to a thread that does not exist here.
const FORKED: u8 = 2;
const ENDED: u8 = 3;

static PHASE: AtomicU8 = AtomicU8::new(UNTOUCHED);
static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);

extern "C" fn after_fork_in_child() {
    let _ = PHASE.compare_exchange(STARTED, FORKED, Ordering::SeqCst, Ordering::SeqCst);
}

extern "C" fn at_exit() {
    let _ = PHASE.compare_exchange(STARTED, ENDED, Ordering::SeqCst, Ordering::SeqCst);
}

fn lock() -> Result<MutexGuard<'static, Option<Driver>>> {
    ensure(PHASE.load(Ordering::SeqCst) != ENDED, Error::DEINITIALIZED)?;
    ensure(PHASE.load(Ordering::SeqCst) == STARTED, Error::NOT_INITIALIZED)?;
    Ok(DRIVER.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Runs one API call under the lock, and then the work that it queued.
pub fn enter(default_stream: Handle, call: &mut dyn FnMut(&mut Driver) -> Result) -> Result {
    ensure(!IN_HOST_FUNCTION.get(), Error::NOT_PERMITTED)?;
    let mut guard = lock()?;
    let gpu = guard.as_mut().ok_or(Error::NOT_INITIALIZED)?;
    gpu.default_stream = default_stream;
    let result = call(gpu);
    for task in std::mem::take(&mut gpu.queue) {
        let gpu = guard.as_mut().ok_or(Error::NOT_INITIALIZED)?;
        match task.work {
            Work::Host(function) => {
                let fault = gpu.contexts.get(task.context).ok().and_then(Context::fault);
                // A host function may wait for a thread that is about to call the driver.
                drop(guard);
                IN_HOST_FUNCTION.set(true);
                function.call(fault);
                IN_HOST_FUNCTION.set(false);
                guard = lock()?;
            }
            _ => gpu.run_queued(&task),
        }
    }
    result
}

exports!(
    #[export(cuInit = 2000)]
    fn init(flags: u32) -> Result {
        valid(flags == 0)?;
        if PHASE.load(Ordering::SeqCst) == UNTOUCHED {
            // SAFETY: the handlers only change an atomic. Racing threads may each register them, which does no harm.
            let registered =
                unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) | libc::atexit(at_exit) };
            ensure(registered == 0, Error::OPERATING_SYSTEM)?;
            PHASE.store(STARTED, Ordering::SeqCst);
        }
        let mut guard = lock()?;
        if guard.is_none() {
            *guard = Some(Driver::new()?);
        }
        Ok(())
    }

    #[export(cuDriverGetVersion = 2020)]
    fn version(out: Out<i32>) -> Result {
        out.set(VERSION)
    }
);
