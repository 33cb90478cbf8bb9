//! How findings spell names and figures.

use bytesize::ByteSize;
use cuvet_replay::ownership;
use cuvet_replay::{Block, Exit, Holder, Kind, Launchable, Location, Object, Site, StreamName, is_accepted};
use cuvet_traces::Ending;
use cuvet_traces::{Call, Op};
use std::time::Duration;

const LONGEST_NAME: usize = 100;

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// For figures that the reader compares, which rounding could make look equal.
pub fn exact_size(bytes: u64) -> String {
    if bytes < 1024 { count(bytes, "byte") } else { format!("{} ({bytes} bytes)", size(bytes)) }
}

pub fn time(nanos: u64) -> String {
    format!("{:.1?}", Duration::from_nanos(nanos))
}

/// Never rounds to nothing.
pub fn percent(share: f64) -> String {
    if share < 0.01 { "under 1%".to_owned() } else { format!("{:.0}%", 100.0 * share) }
}

pub fn count(number: u64, noun: &str) -> String {
    if number == 1 { format!("1 {noun}") } else { format!("{number} {}", plural(noun)) }
}

pub fn plural(noun: &str) -> String {
    match noun {
        "copy" => "copies".to_owned(),
        _ if noun.ends_with("ch") || noun.ends_with("ss") => format!("{noun}es"),
        _ => format!("{noun}s"),
    }
}

/// Names the first few of many.
pub fn list(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let more = items.len().saturating_sub(most);
    let shown = items.take(most).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

pub fn call(site: &Site) -> String {
    let inside = site.inside.as_ref().map(|inside| format!(", inside `{}`", inside.function));
    let when = if site.is_call() { "call" } else { "after call" };
    format!("`{}` ({when} {}{})", site.function, site.number, inside.unwrap_or_default())
}

/// The stream that the call at `site` has named.
pub fn stream(name: StreamName, site: &Site) -> String {
    match name {
        StreamName::Legacy => "the legacy default stream".to_owned(),
        StreamName::PerThread => format!("the default stream of thread {}", site.origin.tid),
        StreamName::Handle(handle) => format!("stream {handle:#x}"),
    }
}

/// Such as "device allocation of 1.0 KiB".
pub fn block(block: &Block) -> String {
    let noun = block.kind.noun();
    if block.bytes > 0 { format!("{noun} of {}", size(block.bytes)) } else { noun.to_owned() }
}

/// A note on the `bytes` from a block's start, which span any mappings that adjoin it.
pub fn extent(block: &Block, bytes: u64) -> String {
    format!("the {} has {} at {:#x}, from {}", block.kind.noun(), exact_size(bytes), block.start, call(&block.made))
}

pub fn freed(block: &Block) -> Option<String> {
    block.freed().map(|freed| format!("it was freed by {}", call(freed)))
}

/// A note on what the program calls a pool or a region.
pub fn names(block: &Block) -> Option<String> {
    let (noun, names) = (block.kind.noun(), block.names());
    match (&names.own, &names.pool) {
        (Some(own), Some(pool)) => Some(format!("the {noun} is `{own}`, of the pool `{pool}`")),
        (Some(own), None) => Some(format!("the {noun} is `{own}`")),
        (None, pool) => pool.as_ref().map(|pool| format!("the pool is `{pool}`")),
    }
}

pub fn outcome(call: &Call) -> String {
    match &call.op {
        Op::Library(own) if is_accepted(own) => format!("{} accepted the call", own.library),
        _ if call.result_code() == 0 => "the driver accepted the call".to_owned(),
        _ => format!("the call failed with {} ({})", call.result_name(), call.result_code()),
    }
}

pub fn holder(&Holder { kind, bytes, count: number, each_bytes, first }: &Holder) -> String {
    if kind == Kind::Level {
        return format!("{} held in allocations that the trace gives only as a total", size(bytes));
    }
    let by = first.keeper().map_or("by".into(), |library| format!("by {library} in"));
    let each = each_bytes.filter(|_| number > 1).map(|each| format!(" of {}", size(each))).unwrap_or_default();
    let place = first.source.as_ref().and_then(|source| source.location()).map(|it| it.without_folders());
    let from = match (place, if number == 1 { "from" } else { "the first from" }) {
        (Some(place), _) if kind.is_region() => format!(" from {place}"),
        (None, _) if kind == Kind::Tensor => " with no stack".to_owned(),
        (Some(place), from) => format!(", {from} {} at {place}", call(first)),
        (None, from) => format!(", {from} {}", call(first)),
    };
    format!("{} held {by} {}{each}{from}", size(bytes), count(number, kind.noun()))
}

/// Leaves out the parameter list, which is long and rarely tells two kernels apart.
pub fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name)
        && (name.starts_with("_R") || format!("{rust:#}") != rust.to_string())
    {
        return format!("{rust:#}");
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    // Without the prefix, a plain name such as `f` would be read as a type.
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle(&options).ok()).unwrap_or_else(|| without_signature(name).to_owned())
}

