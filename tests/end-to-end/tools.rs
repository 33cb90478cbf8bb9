//! What tool writers get: chosen launches, calls at instructions, counters, and records that are never dropped.

use crate::harness::{Bench, stderr, stdout};
use crate::memcheck::{blind_spots, instrumented, with_program};
use cuvet_analyzer::rows::{Reading, ReadingKind, Row, Rows};
use cuvet_analyzer::{Options, views::reader};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const COUNTING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/kernels/counting.ptx");
const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots/tool.txt");

fn counter<'a>(kernel: &'a Value, name: &str) -> &'a Value {
    kernel["counters"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

fn launches_of(bench: &Bench, fact: &str) -> Vec<u64> {
    bench.recorded().facts(fact).iter().map(|it| it["launch"].as_u64().unwrap()).collect()
}

#[test]
fn launches_are_chosen_by_number_and_sampled_by_kernel_and_the_report_admits_the_rest() {
    let bench = with_program("launches");
    for (options, chosen, left_out) in [
        (&["--launches", "2..5"][..], &[2, 3, 4][..], json!({"it is outside --launches 2..5": 297})),
        (&["--launches", "298.."], &[298, 299], json!({"it is outside --launches 298..": 298})),
        (&["--launches", "300.."], &[], json!({"it is outside --launches 300..": 300})),
        (&["--sample", "100"], &[0, 1, 200, 201], json!({"--sample 100 left it out": 296})),
        (
            &["--sample", "2", "--launches", "..7"],
            &[0, 1, 4, 5],
            json!({"it is outside --launches 0..7": 293, "--sample 2 left it out": 3}),
        ),
    ] {
        let (printed, report) =
            instrumented(&bench, &[&["memcheck,trace"], options].concat(), &["./launches", "turns"]);
        let all = &report["instrumentation"];
        let reasons = all["not_checked_because"].as_array().unwrap();
        let reasons = Value::from_iter(reasons.iter().map(|it| (it["why"].as_str().unwrap(), it["launches"].clone())));
        assert_eq!((&*printed, &all["launches_checked"], &reasons), ("300\n", &json!(chosen.len()), &left_out));
        assert_eq!(launches_of(&bench, "probe_ended"), chosen);
        assert!(blind_spots(&report).iter().any(|why| why.contains(options[0])), "{report:#}");
    }
    let (_, report) = instrumented(&bench, &["count", "--launches", "1.."], &["./launches", "graph"]);
    let all = &report["instrumentation"];
    assert_eq!(json!([all["launches_not_checked"], all["kernels"][0]["opcodes"]["ret"]]), json!([3, 3 * 500]));
}

#[test]
fn the_variables_do_what_the_options_do() {
    let bench = with_program("launches");
    let mut program = bench.preloaded("./launches");
    let variables = [("CUVET_INSTRUMENT", "count"), ("CUVET_LAUNCHES", "10..110"), ("CUVET_SAMPLE", " 10")];
    assert_eq!(stdout(&program.arg("turns").envs(variables).output().unwrap()), "300\n");
    assert_eq!(bench.analyze(&["spools"]).1["instrumentation"]["launches_checked"], 10);
    let wrong = program.env("CUVET_SAMPLE", "0").output().unwrap();
    assert!(stdout(&wrong) == "300\n" && stderr(&wrong).contains("CUVET_SAMPLE is wrong"));
}

#[test]
fn two_launches_of_100_000_threads_lose_no_record() {
    let bench = with_program("launches");
    let (printed, report) = instrumented(&bench, &[&format!("trace,{COUNTING}")], &["./launches", "large"]);
    let (all, kernel) = (&report["instrumentation"], &report["instrumentation"]["kernels"][0]);
    let requests = Vec::from_iter(kernel["accesses"].as_array().unwrap().iter().map(|it| &it["requests"]));
    assert_eq!(json!([printed, kernel["records"], requests]), json!(["2\n", 200_000, [6400, 6400]]));
    assert_eq!(json!([all["dropped_records"], all["dropped_requests"], all["launches_unfinished"]]), json!([0, 0, 0]));
}

#[test]
fn each_run_of_a_graphs_node_gives_its_records_and_counters_through_the_smallest_buffer() {
    let bench = with_program("launches");
    let (printed, report) = instrumented(&bench, &[COUNTING, "--probe-records", "1"], &["./launches", "graph"]);
    assert_eq!((&*printed, &report["instrumentation"]["counters_overlap"]), ("6\n", &json!(false)));
    let runs = launches_of(&bench, "probe_record");
    let runs = Vec::from_iter(runs.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())));
    assert_eq!(runs, [(0, 250), (1, 500)].repeat(3));
    let trace = bench.recorded();
    let threads = trace.facts("probe_counter").into_iter().filter(|it| it["name"] == "threads");
    assert_eq!(
        Value::from_iter(threads.map(|it| json!([it["launch"], it["change"], it["value"]]))),
        json!([[0, 250, 1250], [1, 500, 1750], [0, 250, 2000], [1, 500, 2500], [0, 250, 2750], [1, 500, 3250]])
    );
    let text = stdout(&bench.cuvet(&["analyze", "trace.cuvet"]));
    let start = text.find("instrumentation (").unwrap();
    expect_test::expect_file![SNAPSHOT].assert_eq(text[start..].split("\n\n").next().unwrap());
}

