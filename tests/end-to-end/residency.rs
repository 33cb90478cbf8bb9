//! The rules on loops and `--require-resident`, on programs recorded with `--hash-uploads` on the simulated driver.

use crate::harness::{Bench, stderr, stdout};
use serde_json::{Value, json};

fn record(program: &str, arguments: &[&str]) -> Bench {
    let bench = Bench::with_simulated_driver();
    bench.build(&format!("faults/{program}.c"), "program", &["-lcuda"]);
    let run = bench.cuvet(&[&["record"], arguments].concat());
    assert!(run.status.success(), "{}", stderr(&run));
    bench
}

/// The faulty program's only finding and only loop. Its twin has no finding and is resident.
fn finding_and_loop(program: &str, rule: &str) -> (Value, Value) {
    let bench = record(program, &["--hash-uploads", "--", "./program"]);
    let (code, twin) = bench.analyze(&["trace.cuvet", "--require-resident"]);
    assert!(code == 0 && twin["verdict"] == "clean" && twin["not_checked"] == json!([]), "{twin:#}");
    assert!(bench.cuvet(&["record", "--hash-uploads", "--", "./program", "faulty"]).status.success());
    let (_, report) = bench.analyze(&["trace.cuvet"]);
    let lists = ["findings", "loops"].map(|key| report[key].as_array().unwrap().as_slice());
    let [[finding], [entry]] = lists else { panic!("{report:#}") };
    assert_eq!((finding["rule"].as_str(), &entry["runs"]), (Some(rule), &json!(20)));
    assert_eq!(entry["name"], twin["loops"][0]["name"]);
    let required = bench.analyze(&["trace.cuvet", "--require-resident"]).0;
    assert_eq!(required, i32::from(entry["verdict"] == "not_resident"));
    (finding.clone(), entry.clone())
}

#[test]
fn a_scalar_for_each_parameter_is_one_finding_with_its_count_a_step() {
    let (finding, entry) = finding_and_loop("readback_per_parameter", "readback-per-run");
    assert!(finding["count"] == 240 && finding["details"]["copies_per_run"] == 12, "{finding:#}");
    assert!(entry["per_run"]["readbacks"] == json!({"count": 12, "bytes": 48}) && entry["per_run"]["waits"] == 12);
}

#[test]
fn a_graph_for_each_token_leaks_while_the_bytes_stay_flat() {
    let (finding, entry) = finding_and_loop("graph_per_token", "leak");
    assert!(finding["details"]["resource"] == "executable-graphs" && finding["count"] == 20, "{finding:#}");
    assert_eq!(finding["call"]["function"], "cuGraphInstantiateWithFlags");
    assert!(entry["name"] == "graph increment" && entry["peak_device_bytes"] == 1024, "{entry:#}");
}

#[test]
fn a_cache_leaks_only_if_it_never_levels_off() {
    assert_eq!(finding_and_loop("growing_cache", "leak").0["details"]["growth_per_run"], 1024);
}

#[test]
fn a_scratch_block_in_each_run() {
    let (finding, entry) = finding_and_loop("scratch_per_run", "alloc-per-run");
    assert!(finding["count"] == 20 && entry["verdict"] == "not_resident", "{finding:#}");
    assert_eq!(entry["resident_would_save"]["allocations"], json!({"count": 19, "bytes": 19 * 1024}));
}

#[test]
fn a_constant_in_each_run_beside_a_batch() {
    let (finding, entry) = finding_and_loop("constant_per_run", "upload-per-run");
    assert!(finding["count"] == 19 && finding["details"]["bytes_per_run"] == 1024, "{finding:#}");
    assert_eq!(entry["per_run"]["uploads"], json!({"count": 2, "bytes": 1028}));
    assert_eq!(entry["resident_would_save"]["uploads"], json!({"count": 19, "bytes": 19 * 1024}));
}

#[test]
fn without_hashes_uploads_give_no_verdict() {
    let bench = record("constant_per_run", &["--", "./program", "faulty"]);
    let (code, report) = bench.analyze(&["trace.cuvet"]);
    assert!(code == 0 && report["not_checked"][0]["rule"] == "upload-per-run", "{report:#}");
    let required = bench.cuvet(&["analyze", "trace.cuvet", "--require-resident"]);
    assert!(required.status.code() == Some(2) && stderr(&required).contains("--hash-uploads"));
    assert!(stdout(&required).contains("loop `kernel increment`, 20 runs: residency unknown"));
}

#[test]
fn no_loop_is_not_resident() {
    let required =
        record("graph_after_free", &["--", "./program"]).cuvet(&["analyze", "trace.cuvet", "--require-resident"]);
    assert!(required.status.code() == Some(1) && stdout(&required).contains("no loop to judge"));
}
