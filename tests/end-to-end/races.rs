//! Races that involve kernels, judged by their PTX, on the simulated driver.

use crate::harness::{Bench, stderr};
use serde_json::{Value, json};

fn bench() -> Bench {
    let bench = Bench::with_simulated_driver();
    bench.build("races/program.c", "races", &["-lcuda"]);
    std::fs::write(bench.path("kernels.ptx"), include_str!("../programs/races/kernels.ptx")).unwrap();
    bench
}

fn report(bench: &Bench, arguments: &[&str]) -> Value {
    let run = bench.record(&[&["./races", "kernels.ptx"], arguments].concat());
    assert!(run.status.success(), "{arguments:?}: {}", stderr(&run));
    bench.analyze(&["trace.cuvet"]).1
}

#[test]
fn each_race_is_found_and_its_twin_is_wholly_judged() {
    let bench = bench();
    let cases = [
        ("write-write", "overwrite", ["writes", "writes"]),
        ("same-offset", "overwrite", ["writes", "writes"]),
        ("later-threads", "overwrite", ["writes", "writes"]),
        ("read-in-structure", "overwrite", ["writes", "reads"]),
        ("write-after-loop", "overwrite", ["writes", "reads"]),
        ("chosen-buffer", "overwrite", ["writes", "writes"]),
        ("upload", "overwrite", ["writes", "reads"]),
        ("download", "overwrite", ["writes", "reads"]),
        ("cleared-counter", "overwrite", ["writes", "writes"]),
        ("read-counter", "overwrite", ["writes", "reads"]),
        ("staged", "overwrite", ["writes", "reads"]),
        ("shared-code", "overwrite", ["writes", "writes"]),
        ("table", "overwrite", ["writes", "reads"]),
        ("checked-index", "overwrite", ["writes", "writes"]),
        ("pageable-upload", "overwrite", ["writes", "reads"]),
        ("never-recorded", "overwrite", ["writes", "reads"]),
        ("use-before-allocation", "allocation", ["allocates", "writes"]),
        ("free-before-allocation", "allocation", ["allocates", "frees"]),
    ];
    for (case, kind, verbs) in cases {
        let racy = report(&bench, &[case, "racy"]);
        let [finding] = racy["findings"].as_array().unwrap().as_slice() else { panic!("{case}: {racy:#}") };
        let details = &finding["details"];
        let found = json!([finding["rule"], details["kind"], [details["earlier"]["does"], details["later"]["does"]]]);
        assert_eq!(found, json!(["stream-race", kind, verbs]), "{case}");
        assert_eq!(details["missed_wait"]["why"].as_str(), (case == "never-recorded").then_some("never-recorded"));

        let twin = report(&bench, &[case]);
        let said = json!([twin["findings"], twin["not_checked"], twin["summary"]["unjudged_launches"]]);
        assert_eq!(said, json!([[], [], 0]), "{case}");
    }
}

#[test]
fn correct_sharing_is_no_race_and_what_is_not_decided_is_said() {
    let bench = bench();
    let (decided, undecided, waiting) = (None, Some("1 launch"), Some("one may wait"));
    let cases = [
        ("offsets", undecided),
        ("bounds", undecided),
        ("other-buffer", undecided),
        ("other-rows", undecided),
        ("polled-counter", undecided),
        ("nothing-staged", undecided),
        ("readers", decided),
        ("stale-field", decided),
        ("atomics", decided),
        ("variable", waiting),
        ("deep-flag", waiting),
    ];
    for (case, admitted) in cases {
        let report = report(&bench, &[case]);
        assert_eq!(report["findings"], json!([]), "{case}");
        let why = report["not_checked"].as_array().unwrap().last().map(|it| it["why"].as_str().unwrap());
        assert_eq!(
            why.map(|why| admitted.is_some_and(|it| why.contains(it))),
            admitted.map(|_| true),
            "{case}: {why:?}"
        );
        assert_eq!(report["summary"]["unjudged_launches"], u64::from(admitted.is_some()), "{case}");
    }
}

#[test]
fn a_pointer_that_its_kernel_does_not_follow_is_no_fault() {
    let bench = bench();
    for case in ["dummy-race", "freed-dummy", "freed-alternative"] {
        let report = report(&bench, &[case]);
        assert_eq!(report["findings"], json!([]), "{case}");
        assert!(report["not_checked"].to_string().contains("it may be a dummy"), "{case}: {report:#}");
    }
}

#[test]
fn memcheck_measures_the_bytes_that_each_launch_touches() {
    let bench = bench();
    let measured = |arguments: &[&str]| {
        let command = ["record", "--instrument", "memcheck", "--", "./races", "kernels.ptx"];
        let run = bench.cuvet(&[&command, arguments].concat());
        assert!(run.status.success(), "{arguments:?}: {}", stderr(&run));
        let report = bench.analyze(&["trace.cuvet"]).1;
        let found = report["findings"].as_array().unwrap().iter().map(|it| json!([it["rule"], it["notes"][1]]));
        json!([Vec::from_iter(found), report["summary"]["unjudged_launches"]])
    };
    for (case, offset) in [("halo", 252), ("earlier-chunk", 64), ("last-of-stride", 507), ("tail-download", 200)] {
        let note = format!("both touch the bytes at offset {offset}");
        assert_eq!(report(&bench, &[case, "racy"])["findings"], json!([]), "{case}");
        assert_eq!(measured(&[case, "racy"]), json!([[["stream-race", note]], 0]), "{case}");
        assert_eq!(measured(&[case]), json!([[], 0]), "{case}");
    }
    assert_eq!(measured(&["read-counter", "racy"])[0][0][0], "stream-race");
    for case in ["offsets", "bounds", "other-buffer", "readers", "stale-field", "atomics"] {
        assert_eq!(measured(&[case]), json!([[], 0]), "{case}");
    }
    for case in ["interleaved", "between-strides"] {
        assert_eq!(measured(&[case]), json!([[], 1]), "{case}");
    }
}

#[test]
fn a_packed_trace_holds_none_of_the_code() {
    let bench = bench();
    report(&bench, &["readers"]);
    let trace = bench.recorded();
    assert_eq!([trace.facts("image_part").len(), trace.facts("kernel_code").len()], [0, 1]);
}
