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
fn a_missing_kernel_is_a_warning_only_if_it_is_launched() {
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
