//! Describes what a failed call asked for, against what there was to have.

use crate::judging::{holders, prelude::*};
use crate::report::Related;
use cuvet_replay::{Kind, Ledger, Moment, Object, Pool, TENSOR_ALLOCATOR, When, bytes_of};
use cuvet_traces::{CudaErrorKind, Launch, Op};

// The same for every GPU since compute capability 3.0.
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_THREADS: u32 = 1024;
/// Unless the program raises it for the kernel.
const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

const NOTED_LOG_LINES: usize = 10;

#[derive(Default)]
pub struct Request {
    pub notes: Vec<String>,
    /// An object, or null.
    pub details: Value,
    /// Advice that fits better than what the error code suggests.
    pub help: Option<&'static str>,
    pub related: Vec<Related>,
    /// What else the failure did, as the end of the finding's message.
    pub effect: Option<String>,
}

impl Request {
    pub fn cause(&mut self, note: impl Into<String>, help: &'static str) {
        self.notes.push(note.into());
        self.help = Some(help);
    }
}

pub fn of(at: &Moment, ledger: &Ledger) -> Request {
    let mut request = asked(at, ledger);
    if !at.process.lacks_arguments {
        super::captures::explain(at, &mut request);
        super::objects::explain(at, &mut request);
    }
    request
}

fn asked(at: &Moment, ledger: &Ledger) -> Request {
    match at.call.op {
        _ if at.process.lacks_arguments => Request::default(),
        Op::Alloc(cuvet_traces::Alloc { bytes, .. })
        | Op::PhysicalCreate { bytes, .. }
        | Op::ArrayCreate { bytes, .. }
        | Op::AddressReserve { bytes, .. } => of_memory(at, bytes, ledger),
        Op::DeviceGet { ordinal }
        | Op::ContextCreate { device: ordinal, .. }
        | Op::PrimaryRetain { device: ordinal, .. }
        | Op::PrimaryRelease { device: ordinal }
        | Op::PrimaryReset { device: ordinal } => of_device(at, Some(ordinal)),
        Op::FunctionGet { name, module, .. } => of_kernel(at, name, module),
        Op::Launch(ref launch) => of_launch(at, launch),
        Op::ModuleLoad { path, log, .. } => {
            let lines = log.iter().flat_map(|log| log.lines()).take(NOTED_LOG_LINES);
            let file = path.map(|path| format!("the file was {path}"));
            let notes = file.into_iter().chain(lines.map(|line| format!("JIT log: {line}"))).collect();
            let help = (at.call.result() == CudaErrorKind::InvalidPtx).then_some(match log {
                Some(_) => "correct the PTX where the log says",
                None => "to see what is wrong, run `ptxas` on the PTX, or load it with `CU_JIT_ERROR_LOG_BUFFER`",
            });
            Request { notes, details: json!({"path": path, "log": log}), help, ..Request::default() }
        }
        Op::Free { address, .. } => {
            Request { notes: vec![format!("the pointer was {address:#x}")], ..Request::default() }
        }
        Op::Copy(ref copy) => {
            let bytes = bytes_of(copy);
            let (size, from, to) = (words::exact_size(bytes), copy.src.address, copy.dst.address);
            let notes = vec![format!("it was to copy {size} from {from:#x} to {to:#x}")];
            Request { notes, details: json!({"bytes": bytes}), ..Request::default() }
        }
        _ if at.call.result() == CudaErrorKind::InvalidDevice => of_device(at, None),
        _ => Request::default(),
    }
}

fn of_device(at: &Moment, ordinal: Option<i32>) -> Request {
    let count = at.process.contexts.device_count;
    let asked = ordinal.map(|ordinal| format!("it asked for device {ordinal}"));
    let there = count.map(|count| format!("the process sees {}", words::count(count.unsigned_abs().into(), "device")));
    let note = asked.into_iter().chain(there).collect::<Vec<_>>().join("; ");
    Request {
        notes: Vec::from_iter((!note.is_empty()).then_some(note)),
        details: json!({"ordinal": ordinal, "device_count": count}),
        ..Request::default()
    }
}