#[test]
fn a_part_of_the_trace_has_what_its_own_launches_logged() {
    let bench = with_program("launches");
    instrumented(&bench, &[COUNTING], &["./launches", "graph"]);
    let (trace, mut options) = (bench.recorded(), Options::default());
    let start = |call: &Value| call["start_ns"].as_u64().unwrap();
    let launches = trace.calls_of("cuGraphLaunch");
    let [from, until] = [1, 2].map(|index| start(launches[index]) - start(&trace.calls[0]));
    options.selection.time = Some(from..until);
    let mut rows = BTreeMap::<_, u64>::new();
    let outcome =
        reader::read::<anyhow::Error>(&[bench.path("trace.cuvet")], Rows::new(options).with_readings(), |row| {
            if let Row::Reading(Reading { launch: Some(launch), kind: ReadingKind::Record(_), .. }) = row {
                *rows.entry((launch.number, launch.replay)).or_default() += 1;
            }
            Ok(())
        });
    assert_eq!(rows, [((0, 0), 250), ((1, 0), 500)].into());
    let all = json!(outcome.unwrap().report.instrumentation);
    assert_eq!(
        json!([all["launches_checked"], all["launches_unfinished"], all["kernels"][0]["records"]]),
        json!([2, 0, 750])
    );
}

#[test]
fn kernels_go_on_once_the_recording_has_stopped() {
    let bench = with_program("launches");
    let recorded =
        bench.cuvet(&["record", "--instrument", COUNTING, "--max-size", "1MiB", "--", "./launches", "large"]);
    assert_eq!((&*stdout(&recorded), bench.recorded().is_complete()), ("2\n", false));
}

#[test]
fn a_call_at_every_instruction_sees_what_count_does_and_changes_nothing() {
    let bench = with_program("body");
    let declarations = ".func (.param .b32 out) leave(.param .b32 who) {
        .reg .b32 %w; .reg .pred %odd; ld.param.b32 %w, [who]; setp.eq.u32 %odd, %w, 5; @%odd exit;
        st.param.b32 [out], %w; ret; }";
    let body = "{ .param .b32 who; .param .b32 out; st.param.b32 [who], %i; call (out), leave, (who); ld.param.b32 %r2, [out]; }
        add.cc.u32 %r0, %r2, 0xffffffc0; mov.u32 %r1, 0; addc.u32 %r1, %r1, 0; red.global.add.u32 [%p], %r1;
        setp.lt.u32 %c, %i, 100; @%c ret; activemask.b32 %r0; popc.b32 %r0, %r0; red.global.add.u32 [%p], %r0;";
    let (printed, report) = instrumented(&bench, &[&format!("count,{COUNTING}")], &["./body", declarations, body]);
    let kernel = &report["instrumentation"]["kernels"][0];
    assert_eq!(printed, format!("{}\n", 3 * (64 + 28 * 28)));
    assert_eq!(counter(kernel, "by_opcode")["elements"], kernel["opcodes"]);
    assert_eq!(json!([counter(kernel, "threads")["total"], counter(kernel, "never")["total"]]), json!([3 * 128, 0]));
}

#[test]
fn a_functions_name_chooses_its_instructions_and_it_gets_the_opcode_and_masks() {
    let bench = with_program("body");
    let callback = |choice: &str| {
        format!(
            ".func cuvet_at_instruction_{choice}(.param .b64 c, .param .b32 s, .param .b32 o, .param .b32 l, .param .b32 e) {{
             .reg .b64 %c, %o, %l, %e; .reg .b32 %s; ld.param.b64 %c, [c]; ld.param.b32 %s, [s];
             ld.param.u32 %o, [o]; ld.param.u32 %l, [l]; ld.param.u32 %e, [e];
             call cuvet_record, (%c, %s, %o, %l, %e); ret; }}\n"
        )
    };
    std::fs::write(bench.path("chosen.ptx"), callback("bra") + &callback("ld_global_volatile")).unwrap();
    let body = "setp.lt.u32 %c, %i, 4; @!%c bra done; ld.global.u32 %r0, [%q]; ld.volatile.global.u32 %r0, [%q]; done:";
    instrumented(&bench, &["chosen.ptx", "--launches", "..1"], &["./body", "", body]);
    let header = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/examples/cuvet.cuh")).unwrap();
    let names = Vec::from_iter(header.split("cuvet_op_").skip(1).map(|rest| rest.split(',').next().unwrap()));
    assert_eq!(names, Vec::from_iter((0..).map_while(cuvet_ptx::rewrite::opcode_name)));
    let mut seen = BTreeMap::<_, u32>::new();
    for record in bench.recorded().facts("probe_record") {
        let [opcode, lanes, enabled] = [0, 1, 2].map(|at| record["values"][at].as_u64().unwrap());
        *seen.entry((names[opcode as usize], lanes as u32, enabled as u32)).or_default() += 1;
    }
    assert_eq!(Vec::from_iter(seen), [(("bra", !0, !0xf), 32), (("bra", !0, !0), 96), (("ld", 0xf, 0xf), 4)]);
}

