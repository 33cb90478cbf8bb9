//! `--instrument count`, `trace` and a user's own tool, on the simulated driver.

use crate::harness::{stderr, stdout};
use crate::memcheck::{instrumented, with_program};
use serde_json::{Value, json};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/examples/first_thread.ptx");
const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots/instrumentation.txt");
/// Thread i reads word i of q, and writes word 32 i of p on the next line.
const STRIDED: &str = "mul.wide.u32 %x, %i, 4; add.s64 %x, %q, %x; ld.global.u32 %r0, [%x];
    .loc 1 8 0
    mul.wide.u32 %y, %i, 128; add.s64 %y, %p, %y; st.global.u32 [%y], %r0;";

#[test]
fn count_equals_the_interpreters_own() {
    let bench = with_program("body");
    let declarations = ".shared .align 16 .b8 tile[1024];
        .func leave(.param .b32 who) {
            .reg .b32 %w; .reg .pred %odd; ld.param.b32 %w, [who]; setp.eq.u32 %odd, %w, 5; @%odd exit; ret; }";
    let body = "and.b32 %r2, %i, 7; mov.u32 %r3, tile;
        again: setp.eq.u32 %c, %r2, 0; @%c bra done;
        and.b32 %r0, %r2, 1; setp.eq.u32 %c, %r0, 0; @%c red.global.add.u32 [%p], 1; @!%c ld.u64 %x, [%q];
        st.shared.u32 [%r3], %i; cp.async.ca.shared.global [%r3+16], [%q], 8, %r0;
        sub.u32 %r2, %r2, 1; bra again;
        done: call leave, (%i); ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%q];";
    let plain = bench.run(&["env", "CUVET_SIM_COUNTS=counts", "./body", declarations, body]);
    let counts = std::fs::read_to_string(bench.path("counts")).unwrap();
    let [one, ..] = &counts.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>()[..] else {
        panic!("{}", stderr(&plain))
    };
    let thrice = |figures: &Value| -> Value {
        figures.as_object().unwrap().iter().map(|(key, it)| (key.clone(), json!(3 * it.as_u64().unwrap()))).collect()
    };
    for tools in ["count", "Memcheck, COUNT,trace"] {
        let (printed, report) = instrumented(&bench, &[tools], &["./body", declarations, body]);
        let kernel = &report["instrumentation"]["kernels"][0];
        assert_eq!((printed, &kernel["launches"]), (stdout(&plain), &json!(3)));
        assert_eq!(kernel["opcodes"], thrice(&one["instructions"]));
        assert_eq!(
            (&kernel["global_bytes"], &kernel["shared_bytes"]),
            (&thrice(&one["global"]), &thrice(&one["shared"]))
        );
    }
}

#[test]
fn trace_gives_sectors_a_request_for_each_line() {
    let bench = with_program("body");
    let (_, report) = instrumented(&bench, &["trace,count"], &["./body", "", STRIDED]);
    let accesses = report["instrumentation"]["kernels"][0]["accesses"].as_array().unwrap();
    let keys = ["line", "writes", "requests", "sectors_per_request", "ideal_sectors_per_request"];
    let rows: Vec<_> = accesses.iter().map(|it| json!(keys.map(|key| &it[key]))).collect();
    assert_eq!(rows, [json!([7, false, 12, 4.0, 4.0]), json!([8, true, 12, 32.0, 4.0])]);

    let trace = bench.recorded();
    let first = trace.facts("probe_warp")[0];
    let addresses: Vec<_> = first["addresses"].as_array().unwrap().iter().map(|it| it.as_u64().unwrap()).collect();
    assert_eq!(addresses, Vec::from_iter((0..32).map(|lane| addresses[0] + 4 * lane)));
    let text = stdout(&bench.cuvet(&["analyze", "trace.cuvet"]));
    let start = text.find("instrumentation (").unwrap();
    expect_test::expect_file![SNAPSHOT].assert_eq(text[start..].split("\n\n").next().unwrap());
}

