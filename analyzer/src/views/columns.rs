//! Every column: its name, its type, and where its value comes from. `docs/looking.md` says what each means.

use super::record::{Record, Value};
use super::rows::{Direction, Geometry, KernelPlace, Launch, ReadingKind, Task};
use crate::{Amount, Level, Location};
use std::borrow::Cow;

#[derive(Clone, Copy)]
pub enum Kind {
    Flag,
    Number,
    Float,
    Text,
}

pub struct Column {
    pub name: &'static str,
    pub kind: Kind,
    pub get: for<'a> fn(Record<'a>) -> Value<'a>,
}

/// Each expression gives an `Option`, and may use `?`.
macro_rules! columns {
    ($($constant:ident = $name:literal, $kind:ident, |$record:ident| $value:expr;)*) => {$(
        pub const $constant: &Column = &Column {
            name: $name,
            kind: Kind::$kind,
            get: {
                fn get($record: Record<'_>) -> Option<Value<'_>> {
                    Some(columns!(@$kind $value))
                }
                |record| get(record).unwrap_or(Value::Null)
            },
        };
    )*};
    (@Flag $value:expr) => { Value::Flag($value?) };
    (@Number $value:expr) => { Value::of($value) };
    (@Float $value:expr) => { Value::Float($value?.to_bits()) };
    (@Text $value:expr) => { Value::Text($value.map(Cow::from)?) };
}

/// A field of one kind of reading.
macro_rules! field {
    ($record:ident, $kind:ident.$field:tt) => {
        if let ReadingKind::$kind { $field: value, .. } = $record.reading_kind()? { Some(value) } else { None }
    };
}

columns! {
    PROCESS = "process", Number, |it| Some(it.process.id);
    HOST = "host", Text, |it| it.process.host.as_deref();
    TRACE = "trace", Number, |it| Some(it.process.trace);
    RANK = "rank", Number, |it| it.process.rank;
    PID = "pid", Number, |it| Some(it.process.pid);
    TID = "tid", Number, |it| it.caller.map(|it| it.tid).or(it.memory.map(|it| it.tid)).or(it.range.map(|it| it.tid));

    CALL = "call", Number, |it| it.caller.map(|it| it.call).or(it.finding.map(|it| it.2.call));
    FUNCTION = "function", Text, |it| it.caller.map(|it| &*it.function).or(it.finding.map(|it| &*it.1.call.function));
    RESULT = "result", Text, |it| it.call.filter(|it| it.has_result).map(|it| it.recorded.result_name());
    CODE = "code", Number, |it| it.call.filter(|it| it.has_result).map(|it| it.recorded.result_code());
    START = "start_ns", Number, |it| start(it);
    HOST_NS = "host_ns", Number, |it| it.host_ns().or_else(|| Some(it.range?.end? - it.range?.start));
    DEVICE = "device", Number, |it| device(it);
    // Handles and addresses keep their bits.
    STREAM = "stream", Number, |it| it.work.map(|it| it.stream).or_else(|| it.call?.stream).map(u64::cast_signed);

    SITE = "site", Text, |it| it.site().map(|it| Cow::from(&it.text)).or_else(|| Some(location(it)?.to_string().into()));
    FILE = "file", Text, |it| location(it)?.file.as_deref();
    LINE = "line", Number, |it| location(it)?.line;
    RANGE = "range", Text, |it| it.memory.map(|it| &it.range).or(it.caller.map(|it| &it.range))?.as_deref();
    LOOP = "loop", Text, |it| it.caller?.run.as_ref().map(|it| &*it.loop_name);
    RUN = "run", Number, |it| it.caller?.run.as_ref().map(|it| it.number);

    KERNEL = "kernel", Text, |it| kernel(it.task()?);
    SYMBOL = "symbol", Text, |it| symbol(it.task()?);
    GRID_X = "grid_x", Number, |it| geometry(it).map(|it| it.grid[0]);
    GRID_Y = "grid_y", Number, |it| geometry(it).map(|it| it.grid[1]);
    GRID_Z = "grid_z", Number, |it| geometry(it).map(|it| it.grid[2]);
    BLOCK_X = "block_x", Number, |it| geometry(it).map(|it| it.block[0]);
    BLOCK_Y = "block_y", Number, |it| geometry(it).map(|it| it.block[1]);
    BLOCK_Z = "block_z", Number, |it| geometry(it).map(|it| it.block[2]);
    SHARED_BYTES = "shared_bytes", Number, |it| geometry(it).map(|it| it.shared_bytes);
    DIRECTION = "direction", Text, |it| direction(it).map(Direction::name);
    CAUSE = "cause", Text, |it| it.migration?.cause;
    BYTES = "bytes", Number, |it| it.bytes();
    // Without its call, nothing tells how it was launched.
    IN_GRAPH = "in_graph", Flag, |it| it.caller.and(it.work).map(|it| it.in_graph);
    DEVICE_START = "device_start_ns", Number, |it| it.work?.execution.map(|it| it.start);
    DEVICE_NS = "device_ns", Number, |it| it.device_ns();

    CHANGE = "change", Text, |it| it.memory.map(|it| it.change.name());
    KIND = "kind", Text, |it| it.memory.map(|it| it.kind);
    ON_HOST = "on_host", Flag, |it| it.memory.map(|it| it.on_host);
    ADDRESS = "address", Number, |it| it.memory?.address.map(u64::cast_signed);
    TIME = "time_ns", Number, |it| it.memory.map(|it| it.time);
    LIVE_BYTES = "live_bytes", Number, |it| it.memory?.live_bytes;
    TOTAL_LIVE_BYTES = "total_live_bytes", Number, |it| it.memory?.total_live_bytes;

    NAME = "name", Text, |it| it.range.map(|it| &*it.name);
    DEPTH = "depth", Number, |it| it.range.map(|it| it.depth);
    IS_STEP = "is_step", Flag, |it| it.range.map(|it| it.is_step);

    LAUNCH = "launch", Number, |it| launch(it).map(|it| it.number);
    REPLAY = "replay", Number, |it| launch(it).map(|it| it.replay);
    SEQUENCE = "sequence", Number, |it| it.reading.map(|it| it.order);
    PROBED_KERNEL = "kernel", Text, |it| it.reading?.kernel;
    PROBE_SITE = "probe_site", Number, |it| place(it).map(|it| it.site);
    KERNEL_FILE = "file", Text, |it| place(it)?.file;
    KERNEL_LINE = "line", Number, |it| place(it)?.line;
    CTAID_X = "ctaid_x", Number, |it| place(it).map(|it| it.block[0]);
    CTAID_Y = "ctaid_y", Number, |it| place(it).map(|it| it.block[1]);
    CTAID_Z = "ctaid_z", Number, |it| place(it).map(|it| it.block[2]);
    TID_X = "tid_x", Number, |it| place(it).map(|it| it.thread[0]);
    TID_Y = "tid_y", Number, |it| place(it).map(|it| it.thread[1]);
    TID_Z = "tid_z", Number, |it| place(it).map(|it| it.thread[2]);
    A = "a", Number, |it| field!(it, Record.0).map(|it| it[0].cast_signed());
    B = "b", Number, |it| field!(it, Record.0).map(|it| it[1].cast_signed());
    C = "c", Number, |it| field!(it, Record.0).map(|it| it[2].cast_signed());
    LANE = "lane", Number, |it| field!(it, Access.lane);
    LANE_ADDRESS = "address", Number, |it| field!(it, Access.address).map(u64::cast_signed);
    LANE_BYTES = "bytes", Number, |it| field!(it, Access.bytes);
    WRITES = "writes", Flag, |it| field!(it, Access.writes);
    COUNTER = "counter", Text, |it| field!(it, Counter.name);
    ELEMENT = "element", Number, |it| field!(it, Counter.index)?;
    OPCODE = "opcode", Text, |it| field!(it, Counter.label)?;
    VALUE = "value", Number, |it| integer(field!(it, Counter.value)?);
    GROWTH = "growth", Number, |it| integer(field!(it, Counter.change)?);
    FLOAT_VALUE = "float_value", Float, |it| float(field!(it, Counter.value)?);
    FLOAT_GROWTH = "float_growth", Float, |it| float(field!(it, Counter.change)?);

    FINDING = "finding", Number, |it| it.finding.map(|it| it.0);
    RULE = "rule", Text, |it| it.finding.map(|it| it.1.rule);
    LEVEL = "level", Text, |it| it.finding.map(|it| if it.1.level == Level::Deny { "deny" } else { "warn" });
    COUNT = "count", Number, |it| it.finding.map(|it| it.2.count);
    MESSAGE = "message", Text, |it| it.finding.map(|it| &it.1.message);
    HELP = "help", Text, |it| it.finding.map(|it| &it.1.help);
    DETAILS = "details", Text, |it| it.finding.map(|it| it.1.details.to_string());
}

fn integer(amount: Amount) -> Option<i64> {
    if let Amount::Integer(integer) = amount { Some(integer) } else { None }
}

fn float(amount: Amount) -> Option<f64> {
    if let Amount::Float(float) = amount { Some(float) } else { None }
}

fn start(record: Record) -> Option<u64> {
    let Record { caller, range, finding, .. } = record;
    caller.map(|it| it.start).or(range.map(|it| it.start)).or(finding.map(|it| it.2.start))
}

fn launch(record: Record) -> Option<Launch> {
    record.reading.map(|it| it.launch).or(record.work.map(|it| it.launch))?
}

fn place(record: Record<'_>) -> Option<KernelPlace<'_>> {
    record.reading?.place
}

fn location(record: Record<'_>) -> Option<&Location> {
    record.site().map(|it| &it.location).or_else(|| record.finding?.1.location.as_ref())
}

fn kernel(task: &Task) -> Option<&str> {
    match task {
        Task::Kernel { name, .. } | Task::Graph { first_kernel: name, .. } => name.as_deref(),
        _ => None,
    }
}

fn symbol(task: &Task) -> Option<&str> {
    if let Task::Kernel { symbol, .. } = task { symbol.as_deref() } else { None }
}

fn device(record: Record) -> Option<i32> {
    let Record { work, migration, memory, call, .. } = record;
    let of_work = work.map(|it| it.device).or(migration.map(|it| it.device));
    of_work.or(memory.map(|it| it.device)).or(call.map(|it| it.device))?
}

fn direction(record: Record) -> Option<Direction> {
    match record.task() {
        Some(&Task::Copy { direction, .. }) => Some(direction),
        _ => Some(record.migration?.direction),
    }
}

/// A kernel that ran had a grid, so zeros are a profiler's silence.
fn geometry(record: Record) -> Option<Geometry> {
    match record.work?.task {
        Task::Kernel { geometry, .. } if geometry.grid != [0; 3] => Some(geometry),
        _ => None,
    }
}
