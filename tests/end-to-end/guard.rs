//! `--guard` on the simulated driver.

use crate::harness::{Bench, stderr, stdout};
use crate::memcheck::{blind_spots, errors, with_program};
use serde_json::{Value, json};

/// Gives what the command printed, and the report.
fn guarded(bench: &Bench, command: &[&str]) -> (String, Value) {
    let recorded = bench.cuvet(&[&["record", "--guard", "--"], command].concat());
    assert!(recorded.status.success(), "{command:?}: {}", stderr(&recorded));
    (stdout(&recorded), bench.analyze(&["trace.cuvet"]).1)
}

#[test]
fn a_read_past_the_end_or_after_a_free_faults_in_its_kernel_and_its_twin_does_not() {
    let bench = with_program("guard_pages");
    let source = include_str!("../programs/kernels/guard_pages.c");
    let launch = source.lines().position(|line| line.ends_with("/* the launch */")).unwrap() + 1;
    let cases = stdout(&bench.run(&["./guard_pages"]));
    assert_eq!(cases.lines().count(), 8);
    for case in cases.lines() {
        let (printed, report) = guarded(&bench, &["./guard_pages", case]);
        assert_eq!((&*printed, errors(&report), blind_spots(&report)), ("0\n", vec![], vec![]), "{case}");

        let (printed, report) = guarded(&bench, &["./guard_pages", case, "faulty"]);
        let [finding] = errors(&report)[..] else { panic!("{case}: {report:#}") };
        let details = &finding["details"];
        assert_eq!((&*printed, &details["kind"], &details["pinned"]), ("700\n", &json!("device-fault"), &json!(true)));
        assert!(case == "in_graph" || finding["location"]["line"] == launch || finding["stack"][1]["line"] == launch);
        assert_eq!(
            (&details["given"][0]["kernel"], &finding["related"][0]["role"]),
            (&json!("probe"), &json!("allocated"))
        );
    }
    let sizes = |it: &Value| json!([it["parameter_offset"], it["allocation"]["bytes"]]);
    let (_, report) = guarded(&bench, &["./guard_pages", "among_others", "faulty"]);
    let given = report["findings"][0]["details"]["given"].as_array().unwrap();
    assert_eq!(Vec::from_iter(given.iter().map(sizes)), [json!([0, 4096]), json!([8, 1024])]);
    assert!(report["limits"].to_string().contains("a read in the up to 511 bytes"));
    let extra = 3 * (2 << 20) - 2 * 4096 - 1024;
    assert_eq!(
        report["guard"],
        json!({"allocations": 3, "peak_extra_bytes": extra, "turned_pytorch_cache_off": false})
    );
    assert!(stdout(&bench.cuvet(&["analyze", "trace.cuvet"])).contains("after 3 allocations, for up to 6.0 MiB more"));
}

#[test]
fn a_canary_covers_what_alignment_leaves_and_what_can_have_no_guard_page() {
    let bench = with_program("guarded");
    for case in ["plain", "at_free", "freed_on_stream", "managed", "pinned", "after_reset", "threads"] {
        assert_eq!(errors(&guarded(&bench, &["./guarded", case]).1), Vec::<&Value>::new(), "{case}");
        let (_, report) = guarded(&bench, &["./guarded", case, "faulty"]);
        assert!(matches!(errors(&report)[..], [only] if only["details"]["kind"] == "redzone"), "{case}: {report:#}");
        let is_listed =
            blind_spots(&report).iter().any(|it| it.starts_with("the guard pages of 1 allocation: managed"));
        assert_eq!(is_listed, ["managed", "pinned"].contains(&case), "{case}");
    }
}

#[test]
fn the_other_options_work_on_guarded_and_imported_blocks() {
    let bench = with_program("guard_pages");
    let options = ["record", "--guard", "--instrument", "memcheck", "--gpu-times", "--check-host", "--redzone", "4KiB"];
    let recorded = bench.cuvet(&[&options[..], &["./guard_pages", "exported"]].concat());
    assert_eq!(stdout(&recorded), "1 1000\n0\n42\n0\n");
    assert_eq!(errors(&bench.analyze(&["trace.cuvet"]).1), Vec::<&Value>::new());
}

#[test]
fn a_program_sees_what_it_would_without_and_what_is_unguarded_is_listed() {
    let bench = with_program("guard_pages");
    let messages = |report: &Value| Vec::from_iter(errors(report).iter().map(|it| it["message"].clone()));
    for (case, reason) in [
        ("visible", None),
        ("figures", None),
        ("free_waits", None),
        ("peer", None),
        ("exported", Some("the redzones of 1 allocation: it is shared with other processes")),
        ("capture", Some("the guard pages of 1 allocation: a capture was under way")),
        ("full", Some("allocations: memory was short")),
    ] {
        let plain = bench.record(&["./guard_pages", case]);
        assert!(plain.status.success(), "{case}: {}", stderr(&plain));
        let expected = bench.analyze(&["trace.cuvet"]).1;
        let (printed, report) = guarded(&bench, &["./guard_pages", case]);
        assert_eq!((printed, messages(&report)), (stdout(&plain), messages(&expected)), "{case}");
        let spots = blind_spots(&report);
        assert!(reason.map_or(spots.is_empty(), |it| spots.iter().any(|spot| spot.contains(it))), "{case}: {spots:?}");
    }
}
