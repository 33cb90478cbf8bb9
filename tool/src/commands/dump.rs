//! `cuvet dump`: the event stream, like strace.

use crate::text::{printable, printable_json, tell};
use cuvet_traces::{Call, Event, Fact, Origin};
use serde_json::{Map, Value, json};
use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// A trace file, a CUVET_OUTPUT folder, or a profiler's file that `analyze` takes
    trace: PathBuf,
    /// How to print the events
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// In jsonl, also print what is not a call: processes, kernels, gaps. Text always does
    #[arg(long)]
    facts: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Jsonl,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut dump = Dump {
        output: BufWriter::new(io::stdout().lock()),
        args: &args,
        kernels: HashMap::new(),
        calls: HashMap::new(),
        inside: HashMap::new(),
        first_start: None,
    };
    let mut written = Ok(());
    let read = cuvet_analyzer::read(&args.trace, &mut |origin, event| {
        written = match event {
            Event::Call(call) => dump.call(origin, call),
            Event::Fact(fact) => dump.fact(origin, fact),
            _ => Ok(()),
        };
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    written?;
    dump.output.flush()?;
    read?;
    Ok(ExitCode::SUCCESS)
}

struct Dump<'a, W> {
    output: W,
    args: &'a Args,
    /// Kernel names, by process and handle.
    kernels: HashMap<(u32, u64), String>,
    /// How many calls each process has made. Findings name a call by this number.
    calls: HashMap<u32, u64>,
    /// The library function that each thread is in.
    inside: HashMap<Origin, String>,
    first_start: Option<u64>,
}

impl<W: Write> Dump<'_, W> {
    fn call(&mut self, origin: Origin, call: &Call) -> io::Result<()> {
        if let cuvet_traces::Op::FunctionGet { function: function @ 1.., name, .. } = call.op {
            self.kernels.insert((origin.process, function), name.into());
        }
        let (library, op) = match &call.op {
            cuvet_traces::Op::Library(own) => {
                self.inside.remove(&origin);
                (Some(own.library), serde_json::to_value(&own.op)?)
            }
            op => (None, serde_json::to_value(op)?),
        };
        let (op, mut args) = split_variant(op);
        let (status, inside) = (call.library_status().map(|status| status.to_string()), self.inside.get(&origin));
        self.describe_launches(origin.process, &mut args);
        let Origin { pid, tid, .. } = origin;
        let number = *self.calls.entry(origin.process).and_modify(|count| *count += 1).or_insert(1);
        if self.args.format == Format::Jsonl {
            let mut line = json!({
                "pid": pid, "tid": tid, "call": number, "function": call.function,
                "result": call.result_name(), "code": call.result_code(),
                "start_ns": call.start, "duration_ns": call.duration, "op": op, "args": args,
                "stack": call.stack,
            });
            if library.is_some() {
                (line["library"], line["status"]) = (json!(library), json!(status));
            }
            if inside.is_some() {
                line["inside"] = json!(inside);
            }
            return writeln!(self.output, "{}", printable_json(&line.to_string()));
        }
        let seconds = call.start.wrapping_sub(*self.first_start.get_or_insert(call.start)) as i64 as f64 / 1e9;
        let result = if library.is_some() { status.unwrap_or("?".into()) } else { call.result_name() };
        let inside = inside.map(|function| format!("{function} > ")).unwrap_or_default();
        let line = format!("{inside}{}({}) = {result}", call.function, fields(&args));
        writeln!(self.output, "[{pid} {tid}] #{number} {seconds:.6} {} <{} ns>", printable(&line), call.duration)
    }

    fn fact(&mut self, origin: Origin, fact: &Fact) -> io::Result<()> {
        match *fact {
            Fact::Kernel { handle, name: Some(name), .. } => {
                self.kernels.insert((origin.process, handle), name.into());
            }
            Fact::InsideLibrary { function, .. } => {
                self.inside.insert(origin, function.into());
                // The calls themselves say it.
                if self.args.format == Format::Text {
                    return Ok(());
                }
            }
            Fact::Abandoned { function, .. } if self.inside.get(&origin).is_some_and(|it| it == function) => {
                self.inside.remove(&origin);
            }
            Fact::Gap { reason } => tell(format_args!("warning: the trace is incomplete: {reason}")),
            Fact::Unrecorded { function } if self.args.format == Format::Jsonl => {
                tell(format_args!("warning: calls to {function} went unrecorded"));
            }
            _ => {}
        }
        let (mut kind, mut details) = split_variant(serde_json::to_value(fact)?);
        if let Fact::Probe(_) | Fact::Redzone(_) | Fact::HostCheck(_) = fact {
            let inner = split_variant(details);
            (kind, details) = (format!("{kind}_{}", inner.0), inner.1);
        }
        let Origin { pid, tid, .. } = origin;
        match self.args.format {
            Format::Text => writeln!(self.output, "[{pid} {tid}] +++ {kind}: {}", printable(&fields(&details))),
            Format::Jsonl if self.args.facts => {
                let line = json!({"pid": pid, "tid": tid, "fact": kind, "details": details});
                writeln!(self.output, "{}", printable_json(&line.to_string()))
            }
            Format::Jsonl => Ok(()),
        }
    }

    /// Gives each launch in `value`, in a graph node too, its kernel's name and its parameters in hexadecimal.
    fn describe_launches(&self, process: u32, value: &mut Value) {
        match value {
            Value::Object(launch) if launch.contains_key("parameters") => {
                let name = launch["function"].as_u64().and_then(|handle| self.kernels.get(&(process, handle)));
                let bytes: Vec<u8> = serde_json::from_value(launch["parameters"].take()).unwrap_or_default();
                launch["parameters"] = hex::encode(bytes).into();
                launch.shift_insert(0, "name".into(), json!(name));
            }
            Value::Object(fields) => fields.values_mut().for_each(|field| self.describe_launches(process, field)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.describe_launches(process, item)),
            _ => {}
        }
    }
}

/// The name and the fields of a serialized enum variant.
fn split_variant(variant: Value) -> (String, Value) {
    match variant {
        Value::Object(tagged) => tagged.into_iter().next().unwrap_or_default(),
        name => (name.as_str().unwrap_or_default().into(), Map::new().into()),
    }
}

/// The keys whose numbers are addresses or handles.
const HEXADECIMAL: &[&str] = &[
    "address",
    "addresses",
    "array",
    "bodies",
    "bounds",
    "communicator",
    "context",
    "dependencies",
    "descriptors",
    "end",
    "event",
    "events",
    "exec",
    "from",
    "function",
    "functions",
    "graph",
    "green",
    "handle",
    "host",
    "kernel",
    "lanes",
    "library",
    "module",
    "node",
    "original",
    "plan",
    "pool",
    "program",
    "stream",
    "to",
];

fn fields(object: &Value) -> String {
    let fields = object.as_object().into_iter().flatten();
    fields.map(|(key, value)| format!("{key}={}", field(key, value))).collect::<Vec<_>>().join(", ")
}

fn field(key: &str, value: &Value) -> String {
    match (value, value.as_u64()) {
        (_, Some(number @ 10..)) if HEXADECIMAL.contains(&key) => format!("{number:#x}"),
        (Value::Object(_), _) => format!("{{{}}}", fields(value)),
        (Value::Array(items), _) => {
            format!("[{}]", items.iter().map(|item| field(key, item)).collect::<Vec<_>>().join(", "))
        }
        _ => value.to_string(),
    }
}