#[test]
fn the_example_tools_records_reach_the_trace() {
    let bench = with_program("body");
    let saved_on_windows = format!("\u{feff}{}", std::fs::read_to_string(EXAMPLE).unwrap().replace('\n', "\r\n"));
    std::fs::write(bench.path("Own.PTX"), saved_on_windows).unwrap();
    for tool in [EXAMPLE, "Own.PTX"] {
        let (_, report) = instrumented(&bench, &[tool], &["./body", "", STRIDED]);
        assert_eq!(report["instrumentation"]["kernels"][0]["records"], 12);
        let trace = bench.recorded();
        let q = trace.calls_of("cuMemAlloc_v2")[2]["args"]["address"].as_u64().unwrap();
        let (records, sites) = (trace.facts("probe_record"), trace.facts("probe_site"));
        assert_eq!((&records[0]["values"], &records[2]["values"]), (&json!([q, 4, 1]), &json!([q + 256, 4, 1])));
        assert_eq!((&sites[0]["site"], &sites[0]["line"]), (&records[0]["site"], &json!(7)));
    }
}

#[test]
fn a_tool_is_called_at_entry_at_each_block_and_at_exit() {
    let bench = with_program("body");
    let hook = |name: &str, more: &str, value: u32| {
        format!(
            ".func cuvet_at_{name}(.param .b64 context, .param .b32 site{more}) {{ .reg .b64 %c; .reg .b32 %s;
             ld.param.b64 %c, [context]; ld.param.b32 %s, [site]; call cuvet_record, (%c, %s, {value}, 0, 0); ret; }}\n"
        )
    };
    let tool = [hook("entry", "", 1), hook("block", ", .param .b32 instructions", 2), hook("exit", "", 3)].concat();
    std::fs::write(bench.path("points.ptx"), tool).unwrap();
    instrumented(&bench, &["points.ptx"], &["./body", "", "setp.lt.u32 %c, %i, 100; @%c ret; st.global.u32 [%p], 1;"]);
    let trace = bench.recorded();
    let times = |value| trace.facts("probe_record").iter().filter(|it| it["values"][0] == value).count();
    assert_eq!([1, 2, 3].map(times), [128, 128 + 28, 128].map(|each| 3 * each));
}

#[test]
fn wrong_options_are_refused_before_the_command_runs() {
    let bench = with_program("body");
    std::fs::write(bench.path("empty.ptx"), ".version 7.0").unwrap();
    std::fs::write(bench.path("short.ptx"), ".func cuvet_at_entry(.param .b64 context) { ret; }").unwrap();
    std::fs::write(bench.path("typo.ptx"), ".func cuvet_at_instruction_branch() { ret; }").unwrap();
    std::fs::write(bench.path("mangled.ptx"), ".func _Z24cuvet_at_instruction_braPvjjjj() { ret; }").unwrap();
    for (options, complaint) in [
        (&["--instrument", "memchek"][..], "there is no tool `memchek`; list memcheck"),
        (&["--instrument", "absent.ptx"], "the tool absent.ptx cannot be used"),
        (&["--instrument", "empty.ptx"], "defines none of"),
        (&["--instrument", "short.ptx"], "takes parameters of [8, 4] bytes"),
        (&["--instrument", "count", "--kernel", "("], "--kernel"),
        (&["--instrument", "typo.ptx"], "names no PTX opcode"),
        (&["--instrument", "mangled.ptx"], "declare it extern"),
        (&["--instrument", "count", "--launches", "5"], "write it as 10..20"),
        (&["--instrument", "count", "--launches", "5..5"], "ends before B"),
        (&["--instrument", "count", "--sample", "0"], "--sample"),
        (&["--kernel", "probe"], "--instrument"),
    ] {
        let refused = bench.cuvet(&[&["record"], options, &["--", "touch", "ran"]].concat());
        assert!(stderr(&refused).contains(complaint), "{}", stderr(&refused));
        assert!(refused.status.code() == Some(2) && !bench.path("ran").exists());
    }
    let alone = bench.preloaded("./body").args(["", "st.global.u32 [%p], 9;"]).env("CUVET_INSTRUMENT", "cont").output();
    let (alone, report) = (alone.unwrap(), bench.analyze(&["spools"]).1);
    assert!(stdout(&alone) == "9\n" && stderr(&alone).contains("there is no tool `cont`"));
    assert_eq!(report["instrumentation"]["launches_not_checked"], 3);
}
