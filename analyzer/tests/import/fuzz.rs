//! Random changes to files in the profilers' formats give a report or an error. `CUVET_FUZZ_ROUNDS=100000` runs the
//! long form.

use crate::trace::training;
use crate::{analyze, file_of, pickle, snapshot};
use fastrand::Rng;
use rusqlite::Connection;
use serde_json::{Value, json};

/// Every table that is read, with the columns that matter.
const TABLES: [(&str, &str); 13] = [
    ("CUPTI_ACTIVITY_KIND_RUNTIME", "start end globalTid correlationId nameId returnValue"),
    ("CUPTI_ACTIVITY_KIND_KERNEL", "start end globalPid correlationId deviceId streamId gridX blockX shortName"),
    ("CUPTI_ACTIVITY_KIND_MEMCPY", "start end globalPid correlationId streamId bytes copyKind srcKind dstKind"),
    ("CUPTI_ACTIVITY_KIND_MEMSET", "start end globalPid correlationId streamId bytes"),
    ("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "start end globalPid correlationId streamId graphExecId"),
    ("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "globalPid correlationId streamId eventId"),
    (
        "CUDA_GPU_MEMORY_USAGE_EVENTS",
        "start globalPid correlationId deviceId address bytes memKind memoryOperationType",
    ),
    ("NVTX_EVENTS", "start end globalTid eventType textId"),
    ("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"),
    ("TARGET_INFO_CUDA_NULL_STREAM", "processId contextId streamId"),
    ("TARGET_INFO_CUDA_STREAM", "processId contextId streamId flag"),
    ("TARGET_INFO_GPU", "id uuid"),
    ("TARGET_INFO_CUDA_DEVICE", "pid cudaId gpuId"),
];
const NAMES: [&str; 10] = [
    "cudaLaunchKernel",
    "cudaMemcpy",
    "cudaMemcpyAsync",
    "cudaStreamSynchronize",
    "cudaEventRecord",
    "cudaEventSynchronize",
    "cudaStreamWaitEvent",
    "cudaGraphLaunch",
    "cudaMalloc",
    "ProfilerStep#1",
];

/// Runs `forge` with one seed after another. Some of its files must be read, or only the first check would be tested.
fn fuzz(forge: impl Fn(&mut Rng) -> Vec<u8>) {
    let rounds = std::env::var("CUVET_FUZZ_ROUNDS").map_or(200, |rounds| rounds.parse().unwrap());
    let is_read = |seed: &u64| {
        let bytes = forge(&mut Rng::with_seed(*seed));
        std::panic::catch_unwind(|| analyze(bytes).is_ok()).unwrap_or_else(|_| panic!("seed {seed}"))
    };
    let reports = (0..rounds).filter(is_read).count() as u64;
    assert!(reports > rounds / 10, "{reports} of {rounds} were read");
}

/// Few values, so that ids meet, and extreme ones, so that arithmetic overflows.
fn number(rng: &mut Rng) -> i64 {
    let extremes = [-1, 59, 700, i64::MAX, i64::MIN, i64::MAX / 1000, i64::MIN / 1001, u32::MAX.into()];
    if rng.u32(..6) == 0 { rng.choice(extremes).unwrap() } else { rng.i64(0..NAMES.len() as i64) }
}

fn overwrite(rng: &mut Rng, mut bytes: Vec<u8>, alphabet: &[u8]) -> Vec<u8> {
    for _ in 0..rng.u32(1..4) {
        let at = rng.usize(..bytes.len());
        bytes[at] = *rng.choice(alphabet).unwrap();
    }
    bytes
}

fn database(rng: &mut Rng) -> Vec<u8> {
    let mut sql = String::from("PRAGMA page_size = 512; CREATE TABLE StringIds (id, value);");
    NAMES.iter().zip(0..).for_each(|(name, id)| sql += &format!("INSERT INTO StringIds VALUES ({id}, '{name}');"));
    for (table, columns) in TABLES {
        let mut value = |column: &str| match rng.u32(..40) {
            0 => rng.choice(["NULL", "'é'", "1.5", "x'ff'"]).unwrap().into(),
            2.. if column.starts_with("global") => "0".into(),
            _ => number(rng).to_string(),
        };
        let rows = [(); 12].map(|()| format!("({})", Vec::from_iter(columns.split(' ').map(&mut value)).join(",")));
        sql += &format!("CREATE TABLE {table} ({});", columns.replace(' ', ","));
        sql += &format!("INSERT INTO {table} VALUES {};", rows.join(","));
    }
    saved(&sql)
}

fn saved(sql: &str) -> Vec<u8> {
    let file = file_of([]);
    let script = format!("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {sql}");
    Connection::open(&file).unwrap().execute_batch(&script).unwrap();
    std::fs::read(file).unwrap()
}

#[test]
fn json_with_random_bytes() {
    let text = json!({"traceEvents": training().events}).to_string();
    fuzz(|rng| overwrite(rng, text.clone().into_bytes(), b"{}[]\",:\\-.e09un \0\n\xff"));
}

#[test]
fn json_with_random_values() {
    let categories = ["cuda_runtime", "kernel", "gpu_memcpy", "gpu_memset", "cuda_sync", "cpu_op", "python_function"];
    let arguments = ["correlation", "stream", "device", "bytes", "grid", "wait_on_cuda_event_id", "Call stack"];
    fuzz(|rng| {
        let mut trace = training();
        trace.memory(1, Some(4096));
        for _ in 0..rng.u32(1..30) {
            let odd = [Value::Null, json!("é.py(é): ;"), json!(""), json!([-1, 1e300]), json!(u64::MAX), json!(-1e15)];
            let value = if rng.u32(..4) == 0 { rng.choice(odd).unwrap() } else { number(rng).into() };
            let event = rng.choice(&mut trace.events).unwrap();
            match rng.u32(..6) {
                0 => event["cat"] = rng.choice(categories).into(),
                1 => event["name"] = if value.is_string() { value } else { rng.choice(NAMES).into() },
                2 | 3 => event[rng.choice(["ts", "dur", "pid", "tid"]).unwrap()] = value,
                _ => event["args"][rng.choice(arguments).unwrap()] = value,
            }
        }
        json!({"baseTimeNanoseconds": number(rng), "traceEvents": trace.events}).to_string().into_bytes()
    });
}

#[test]
fn a_database_with_random_values() {
    fuzz(database);
}

#[test]
fn a_database_with_random_bytes() {
    let (whole, any) = (database(&mut Rng::with_seed(0)), Vec::from_iter(0..=u8::MAX));
    fuzz(|rng| overwrite(rng, whole.clone(), &any));
}

#[test]
fn a_database_that_is_cut_off_is_an_error() {
    let whole = database(&mut Rng::with_seed(0));
    assert!(analyze(&whole).is_ok());
    for length in (16..whole.len()).step_by(16).chain([whole.len() - 1]) {
        let message = analyze(&whole[..length]).unwrap_err();
        assert!(message.contains("damaged or cut-off"), "{length}: {message}");
    }
}

#[test]
fn only_stored_rows_are_read_from_a_database() {
    let endless =
        "WITH RECURSIVE r(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM r) SELECT start, start rowid FROM r";
    let calls = TABLES[0].0;
    for sql in [
        format!("CREATE VIEW {calls} AS {endless}"),
        format!("CREATE VIEW v AS {endless}; CREATE VIRTUAL TABLE {calls} USING fts5(start, content = v)"),
    ] {
        assert!(analyze(saved(&sql)).unwrap_err().contains("not an Nsight Systems export"), "{sql}");
    }
}

#[test]
fn snapshots_with_other_bytes_or_numbers() {
    fuzz(|rng| {
        let mut value = snapshot::training();
        if rng.bool() {
            return overwrite(rng, pickle::dumps(&value), b"\0\x01\x8a\x94\xff(]}euasthjK.");
        }
        let entries = value["device_traces"][0].as_array_mut().unwrap();
        for _ in 0..rng.u32(1..6) {
            let [one, other] = [(); 2].map(|()| rng.usize(..entries.len()));
            match *rng.choice(&["addr", "size", "action", "time_us", ""]).unwrap() {
                "" => entries.swap(one, other),
                key if key == "action" || rng.bool() => entries[one][key] = entries[other][key].clone(),
                key => entries[one][key] = number(rng).into(),
            }
        }
        pickle::dumps(&value)
    });
}

#[test]
fn sass_traces() {
    let forms = [crate::accel_sim::raw("5", "", "0"), crate::accel_sim::grouped("5", "", "", "0")];
    fuzz(|rng| {
        let text = forms[rng.usize(..2)].clone();
        overwrite(rng, text.into_bytes(), b"0129fxR-=,#. \n\xff")
    });
}
