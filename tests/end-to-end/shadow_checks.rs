//! `--instrument racecheck` and `initcheck` on the simulated driver: planted faults beside their correct twins.

use crate::harness::{Bench, stdout};
use crate::memcheck::{instrumented, with_program, with_tensors};
use serde_json::{Value, json};

const NAMED_BARRIERS: [&str; 3] = ["barrier-of-two-warps", "other-named-barrier", "chain-of-barriers"];

fn findings(report: &Value) -> &[Value] {
    report["findings"].as_array().unwrap()
}

fn unchecked<'a>(report: &'a Value, rule: &str) -> Vec<&'a str> {
    let entries = report["not_checked"].as_array().unwrap().iter();
    entries.filter(|it| it["rule"] == rule).map(|it| it["why"].as_str().unwrap()).collect()
}

/// Checks that all checks together leave each correct twin alone, and gives the one finding of each faulty one.
fn planted(bench: &Bench, program: &str, tool: &str, rule: &str) -> Vec<(String, Value)> {
    let finding = |case: &str| {
        let (printed, report) = instrumented(bench, &["memcheck,racecheck,initcheck"], &[program, case]);
        assert_eq!(printed, stdout(&bench.run(&[program, case])), "{case}");
        let (named, others): (Vec<_>, _) =
            unchecked(&report, rule).into_iter().partition(|it| it.contains("named barrier"));
        assert_eq!((findings(&report), others), (&[][..], vec![]), "{case}");
        assert_eq!(named.len(), usize::from(NAMED_BARRIERS.contains(&case)), "{case}");
        let (_, report) = instrumented(bench, &[tool], &[program, case, "faulty"]);
        let [finding] = findings(&report) else { panic!("{case}: {:#}", report["findings"]) };
        assert_eq!(finding["rule"], rule, "{case}");
        (case.to_owned(), finding.clone())
    };
    stdout(&bench.run(&[program])).lines().map(finding).collect()
}

fn summary((case, finding): &(String, Value)) -> String {
    format!("{case}: {} x {}\n", finding["count"], finding["message"].as_str().unwrap())
}

#[test]
fn each_planted_race_is_one_finding_with_both_lines() {
    let found = planted(&with_program("shared_races"), "./shared_races", "racecheck", "shared-race");
    for (case, finding) in &found {
        let mut lines = [&finding["location"], &finding["related"][0]["location"]].map(|it| it["line"].as_u64());
        lines.sort_unstable();
        assert_eq!(lines, [Some(7), Some(8)], "{case}");
    }
    let details = &found.iter().find(|(case, _)| case == "vector-overlaps-a-word").unwrap().1["details"];
    assert_eq!((&details["thread"], &details["bytes"]), (&json!([64, 0, 0]), &json!(16)));
    assert_eq!(details["other"], json!({"thread": [3, 0, 0], "access": "write", "in_same_warp": false}));
    expect_test::expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots/shared_races.txt")]
        .assert_eq(&found.iter().map(summary).collect::<String>());
}

#[test]
fn each_planted_read_of_unwritten_memory_is_one_finding_with_its_line() {
    let found = planted(&with_program("unwritten"), "./unwritten", "initcheck", "uninitialized");
    for (case, finding) in &found {
        assert_eq!(finding["location"]["line"], 7, "{case}");
    }
    let details = &found.iter().find(|(case, _)| case == "copy-one-byte-short").unwrap().1["details"];
    assert_eq!((&details["block"], &details["thread"]), (&json!([1, 0, 0]), &json!([63, 0, 0])));
    assert_eq!(details["offset"], 511);
    expect_test::expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots/unwritten.txt")]
        .assert_eq(&found.iter().map(summary).collect::<String>());
}

#[test]
fn what_a_kernel_without_probes_may_have_written_counts_as_written() {
    let bench = with_program("unwritten");
    for case in ["kernel-one-word-short", "copy-and-kernel", "recycled", "written-in-a-graph"] {
        let command = ["env", "UNMARKED=1", "./unwritten", case];
        let (printed, report) = instrumented(&bench, &["initcheck", "--kernel", "probe"], &command);
        assert_eq!((printed.as_str(), findings(&report)), ("0 128\n", &[][..]), "{case}");
        assert!(matches!(unchecked(&report, "uninitialized")[..], [why] if why.contains("`unmarked`")), "{case}");
    }
    // Memory that is allocated afterwards is checked again.
    let command = ["env", "UNMARKED=1", "./unwritten", "recycled", "faulty"];
    let (_, report) = instrumented(&bench, &["initcheck", "--kernel", "probe"], &command);
    assert_eq!(findings(&report)[0]["location"]["line"], 7);
}

