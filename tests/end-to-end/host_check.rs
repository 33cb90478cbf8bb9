//! `--check-host` and the rule `host-race`, on the simulated driver.

use crate::harness::{Bench, stderr, stdout};
use serde_json::{Value, json};

const RACES: &str = include_str!("../programs/host/races.c");

fn bench(source: &str, flags: &[&str]) -> (Bench, Vec<String>) {
    let bench = Bench::with_simulated_driver();
    bench.build(source, "program", &[&["-g", "-lcuda"], flags].concat());
    let cases = stdout(&bench.run(&["./program"])).lines().map(String::from).collect();
    (bench, cases)
}

/// The report of a run that the option must not change.
fn report(bench: &Bench, arguments: &[&str]) -> Value {
    let command = [&["./program"], arguments].concat();
    let (plain, checked) = (bench.run(&command), bench.cuvet(&[&["record", "--check-host", "--"], &*command].concat()));
    assert_eq!(plain.status.success(), arguments != ["CRASH"], "{arguments:?}: {}", stderr(&plain));
    assert_eq!(
        (stdout(&checked), checked.status),
        (stdout(&plain), plain.status),
        "{arguments:?}: {}",
        stderr(&checked)
    );
    bench.analyze(&["trace.cuvet"]).1
}

fn unchecked(report: &Value) -> Vec<&str> {
    let entries = report["not_checked"].as_array().unwrap().iter().filter(|it| it["rule"] == "host-race");
    entries.map(|it| it["why"].as_str().unwrap()).collect()
}

#[test]
fn each_race_is_found_at_its_line_and_its_twin_is_wholly_judged() {
    let (bench, cases) = bench("host/races.c", &[]);
    assert_eq!(cases.len(), 15);
    for case in cases {
        let mark = |(line, number): (&'static str, u32)| {
            Some((line.strip_suffix(&format!(": {case}"))?.split_once("// ")?.1, number))
        };
        let (kind, line) = RACES.lines().zip(1..).find_map(mark).unwrap();
        let racy = report(&bench, &[&case, "faulty"]);
        let [finding] = racy["findings"].as_array().unwrap().as_slice() else { panic!("{case}: {racy:#}") };
        let found = json!([finding["rule"], finding["details"]["kind"], finding["location"]["line"]]);
        assert_eq!(found, json!(["host-race", kind, line]), "{case}");
        let names_node = finding["related"].as_array().unwrap().iter().any(|it| it["role"] == "added to the graph");
        assert_eq!(names_node, case.starts_with("graph"), "{case}");
        assert_eq!(finding["count"], if case == "refilled" { 4 } else { 1 }, "{case}");

        let twin = report(&bench, &[&case]);
        assert_eq!(json!([twin["findings"], twin["not_checked"], twin["complete"]]), json!([[], [], true]), "{case}");
    }
}

#[test]
fn correct_programs_are_unchanged_and_what_is_not_judged_is_said() {
    // The second has all its references bound as it loads, and calls the C library's checking variants.
    for flags in [&["-no-pie", "-fno-pic"][..], &["-O2", "-D_FORTIFY_SOURCE=2", "-fno-plt"]] {
        let (bench, cases) = bench("host/correct.c", flags);
        assert_eq!(cases.len(), 15);
        for case in cases {
            let report = report(&bench, &[&case]);
            let errors = report["findings"].as_array().unwrap().iter().filter(|it| it["rule"] == "host-race");
            assert_eq!(errors.count(), 0, "{case}: {report:#}");
            let admitted: &[&str] = match &*case {
                "host-function" => &["polled it as a flag"],
                "polled-flags" => &["value waits", "polled it as a flag"],
                "neighbouring-lock" | "neighbouring-string" => &["shares its page with a lock"],
                "small-registered-block" => &["a page that it does not fill"],
                "file-buffer" => &["buffer of a `FILE`"],
                "managed" => &["managed memory"],
                _ => &[],
            };
            let said = unchecked(&report);
            assert_eq!(said.len(), admitted.len(), "{case}: {said:?}");
            assert!(said.iter().zip(admitted).all(|(why, part)| why.contains(part)), "{case}: {said:?}");
        }
    }
}

#[test]
fn no_page_is_protected_beside_code_that_makes_its_own_system_calls_with_buffers() {
    const SOURCE: &str = "host/own_system_calls.c";
    let (bench, _) = bench(SOURCE, &["-DLOADER"]);
    let is_blamed = |name: &str| {
        assert_eq!(stdout(&bench.run(&["./program", "read"])), "1\n1\n");
        unchecked(&report(&bench, &["read"])).iter().any(|why| why.contains(&format!("since {name} can hand it")))
    };
    for (number, takes_buffers) in [("SYS_read", true), ("number", true), ("SYS_gettid", false)] {
        for optimization in ["-O0", "-O2"] {
            bench.library(SOURCE, "libown.so", &["-DLIBRARY", &format!("-DNUMBER={number}"), optimization, "-s"]);
            assert_eq!(is_blamed("libown.so"), takes_buffers, "{number} {optimization}");
        }
    }
    // PyTorch 2.11 has such a wrapper, which it uses for no buffer.
    bench.library(SOURCE, "libown.so", &["-DLIBRARY", "-DNUMBER=number", "-DXNNPACK", "-O2", "-s"]);
    assert!(!is_blamed("libown.so"));
    bench.build(SOURCE, "program", &["-DNUMBER=SYS_read", "-O2", "-lcuda"]);
    assert!(is_blamed("the program"));
}

#[test]
fn a_librarys_own_names_are_not_taken_for_the_c_librarys() {
    let bench = Bench::with_simulated_driver();
    bench.library("host/namesakes.c", "libnamesakes.so", &["-DLIBRARY"]);
    bench.build("host/namesakes.c", "program", &["-fPIC", "./libnamesakes.so"]);
    assert_eq!(stdout(&bench.cuvet(&["record", "--check-host", "./program"])), "42 7\n");
}

#[test]
fn the_variable_turns_it_on_and_nothing_else_does() {
    let (bench, _) = bench("host/races.c", &[]);
    bench.record(&["./program", "read-early", "faulty"]);
    assert_eq!((bench.analyze(&["trace.cuvet"]).0, bench.recorded().facts("host_check_on").len()), (0, 0));

    let mut command = bench.preloaded("./program");
    command.args(["read-early", "faulty"]).envs([("CUVET_CHECK_HOST", "1"), ("CUVET_STACKS", "0")]);
    assert!(command.status().unwrap().success());
    let (code, report) = bench.analyze(&["spools"]);
    let message = "the host reads pinned memory that `cuMemcpyDtoHAsync_v2` may not have filled yet";
    assert_eq!((code, &report["findings"][0]["message"]), (1, &json!(message)));
}