/// For a name that a profiler has already demangled.
fn without_signature(name: &str) -> &str {
    let mut depth = 0;
    let opening = name.ends_with(')').then(|| {
        name.bytes().rposition(|byte| {
            depth += i64::from(byte == b')') - i64::from(byte == b'(');
            depth == 0
        })
    });
    let name = opening.flatten().filter(|&at| at > 0).map_or(name, |at| &name[..at]);
    name.strip_prefix("void ").unwrap_or(name)
}

/// Template arguments can fill a screen. The finding's details have the whole name.
pub fn shortened(name: String) -> String {
    match name.split_once('<') {
        Some((template, _)) if name.len() > LONGEST_NAME => format!("{template}<…>"),
        _ => name,
    }
}

pub fn file_and_line(location: &Location) -> String {
    let file = location.file.as_deref().map_or(&*location.function, ownership::file_name);
    location.line.map_or(file.to_owned(), |line| format!("{file}:{line}"))
}

pub fn kernel_name(launchable: &Launchable) -> Option<String> {
    launchable.name.as_deref().map(demangle)
}

pub fn kernel_or_graph(launchable: &Launchable) -> String {
    match (launchable.graph_kernels, kernel_name(launchable).map(shortened)) {
        (None, Some(name)) => format!("kernel `{name}`"),
        (None, None) => format!("kernel {:#x}", launchable.handle),
        (Some(1), Some(name)) => format!("the graph of `{name}`"),
        (Some(kernels), Some(name)) => format!("the graph of {kernels} kernels that starts with `{name}`"),
        (Some(_), None) => format!("graph {:#x}", launchable.handle),
    }
}

#[test]
fn names_are_demangled_and_plain_ones_kept() {
    assert_eq!(demangle("_ZN2nn5scaleIfEEvPT_i"), "nn::scale<float>");
    assert_eq!(demangle("_ZN7kernels3add17h0123456789abcdefE"), "kernels::add");
    assert_eq!(demangle("void (anonymous namespace)::f<int>(void (*)(int), int)"), "(anonymous namespace)::f<int>");
    assert_eq!(demangle("f"), "f");
    assert_eq!(demangle("_Z9cut"), "_Z9cut");
}

/// A command's program, and its script if that comes next. Reports go to CI logs, and other arguments can be secrets.
fn program(command: &[String]) -> String {
    let is_script = |word: &&String| word.ends_with(".py") && !word.starts_with('-') && !word.contains([' ', '=']);
    let words = command.first().into_iter().chain(command.get(1).filter(is_script));
    // A process can put its whole command line in its title.
    shortened(Vec::from_iter(words.filter_map(|word| word.split(' ').next())).join(" "))
}

/// What follows "process 7", if that is a failure.
pub fn failure(ending: Ending) -> Option<String> {
    match ending {
        _ if ending.was_asked_to_stop() => None,
        Ending::Exit(code) if code != 0 => Some(format!("failed with exit code {code}")),
        Ending::Signal(signal) => Some(format!("was ended by signal {signal}")),
        _ => None,
    }
}

/// What findings call a thing.
pub trait Noun {
    fn noun(self) -> &'static str;
}

impl Noun for Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::Device => "device allocation",
            Self::Managed => "managed allocation",
            Self::Pinned => "pinned host buffer",
            Self::Registered => "registered host buffer",
            Self::StreamOrdered => "stream-ordered allocation",
            Self::Graph => "graph allocation",
            Self::Mapping => "mapped range",
            Self::Reservation => "address reservation",
            Self::Physical => "physical allocation",
            Self::Array => "array",
            Self::Global => "global variable",
            Self::Imported => "imported range",
            Self::Level => "process",
            Self::Heap => "pool",
            Self::Region => "pool region",
            Self::Tensor => "tensor",
        }
    }
}

impl Noun for Object {
    fn noun(self) -> &'static str {
        match self {
            Self::Context => "context",
            Self::Stream => "stream",
            Self::Event => "event",
            Self::Module => "module",
            Self::Function => "function",
            Self::Graph => "graph",
            Self::Exec => "executable graph",
        }
    }
}

/// How each process that failed did so.
pub fn failures(exits: &[Exit]) -> Vec<String> {
    let describe = |exit: &Exit| {
        let rank = exit.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        Some(format!("process {} ({}{rank}) {}", exit.pid, program(&exit.command), failure(exit.ending)?))
    };
    exits.iter().filter_map(describe).collect()
}
