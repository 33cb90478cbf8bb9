//! `--redzone` on the simulated driver.

use crate::harness::{Bench, stderr, stdout};
use crate::memcheck::{blind_spots, errors, with_program};
use serde_json::{Value, json};

/// Gives what the command printed, the findings that are errors, and the report.
fn guarded(bench: &Bench, options: &[&str], command: &[&str]) -> (String, Vec<Value>, Value) {
    let recorded = bench.cuvet(&[&["record", "--redzone", "256"], options, &["--"], command].concat());
    assert!(recorded.status.success(), "{command:?}: {}", stderr(&recorded));
    let report = bench.analyze(&["trace.cuvet"]).1;
    (stdout(&recorded), errors(&report).into_iter().cloned().collect(), report)
}

#[test]
fn a_write_past_each_kind_of_allocation_is_one_finding_and_its_twin_none() {
    let bench = with_program("guarded");
    let cases = stdout(&bench.run(&["./guarded"]));
    assert_eq!(cases.lines().count(), 15);
    for case in cases.lines() {
        let (printed, errors, report) = guarded(&bench, &[], &["./guarded", case]);
        assert_eq!(printed, stdout(&bench.run(&["./guarded", case])), "{case}");
        assert_eq!((errors, blind_spots(&report)), (vec![], vec![]), "{case}");

        let (_, errors, report) = guarded(&bench, &[], &["./guarded", case, "faulty"]);
        let [finding] = &errors[..] else { panic!("{case}: {report:#}") };
        let details = &finding["details"];
        assert_eq!((&finding["rule"], &details["kind"]), (&json!("illegal-address"), &json!("redzone")), "{case}");
        assert_eq!((&details["offset"], &details["bytes"]), (&details["allocation"]["bytes"], &json!(4)), "{case}");
        assert_eq!(details["suspects"][0]["kernel"], "probe", "{case}");
        assert_eq!(finding["count"], if case == "threads" { 100 } else { 1 }, "{case}");
        assert_eq!(finding["related"][0]["role"], "allocated", "{case}");
    }
}

#[test]
fn a_canary_stays_read_when_the_driver_has_ended_before_its_context() {
    let (printed, errors, report) =
        guarded(&with_program("guarded"), &[], &["env", "RELEASE_AT_EXIT=1", "./guarded", "plain"]);
    assert!(printed.ends_with("4\n"), "{printed}");
    assert_eq!((errors, blind_spots(&report)), (vec![], vec![]));
}

#[test]
fn suspects_are_the_launches_since_the_last_clean_check_and_the_one_given_the_block_is_first() {
    let (_, errors, _) = guarded(&with_program("guarded"), &[], &["./guarded", "suspects", "faulty"]);
    let suspects = errors[0]["details"]["suspects"].as_array().unwrap();
    let named: Vec<_> = suspects.iter().map(|it| json!([it["kernel"], it["parameter_offset"]])).collect();
    assert_eq!(named, [json!(["probe", 0]), json!(["increment", null])]);
    assert_eq!(
        errors[0]["message"],
        "something, probably kernel `probe`, wrote 4 bytes past the end of a device allocation"
    );
}

#[test]
fn the_program_and_the_trace_see_only_the_programs_sizes() {
    let bench = with_program("guarded");
    let plain = stdout(&bench.record(&["./guarded", "visible"]));
    assert_eq!(plain, "1 1000 1000 1000\n500\n0 0 0 0\n1 1 1 1\n");
    let expected = bench.analyze(&["trace.cuvet"]).1;
    let (printed, errors, report) = guarded(&bench, &[], &["./guarded", "visible"]);
    assert_eq!((printed, &report["summary"]), (plain, &expected["summary"]));
    let messages = |findings: &[Value]| Vec::from_iter(findings.iter().map(|it| it["message"].clone()));
    assert_eq!(messages(&errors), messages(expected["findings"].as_array().unwrap()));
}

#[test]
fn damage_that_a_copy_or_memcheck_explains_is_no_second_finding() {
    let (bench, body) = (with_program("guarded"), with_program("body"));
    let memcheck = &["--instrument", "memcheck"][..];
    // With the private tables, memcheck skips nothing, so the canary is written.
    let made = ["./body", "", "st.global.u32 [%p+16384], 1;", "private"];
    let in_both = "setp.lt.u32 %c, %i, 64; selp.u64 %x, %p, %q, %c; st.global.u32 [%x+16384], 1;";
    for (bench, options, command, canaries) in [
        (&bench, &[][..], &["./guarded", "batch_overrun"][..], 1),
        (&bench, memcheck, &["./guarded", "plain", "faulty"], 0),
        (&body, memcheck, &made, 1),
        (&body, memcheck, &["./body", "", in_both, "private"], 2),
    ] {
        let (_, errors, report) = guarded(bench, options, command);
        assert!(matches!(&errors[..], [only] if only["details"]["kind"] == "out-of-bounds"), "{report:#}");
        let damaged = bench.recorded().facts("redzone_damaged").len();
        assert_eq!(damaged, canaries, "{command:?}");
    }
    let options = [memcheck, &["--kernel", "^other$"]].concat();
    assert_eq!(guarded(&bench, &options, &["./guarded", "plain", "faulty"]).1[0]["details"]["kind"], "redzone");
}

#[test]
fn what_is_unguarded_runs_unchanged_and_is_listed() {
    let bench = with_program("guarded");
    for (case, reasons) in [
        ("full", &["1 allocation: there was room only without a canary"][..]),
        ("exported", &["1 allocation: it is shared with other processes"]),
        ("capture", &["1 allocation: it was freed during a capture", "1 graph allocation: such memory has no canary"]),
        ("unwaited", &["1 launch: the program ended"]),
        ("too_many", &["1745 allocations: the canary was not read"]),
    ] {
        let (printed, errors, report) = guarded(&bench, &[], &["./guarded", case]);
        assert_eq!((printed, errors), (stdout(&bench.run(&["./guarded", case])), vec![]), "{case}");
        let spots = blind_spots(&report);
        let match_up = spots.iter().zip(reasons).all(|(spot, reason)| spot.contains(reason));
        assert!(spots.len() == reasons.len() && match_up, "{case}: {spots:?}");
    }
}

#[test]
fn a_wrong_size_is_refused_or_reported() {
    let bench = with_program("guarded");
    for size in ["0", "2MiB", "wide"] {
        let refused = bench.cuvet(&["record", "--redzone", size, "--", "true"]);
        assert!(refused.status.code() == Some(2) && stderr(&refused).contains("from 1 byte to 1MiB"), "{size}");
    }
    let recorded = bench.record(&["env", "CUVET_REDZONE=wide", "./guarded", "plain"]);
    assert!(recorded.status.success() && stderr(&recorded).contains("nothing is guarded"));
    assert!(matches!(blind_spots(&bench.analyze(&["trace.cuvet"]).1)[..], [spot] if spot.contains("CUVET_REDZONE")));
}
