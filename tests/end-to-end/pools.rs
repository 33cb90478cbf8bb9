//! Pools that a program declares through NVTX: each mistake gives one finding, and its correct twin none.

use crate::harness::{Bench, stderr, stdout};
use serde_json::{Value, json};

fn pools() -> Bench {
    let bench = Bench::with_simulated_driver();
    bench.build("nvtx/pools.c", "pools", &["-g", "-lcuda"]);
    bench
}

fn analyze(bench: &Bench, arguments: &[&str], options: &[&str]) -> (i32, Value) {
    let run = bench.record(&[&["./pools"], arguments].concat());
    assert!(run.status.success(), "{arguments:?}: {}", stderr(&run));
    bench.analyze(&[&["trace.cuvet"], options].concat())
}

#[track_caller]
fn finding(bench: &Bench, scenario: &str, options: &[&str]) -> Value {
    let (code, twin) = analyze(bench, &[scenario], options);
    assert_eq!((code, &twin["findings"]), (0, &json!([])), "{scenario}: {twin:#}");
    let (_, faulty) = analyze(bench, &[scenario, "faulty"], options);
    let [finding] = faulty["findings"].as_array().unwrap().as_slice() else { panic!("{scenario}: {faulty:#}") };
    finding.clone()
}

#[test]
fn regions_bound_copies_and_arguments() {
    let bench = pools();
    for (scenario, kind, allocation) in [
        ("between_regions", "outside-regions", "pool"),
        ("freed_in_copy", "use-after-free", "pool region"),
        ("freed_argument", "use-after-free", "pool region"),
        ("base_pointer", "use-after-free", "pool region"),
        ("resized", "out-of-bounds", "pool region"),
        ("reset", "use-after-free", "pool region"),
        ("unregistered_heap", "out-of-bounds", "pool region"),
        ("freed_heap", "use-after-free", "device allocation"),
        ("nested", "out-of-bounds", "pool region"),
        ("layout", "out-of-bounds", "pool region"),
        ("empty_region", "use-after-free", "pool region"),
        ("cleared_heap", "out-of-bounds", "pool region"),
        ("private_pool", "use-after-free", "pool region"),
    ] {
        let Value::Object(it) = finding(&bench, scenario, &[]) else { unreachable!() };
        let seen = json!([it["rule"], it["count"], it["details"]["kind"], it["details"]["allocation"]["kind"]]);
        assert_eq!(seen, json!(["illegal-address", 1, kind, allocation]), "{scenario}");
    }
}

#[test]
fn a_finding_names_the_region_its_pool_and_the_line_that_made_it() {
    let finding = finding(&pools(), "overrun", &[]);
    let allocation = &finding["details"]["allocation"];
    assert_eq!(json!([allocation["name"], allocation["pool"], allocation["bytes"]]), json!(["weights", "arena", 1024]));
    assert_eq!(finding["details"]["excess_bytes"], 4);
    assert_eq!(finding["related"][0]["location"]["function"], "take", "{finding:#}");
}

#[test]
fn regions_race_leak_and_are_freed_once() {
    let bench = pools();
    for (scenario, rule, key, value) in [
        ("handed_over", "stream-race", "kind", "reuse"),
        ("double_free", "invalid-free", "kind", "double-free"),
        ("interior_free", "invalid-free", "kind", "interior-pointer"),
        ("leak", "leak", "resource", "pool-regions"),
    ] {
        let finding = finding(&bench, scenario, &[]);
        assert!(finding["rule"] == rule && finding["details"][key] == value, "{finding:#}");
    }
}

#[test]
fn bytes_in_use_leave_out_what_pools_keep_idle_from_the_start() {
    let bench = pools();
    let over = finding(&bench, "in_use", &["--in-use-budget", "5KiB"]);
    assert!(over["rule"] == "over-budget" && over["details"]["required_bytes"] == 6144, "{over:#}");
    assert_eq!(over["details"]["holders"][0]["bytes"], 3072);
    let in_range = finding(&bench, "in_use", &["--range", "grow:in_use=5KiB"]);
    assert!(in_range["rule"] == "range-budget" && in_range["details"]["figure"] == 6144, "{in_range:#}");

    std::fs::write(bench.path("cuvet.toml"), "[budget]\nin_use = \"5KiB\"\n").unwrap();
    let gate = bench.cuvet(&["check", "trace.cuvet", "--no-baseline"]);
    assert!(gate.status.code() == Some(1) && stdout(&gate).contains("memory in use on device 0 peaks at 6.0 KiB"));

    for (scenario, in_use) in [("in_use", 5), ("nested", 4), ("mapped", 3), ("two_heaps", 6)] {
        let summary = &analyze(&bench, &[scenario], &[]).1["summary"];
        assert_eq!(summary["peak_in_use_bytes"], in_use * 1024, "{scenario}: {summary:#}");
    }
}

#[test]
fn a_pool_may_be_declared_before_its_memory_is_mapped() {
    assert_eq!(finding(&pools(), "mapped", &[])["details"]["allocation"]["kind"], "pool region");
}
