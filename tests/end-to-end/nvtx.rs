//! What the shim records through NVTX's injection interface.

use crate::harness::{Bench, CUVET, Trace, stderr, stdout};
use serde_json::{Value, json};

fn forms() -> Bench {
    let bench = Bench::without_driver();
    bench.library("nvtx/forms.c", "libsecond.so", &["-DLIBRARY"]);
    bench.build("nvtx/forms.c", "forms", &["./libsecond.so"]);
    bench
}

#[track_caller]
fn assert_has_every_form(trace: &Trace) {
    let marks = Value::from_iter(trace.facts("mark").iter().map(|it| json!([it["name"], it["domain"]])));
    let expected =
        [["constructor", ""], ["wide é", ""], ["bad \u{fffd}", ""], ["", ""], ["", ""], ["fourth", "solver"]];
    assert_eq!(marks, json!(expected));
    let starts = trace.facts("range_start");
    let start_of = |fact: &Value| *starts.iter().find(|start| start["id"] == fact["id"]).unwrap();
    let names = |kind| Value::from_iter(trace.facts(kind).into_iter().map(|fact| start_of(fact)["name"].clone()));
    let ended = ["registered", "inner", "middle", "outer", "first", "third", "second", "fourth"];
    assert_eq!((names("range_end"), names("range_domain")), (json!(ended), json!(["registered", "fourth"])));
    let began = trace.facts("process_end")[0]["time"].as_u64().unwrap() - 3_600_000_000_000;
    for end in trace.facts("range_end") {
        assert!([Some(began), start_of(end)["time"].as_u64(), end["time"].as_u64()].is_sorted(), "{end}");
    }
    assert!(trace.is_complete());
}

#[test]
fn every_form_is_recorded_with_and_without_the_launcher() {
    let bench = forms();
    assert_eq!(stdout(&bench.record(&["./forms"])), "0 0 1 2 0 2 1 0 -1");
    assert_has_every_form(&bench.recorded());
    assert!(bench.preloaded("./forms").output().unwrap().status.success());
    assert_has_every_form(&bench.trace("spools"));
}

#[test]
fn a_child_without_the_shim_does_not_load_it_for_nvtx() {
    let bench = forms();
    bench.build("process/children.c", "children", &[]);
    let script = "./children raw ./forms $(env | grep -E '^(CUVET_|NVTX_|LD_LIBRARY_PATH)')";
    assert!(bench.record(&["sh", "-c", script]).status.success());
    assert!(bench.recorded().facts("process").is_empty());
}

#[test]
fn another_tool_is_left_in_place_and_the_report_says_so() {
    let bench = Bench::with_simulated_driver();
    bench.build("nvtx/serve.c", "serve", &["-lcuda"]);
    let script = "echo $NVTX_INJECTION64_PATH; ./serve";
    let run = bench.run(&["env", "NVTX_INJECTION64_PATH=libother.so", CUVET, "record", "sh", "-c", script]);
    assert_eq!(stdout(&run), "libother.so\n");
    assert!(stderr(&run).contains("NVTX ranges and pools were not recorded"), "{}", stderr(&run));
    assert!(bench.recorded().facts("range_start").is_empty());
    assert!(bench.analyze(&["trace.cuvet"]).1["not_checked"].to_string().contains("names another tool"));
}

#[test]
fn a_tool_that_is_linked_in_keeps_its_ranges_and_the_report_says_so() {
    let bench = Bench::with_simulated_driver();
    bench.build("nvtx/linked_tool.c", "tool.o", &["-c"]);
    for symbols in ["-g", "-s"] {
        bench.build("nvtx/serve.c", "serve", &[symbols, "tool.o", "-lcuda"]);
        let said = stdout(&bench.record(&["./serve"]));
        assert!(said.contains("tool: warmup") && said == stdout(&bench.run(&["./serve"])), "{symbols}: {said}");
        assert!(bench.recorded().facts("range_start").is_empty());
        assert!(bench.analyze(&["trace.cuvet"]).1["not_checked"].to_string().contains("tool of its own"));
    }
}

#[test]
fn a_failed_command_that_used_nvtx_is_told_how_to_turn_it_off() {
    let bench = forms();
    for (script, is_told) in [("./forms; exit 3", true), ("./forms", false), ("exit 3", false)] {
        let said = stderr(&bench.record(&["sh", "-c", script]));
        assert_eq!(said.contains("NVTX_INJECTION64_PATH=none"), is_told, "{script}: {said}");
    }
}

#[test]
fn the_copy_in_pythons_nvtx_package_is_attached_to_only_on_request_and_the_report_says_so() {
    let bench = Bench::with_simulated_driver();
    std::fs::create_dir_all(bench.path("nvtx/_lib")).unwrap();
    bench.library("nvtx/serve.c", "nvtx/_lib/lib.so", &["-lcuda"]);
    // The library has `main` too.
    assert!(bench.run(&["cc", "-o", "serve", "./nvtx/_lib/lib.so", "-Wl,--allow-shlib-undefined"]).status.success());
    for (options, is_attached) in [(&[][..], false), (&["--python-nvtx"], true)] {
        assert!(bench.cuvet(&[&["record"], options, &["./serve"]].concat()).status.success());
        let (trace, report) = (bench.recorded(), bench.analyze(&["trace.cuvet"]).1);
        assert!(trace.is_complete());
        assert_eq!(trace.facts("range_start").is_empty(), !is_attached);
        assert_eq!(report["not_checked"].to_string().contains("--python-nvtx"), !is_attached);
    }
}