#[test]
fn tensors_are_checked_unless_something_unseen_may_write_them() {
    let bench = with_tensors("tensor_reads");
    let report = |case: &[&str]| {
        instrumented(&bench, &["initcheck", "--kernel", "probe|increment"], &[&["./tensor_reads"], case].concat()).1
    };
    for case in stdout(&bench.run(&["./tensor_reads"])).lines() {
        assert_eq!(report(&[case])["findings"], json!([]), "{case}");
        let messages = Value::from_iter(findings(&report(&[case, "faulty"])).iter().map(|it| it["message"].clone()));
        assert_eq!(messages, json!(["kernel `probe` reads bytes of a tensor that nothing has written"]), "{case}");
    }
    for (case, why) in [
        ("beside_a_server", "already running"),
        ("beside_unknown_code", "already running"),
        ("after_a_graph", "after the first CUDA graph"),
        ("managed", "unwritten managed memory"),
    ] {
        let report = report(&[case]);
        assert_eq!(report["findings"], json!([]), "{case}");
        assert!(unchecked(&report, "uninitialized").iter().any(|it| it.contains(why)), "{case}: {report:#}");
    }
}

#[test]
fn unwritten_bytes_that_may_be_copied_or_dropped_rightly_are_admitted() {
    let bench = with_program("body");
    for body in [
        "ld.shared.v2.u32 {%r0, %r1}, [tile]; st.global.v2.u32 [%q], {%r0, %r1};",
        "ld.shared.u32 %r0, [tile+4]; st.global.u32 [%q], %r0;",
        "ld.shared.u32 %r0, [tile+16]; add.u32 %r1, %r0, 1; selp.u32 %r2, %r1, 0, %c; red.global.add.u32 [%q], %r2;",
        "ld.shared.u32 %r0, [tile+16]; or.b32 %r1, %r0, 1; st.shared.u32 [tile+16], %r1;",
    ] {
        let body = format!("setp.ne.u32 %c, %i, 0; @%c ret; st.shared.u32 [tile], 1; {body}");
        let (_, report) = instrumented(&bench, &["initcheck"], &["./body", ".shared .align 16 .b8 tile[32];", &body]);
        let admitted = "reads of unwritten bytes in `probe` at kernel.cu:7: they may only be copied or dropped, as a \
            structure's padding is";
        assert_eq!((findings(&report), unchecked(&report, "uninitialized")), (&[][..], vec![admitted]), "{body}");
    }
}

#[test]
fn a_function_without_probes_may_hold_a_barrier_or_write_memory() {
    let bench = with_program("body");
    let declarations = ".shared .align 4 .b8 tile[4]; .func set { .reg .b32 %t; .reg .pred %first; mov.u32 %t, %tid.x;
        setp.eq.u32 %first, %t, 0; @%first st.shared.u32 [tile], 41; bar.sync 0; ret; }";
    let body = "mov.u64 %x, set; form: .callprototype _ (); call %x, (), form; ld.shared.u32 %r0, [tile]; bar.sync 0;
        setp.eq.u32 %c, %i, 63; @%c st.shared.u32 [tile], 1; call %x, (), form; st.global.u32 [%p], %r0;";
    let (printed, report) = instrumented(&bench, &["racecheck,initcheck"], &["./body", declarations, body]);
    assert_eq!((printed.as_str(), findings(&report)), ("41\n", &[][..]));
    assert!(unchecked(&report, "shared-race").iter().any(|why| why.contains("may hold a barrier")), "{report:#}");
    assert!(unchecked(&report, "uninitialized").iter().any(|why| why.contains("unwritten shared")), "{report:#}");
}

#[test]
fn a_lock_orders_its_holders() {
    let bench = with_program("body");
    let body = "st.shared.v2.u32 [tile], {0, 0}; bar.sync 0; and.b32 %r0, %i, 31; setp.ne.u32 %c, %r0, 0; @%c bra over;
        again: atom.shared.cas.b32 %r0, [tile], 0, 1; setp.ne.u32 %c, %r0, 0; @%c bra again;
        ld.shared.u32 %r0, [tile+4]; add.u32 %r0, %r0, 1; st.shared.u32 [tile+4], %r0; atom.shared.exch.b32 %r0, [tile], 0;
        over: bar.sync 0; ld.shared.u32 %r0, [tile+4]; st.global.u32 [%p], %r0;";
    let (printed, report) = instrumented(&bench, &["racecheck"], &["./body", ".shared .align 8 .b8 tile[8];", body]);
    assert_eq!((printed.as_str(), findings(&report), unchecked(&report, "shared-race")), ("2\n", &[][..], vec![]));
}