fn of_memory(at: &Moment, bytes: u64, ledger: &Ledger) -> Request {
    let mut notes = vec![format!("it asked for {}", words::exact_size(bytes))];
    let (mut details, mut help) = (json!({"bytes": bytes}), None);
    let asked = at.process.pool_asked(&at.call.op, at.site.origin.thread);
    if let Some(pool) = asked.filter(|_| at.call.result() == CudaErrorKind::OutOfMemory) {
        let account = at.process.memory.account_of(pool, ledger);
        let census = account.map(|it| it.census(When::Now)).unwrap_or_default();
        let live = census.live_bytes;
        notes.push(match pool {
            Pool::Device(device) => format!(
                "live on device {device}: {}, without the contexts' own memory and other programs'",
                words::exact_size(live)
            ),
            Pool::Pinned => format!("pinned on the host: {}", words::exact_size(live)),
        });
        notes.extend(ledger.is_restarted().then(|| "that leaves out what was allocated before this test".to_owned()));
        details["live_bytes"] = json!(live);
        holders::describe(&census, at.process.number, &mut notes, &mut details);
        let has_segments = census.pools.first().is_some_and(|it| it.kind == Kind::Device) && !at.process.lacks_work;
        if at.call.function == TENSOR_ALLOCATOR && has_segments && !at.process.memory.any_refused {
            notes.push(
                "the driver refused nothing: the limit is PyTorch's own, as from `set_per_process_memory_fraction`"
                    .to_owned(),
            );
        }
        // The device may have the rest free, which the trace does not tell.
        help = holders::fragmentation_help(&census, bytes / 2);
    }
    Request { notes, details, help, ..Request::default() }
}

fn of_kernel(at: &Moment, name: &str, module: u64) -> Request {
    let life = at.process.handles.get(Object::Module, module);
    let path = life.and_then(|life| life.name.as_deref());
    let mut notes = vec![format!("it asked for `{name}`")];
    notes.push(match (life, path) {
        (Some(life), Some(path)) => format!("the module is {path}, from {}", words::call(&life.made)),
        (Some(life), None) => format!("the module is {module:#x}, from {}", words::call(&life.made)),
        (None, _) => format!("the module is {module:#x}"),
    });
    let loaded = life.map(|life| call_site(&life.made));
    let module = json!({"handle": format!("{module:#x}"), "path": path, "loaded": loaded});
    Request { notes, details: json!({"kernel": name, "module": module}), ..Request::default() }
}

fn of_launch(at: &Moment, launch: &Launch) -> Request {
    let Launch { function, grid, block, shared_bytes, .. } = *launch;
    let launchable = at.process.launchables.known_kernel(function);
    let kernel = launchable.map_or_else(|| format!("kernel {function:#x}"), words::kernel_or_graph);
    let shared = words::size(shared_bytes.into());
    let mut notes = vec![format!("{kernel}, grid {grid:?}, block {block:?}, {shared} of dynamic shared memory")];
    let mut exceeded = Vec::new();
    let mut check = |what: &str, asked: u64, limit: u32, whose: &str| {
        if asked > limit.into() {
            notes.push(format!("{what}: {asked}, above {whose} limit of {limit}"));
            exceeded.push(json!({"what": what, "asked": asked, "limit": limit}));
        }
    };
    let own = at.process.faults.kernel_limits.filter(|limits| limits.handle == function);
    let threads = block.iter().fold(1, |product: u64, &size| product.saturating_mul(size.into()));
    match own.map(|limits| limits.threads_per_block).filter(|limit| (1..MAX_THREADS).contains(limit)) {
        Some(limit) => check("threads in a block", threads, limit, "this kernel's"),
        None => check("threads in a block", threads, MAX_THREADS, "the"),
    }
    for (axis, name) in ["x", "y", "z"].into_iter().enumerate() {
        check(&format!("grid size in {name}"), grid[axis].into(), MAX_GRID[axis], "the");
        // A size that is the whole block has been named already.
        if MAX_BLOCK[axis] < MAX_THREADS {
            check(&format!("block size in {name}"), block[axis].into(), MAX_BLOCK[axis], "the");
        }
    }
    let (limit, whose) =
        own.map_or((DEFAULT_SHARED_BYTES, "the default"), |it| (it.dynamic_shared_bytes, "this kernel's"));
    check("bytes of dynamic shared memory", shared_bytes.into(), limit, whose);
    let is_empty = grid.contains(&0) || block.contains(&0);
    notes.extend(is_empty.then(|| "every size of the grid and the block must be at least 1".to_owned()));
    let help = match exceeded.len() {
        _ if is_empty => Some("skip the launch when there is nothing to do"),
        0 => (at.call.result() == CudaErrorKind::InvalidValue).then_some(
            "the grid and the block are within the limits, so check the attributes, and that the call has a pointer to \
             each argument",
        ),
        1 if shared_bytes > limit => {
            Some("ask for less, or raise `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES` for the kernel")
        }
        _ => Some("launch smaller blocks or a smaller grid, and let each thread do more"),
    };
    let details = json!({
        "kernel": launchable.and_then(words::kernel_name), "grid": grid, "block": block, "shared_bytes": shared_bytes,
        "exceeded": exceeded,
    });
    Request { notes, details, help, ..Request::default() }
}
