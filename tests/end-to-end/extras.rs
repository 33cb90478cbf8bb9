//! The facts that the shim writes beside a call: for a refusal, and on request.

use crate::harness::{Bench, Trace, stderr};

fn record(options: &[&str]) -> Trace {
    let bench = Bench::with_simulated_driver();
    bench.build("process/extras.c", "extras", &["-lcuda"]);
    let run = bench.cuvet(&[&["record"], options, &["./extras"]].concat());
    assert!(run.status.success(), "{}", stderr(&run));
    bench.recorded()
}

#[test]
fn plain_recording_explains_each_refusal_once_and_neither_hashes_nor_waits() {
    let trace = record(&[]);
    assert_eq!(Vec::from_iter(trace.facts("device_count").iter().map(|fact| &fact["count"])), [2]);
    assert_eq!(Vec::from_iter(trace.facts("kernel_limits").iter().map(|fact| &fact["threads_per_block"])), [1024]);
    assert!(["options", "uploaded", "launch_waited"].iter().all(|kind| trace.facts(kind).is_empty()));
}

#[test]
fn uploads_are_hashed_by_their_contents() {
    let trace = record(&["--hash-uploads"]);
    let hashes = Vec::from_iter(trace.facts("uploaded").into_iter().map(|fact| &fact["hash"]));
    assert_eq!(Vec::from_iter(hashes.iter().map(|&hash| hash == hashes[0])), [true, true, true, false]);
}

#[test]
fn launches_outside_a_capture_are_waited_for() {
    let trace = record(&["--sync-launches"]);
    assert_eq!(Vec::from_iter(trace.facts("launch_waited").iter().map(|fact| &fact["code"])), [0, 0, 700]);
    assert!(trace.calls_of("cuStreamSynchronize").is_empty());
}
