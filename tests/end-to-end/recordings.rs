//! Recordings from a GPU, whose README says what each program did. The expectations are model-labelled.

use crate::harness::{Bench, stdout};
use serde_json::Value;

fn path(name: &str) -> String {
    format!("{}/../tests/recordings/{name}.cuvet", env!("CARGO_MANIFEST_DIR"))
}

fn report(name: &str) -> Value {
    let report = Bench::without_driver().analyze(&[&path(name)]).1;
    assert_eq!((&report["complete"], &report["simulated"]), (&true.into(), &false.into()), "{name}");
    report
}

/// Each one's rule and line, in the order of the lines.
fn findings(report: &Value) -> Vec<(&str, u64)> {
    let all = report["findings"].as_array().unwrap().iter();
    let mut all =
        Vec::from_iter(all.map(|it| (it["rule"].as_str().unwrap(), it["location"]["line"].as_u64().unwrap())));
    all.sort_by_key(|&(_, line)| line);
    all
}

#[test]
fn each_has_the_findings_of_its_faults_and_no_other() {
    const READBACK: &str = "readback-per-run";
    for (name, expected) in [
        ("bad-index", vec![("failed-call", 5)]),
        ("bad-label", vec![("failed-call", 5)]),
        ("growing-lengths", vec![]),
        ("jax-fault", vec![("illegal-address", 19)]),
        ("jax-readback", vec![(READBACK, 21)]),
        ("library-races", Vec::from_iter((10..=15).map(|line| ("stream-race", line)))),
        ("linear-algebra", vec![(READBACK, 4), (READBACK, 5), (READBACK, 6)]),
        ("loader-leak", vec![("leak", 6)]),
        ("memcheck-beside-heap", vec![("illegal-address", 33)]),
        ("scaled-loader", vec![]),
        ("spectra", vec![]),
        ("streams-correct", vec![]),
        ("tensor-leak", vec![("leak", 21)]),
    ] {
        assert_eq!(findings(&report(name)), expected, "{name}");
    }
    let racy = report("streams-racy");
    assert_eq!(Vec::from_iter(findings(&racy).into_iter().map(|(rule, _)| rule)), ["stream-race"; 31]);
}

#[test]
fn cudnns_own_streams_and_pinned_memory_raise_no_doubt() {
    let report = report("scaled-loader");
    assert_eq!(report["summary"]["unjudged_launches"], 0);
    assert!(report["not_checked"].as_array().unwrap().iter().all(|it| it["rule"] == "upload-per-run"), "{report:#}");
}

#[test]
fn the_peak_in_tensors_is_pytorchs_and_cublas_holds_the_rest() {
    const BY_PYTORCH: u64 = 1_000_440_320;
    let summary = &report("tensor-leak")["summary"];
    assert_eq!(summary["peak_tensor_bytes"], BY_PYTORCH);
    assert_eq!(summary["peak_in_use_bytes"], BY_PYTORCH + (64 << 20) + (129 << 10));
    let text = stdout(&Bench::without_driver().cuvet(&["analyze", &path("scaled-loader")]));
    assert!(text.contains("\n  peak in tensors ") && text.contains("64.1 MiB that cuBLAS keeps for itself"), "{text}");
}

#[test]
fn a_failed_assertion_names_the_kernel_that_checks_its_inputs() {
    for (name, kernel) in [("bad-index", "vectorized_gather_kernel"), ("bad-label", "nll_loss_forward")] {
        let message = report(name)["findings"][0]["message"].to_string();
        assert!(message.split_once("most likely").is_some_and(|(_, rest)| rest.contains(kernel)), "{message}");
    }
}

#[test]
fn a_factorization_is_named_as_python_has_it_with_its_own_fix() {
    let report = report("linear-algebra");
    let inverse = report["findings"].as_array().unwrap().iter().find(|it| it["location"]["line"] == 4).unwrap();
    assert!(inverse["message"].as_str().unwrap().starts_with("`torch.linalg.inv()` makes the host wait"));
    assert!(inverse["help"].as_str().unwrap().contains("`torch.linalg.inv_ex`"));
}

#[test]
fn the_growth_of_xlas_pool_of_events_does_not_cut_its_loop() {
    let report = report("jax-fault");
    // The first of the 20 steps has another stack, since it compiles.
    assert_eq!(report["loops"][0]["runs"], 19);
    assert!(!report["loops"][0]["ranges"].to_string().contains("Thunk"));
}

#[test]
fn other_kernels_for_other_shapes_make_no_other_loop() {
    let report = report("growing-lengths");
    let steps = report["loops"].as_array().unwrap().iter().filter(|it| it["role"] == "step");
    assert_eq!(Vec::from_iter(steps.map(|it| &it["runs"])), [40]);
}

#[test]
fn a_librarys_memory_is_its_own_and_is_not_called_unused() {
    let peak = &report("spectra")["summary"]["peak"];
    assert_eq!((&peak["holders"][0]["library"], &peak["after_last_use"]["bytes"]), (&"cufft".into(), &0.into()));
}
