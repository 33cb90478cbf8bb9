//! Each fault program, recorded on the simulated driver, gives one finding, and its correct twin gives none.

use crate::harness::{Bench, stderr};
use serde_json::Value;

/// Returns the faulty program's finding.
fn finding(program: &str, rule: &str, options: &[&str]) -> Value {
    let bench = Bench::with_simulated_driver();
    bench.build(&format!("faults/{program}.c"), "program", &["-lcuda"]);
    let [twin, faulty] = [&["./program"][..], &["./program", "faulty"]].map(|command| {
        let run = bench.record_unchanged(command);
        assert!(run.status.success(), "{}", stderr(&run));
        bench.analyze(&[&["trace.cuvet"], options].concat())
    });
    assert_eq!((twin.0, twin.1["findings"].as_array().unwrap().len()), (0, 0), "{:#}", twin.1);
    assert!(twin.1["complete"] == true && twin.1["simulated"] == true);
    let [finding] = faulty.1["findings"].as_array().unwrap().as_slice() else { panic!("{:#}", faulty.1) };
    assert_eq!((finding["rule"].as_str(), faulty.0), (Some(rule), (finding["level"] == "deny").into()));
    finding.clone()
}

#[test]
fn readbacks() {
    for program in [
        "readback_blocking",
        "readback_untyped",
        "readback_async",
        "readback_polled",
        "readback_double_buffer",
        "readback_layers",
    ] {
        let finding = finding(program, "readback-per-run", &[]);
        assert!(finding["count"] == 20 && finding.to_string().contains("increment"), "{finding:#}");
    }
}

#[test]
fn leaks_without_a_kernel_or_before_another_phase() {
    for (program, growth) in [("retained_handle", 2 << 20), ("leak_in_first_phase", 1024)] {
        assert_eq!(finding(program, "leak", &[])["details"]["growth_per_run"], growth, "{program}");
    }
}

#[test]
fn overruns_and_freed_memory() {
    for program in ["copy_overrun", "pitched_overrun", "freed_argument", "graph_after_free"] {
        assert_eq!(finding(program, "illegal-address", &[])["level"], "deny");
    }
}

#[test]
fn one_bad_call_is_one_finding_with_a_count_of_one() {
    for program in ["both_sides_overrun", "freed_pinned_argument", "mapping_overrun"] {
        assert_eq!(finding(program, "illegal-address", &[])["count"], 1, "{program}");
    }
}

#[test]
fn a_missing_kernel_that_is_launched_is_no_probe() {
    let finding = finding("missing_kernel", "failed-call", &[]);
    assert!(finding["details"]["result"] == "NotFound" && finding["details"]["later_failures"] == 1, "{finding:#}");
}

#[test]
fn a_device_fault_names_the_launch_since_the_last_wait() {
    let finding = finding("device_fault", "illegal-address", &[]).to_string();
    assert!(finding.contains("increment") && !finding.contains("bounded"), "{finding}");
}

#[test]
fn a_budget_that_is_met_exactly_passes() {
    assert!(finding("over_budget", "over-budget", &["--budget", "1 mib"]).to_string().contains("2097152"));
}

#[test]
fn a_refused_allocation_without_a_retry_is_a_warning() {
    let finding = finding("failed_call", "failed-call", &[]);
    assert!(finding["level"] == "warn" && finding.to_string().contains("OutOfMemory"));
}

#[test]
fn a_graph_is_stale_even_if_its_workspace_is_live_again() {
    let finding = finding("graph_workspace", "illegal-address", &[]);
    assert!(finding["count"] == 3 && finding.to_string().contains("belongs to another allocation"), "{finding:#}");
}

#[test]
fn races() {
    for (program, kind, in_graph, count) in [
        ("race_free", "free", false, 1),
        ("race_free_captured", "free", true, 3),
        ("race_threads", "overwrite", false, 1),
        ("pool_reuse", "reuse", false, 1),
    ] {
        let finding = finding(program, "stream-race", &[]);
        let details = &finding["details"];
        assert!(details["kind"] == kind && details["in_graph"] == in_graph && finding["count"] == count, "{finding:#}");
    }
}

#[test]
fn each_misuse_is_of_its_own_kind() {
    for (program, rule, kind) in [
        ("swallowed_fault", "illegal-address", "device-fault"),
        ("double_free", "invalid-free", "double-free"),
        ("interior_free", "invalid-free", "interior-pointer"),
        ("destroyed_stream", "invalid-handle", "destroyed"),
        ("unloaded_module", "invalid-handle", "destroyed"),
        ("other_device_current", "context-mismatch", "other-current"),
        ("other_device_stream", "context-mismatch", "other-stream"),
        ("thread_without_context", "context-mismatch", "no-context"),
        ("misaligned_fill", "misaligned", "address"),
        ("misaligned_argument", "misaligned", "device-fault"),
    ] {
        assert_eq!(finding(program, rule, &[])["details"]["kind"], kind, "{program}");
    }
}

#[test]
fn a_failed_copy_wait_and_free_are_one_finding() {
    let finding = finding("failure_cascade", "illegal-address", &[]);
    assert!(finding["count"] == 1 && finding["details"]["later_failures"] == 2, "{finding:#}");
}

#[test]
fn a_refused_launch_is_set_against_its_limit() {
    let finding = finding("large_block", "failed-call", &[]);
    assert_eq!(finding["details"]["exceeded"][0]["limit"], 1024, "{finding:#}");
}

#[test]
fn waiting_after_each_launch_pins_a_fault_and_hides_no_race() {
    let run = |program: &str| {
        let bench = Bench::with_simulated_driver();
        bench.build(&format!("faults/{program}.c"), "program", &["-lcuda"]);
        bench.cuvet(&["record", "--sync-launches", "--", "./program", "faulty"]);
        bench.analyze(&["trace.cuvet"]).1["findings"].take()
    };
    let faults = run("swallowed_fault");
    assert!(faults[0]["message"] == "kernel `increment` faulted with IllegalAddress (700)", "{faults:#}");
    assert!(faults[1].is_null() && faults[0]["details"]["pinned"] == true, "{faults:#}");
    assert_eq!(run("race_free")[0]["rule"], "stream-race");
}

#[test]
fn a_blocking_launch_is_blamed_for_the_fault_that_it_returns() {
    let bench = Bench::with_simulated_driver();
    bench.build("faults/swallowed_fault.c", "program", &["-lcuda"]);
    bench.cuvet(&["record", "--", "env", "CUDA_LAUNCH_BLOCKING=1", "./program", "faulty"]);
    let faults = bench.analyze(&["trace.cuvet"]).1["findings"].take();
    assert!(faults[0]["message"] == "kernel `increment` faulted with IllegalAddress (700)", "{faults:#}");
    assert!(faults[1].is_null() && faults[0]["notes"].to_string().contains("`CUDA_LAUNCH_BLOCKING=1`"), "{faults:#}");
}