#[test]
fn a_launch_whose_end_is_not_in_the_trace_is_admitted() {
    let bench = with_program("body");
    let (_, report) = instrumented(&bench, &[COUNTING], &["./body", "", "st.global.u32 [%p], 1;", "unwaited"]);
    let all = &report["instrumentation"];
    assert_eq!(json!([all["launches_unfinished"], all["kernels"][0]["records"]]), json!([0, 128]));
    instrumented(&bench, &[COUNTING], &["./body", "", "setp.eq.u32 %c, %i, 64; @%c trap;"]);
    assert!(stdout(&bench.cuvet(&["analyze", "trace.cuvet"])).contains("may lack part of 1 launch"));
}

#[test]
fn counters_that_hold_part_of_another_launchs_are_admitted() {
    let bench = with_program("body");
    // In the first launch a thread exits where no probe sees it, so that the launch seems to run on.
    let unseen = ".func unseen() { exit; call unseen; }";
    let body =
        "setp.ne.u32 %c, %i, 0; @%c ret; atom.global.add.u32 %r0, [%p], 1; setp.eq.u32 %c, %r0, 0; @%c call unseen;";
    let (_, report) = instrumented(&bench, &[COUNTING], &["./body", unseen, body]);
    assert_eq!(counter(&report["instrumentation"]["kernels"][0], "threads")["total"], 3 * 128 - 1);
    let text = stdout(&bench.cuvet(&["analyze", "trace.cuvet"]));
    let admitted = ["may lack part of 1 launch", "their sums are right", "not seen      the function `unseen`"];
    assert!(admitted.iter().all(|it| text.contains(it)), "{text}");
}

#[test]
fn without_a_thread_to_read_records_kernels_run_as_they_are() {
    let with_huge_stacks = ["sh", "-c", "ulimit -s 1000000000000; exec ./launches graph"];
    let (printed, report) = instrumented(&with_program("launches"), &["trace"], &with_huge_stacks);
    let reason = &report["instrumentation"]["not_checked_because"][0];
    assert_eq!(
        json!([printed, reason["launches"], reason["why"]]),
        json!(["6\n", 6, "cuvet could not start the thread that reads its records"])
    );
}

#[test]
fn floating_point_counters_are_told_by_their_type_or_their_use() {
    let bench = with_program("body");
    let tool = ".global .f32 sum = 0f3F800000; .global .align 8 .b8 sums[16]; .global .align 8 .b8 mixed[8];
        .func cuvet_at_entry(.param .b64 context, .param .b32 site) {
            red.global.add.f32 [sum], 0.25; red.global.add.f32 [sums+12], -0.5;
            red.global.add.f32 [mixed], 1.0; red.global.add.u32 [mixed+4], 1; ret; }";
    std::fs::write(bench.path("floats.ptx"), tool).unwrap();
    let (_, report) = instrumented(&bench, &["floats.ptx"], &["./body", "", ""]);
    assert_eq!(
        report["instrumentation"]["kernels"][0]["counters"],
        json!([{"name": "sum", "total": 96.0, "elements": {}}, {"name": "sums", "total": -192.0, "elements": {"3": -192.0}}])
    );
    assert!(stdout(&bench.cuvet(&["analyze", "trace.cuvet"])).contains("sums = -192.0: [3] -192.0"));

    let calls = bench.recorded().calls;
    let start = |call: &Value| call["start_ns"].as_u64().unwrap();
    let launch = calls.iter().find(|it| it["function"] == "cuLaunchKernel").unwrap();
    let (_, before) = bench.analyze(&["trace.cuvet", &format!("--until={}ns", start(launch) - start(&calls[0]))]);
    assert!(!before.to_string().contains("sums"), "{before:#}");
}

#[test]
fn a_variable_that_is_no_counter_is_named() {
    let bench = with_program("body");
    let tool = ".global .u16 sum; .global .align 4 .b8 tags[1048576]; .global .align 1 .b8 $str[2] = {65, 0};
        .func cuvet_at_entry(.param .b64 context, .param .b32 site) { ret; }";
    std::fs::write(bench.path("other.ptx"), tool).unwrap();
    let notes = stderr(&bench.cuvet(&["record", "--instrument", "other.ptx", "--", "./body", "", ""]));
    assert_eq!(["`sum`", "`tags`", "str"].map(|name| notes.contains(&format!("tool's {name}"))), [true, true, false]);
}
