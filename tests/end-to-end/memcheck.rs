//! `--instrument memcheck` on the simulated driver: planted faults beside their correct twins, by every route.

use crate::harness::{Bench, stderr, stdout};
use serde_json::{Value, json};

pub fn with_program(name: &str) -> Bench {
    let bench = Bench::with_simulated_driver();
    bench.build(&format!("kernels/{name}.c"), name, &["-g", "-lcuda"]);
    bench
}

/// Gives what the command printed, and the report.
pub fn instrumented(bench: &Bench, options: &[&str], command: &[&str]) -> (String, Value) {
    let recorded = bench.cuvet(&[&["record", "--instrument"], options, &["--"], command].concat());
    assert!(recorded.status.success(), "{command:?}: {}", stderr(&recorded));
    (stdout(&recorded), bench.analyze(&["trace.cuvet"]).1)
}

pub fn errors(report: &Value) -> Vec<&Value> {
    report["findings"].as_array().unwrap().iter().filter(|it| it["level"] == "deny").collect()
}

pub fn blind_spots(report: &Value) -> Vec<&str> {
    let entries = report["not_checked"].as_array().unwrap().iter();
    entries.filter(|it| it["rule"] == "illegal-address").map(|it| it["why"].as_str().unwrap()).collect()
}

/// Checks that the correct twin is unchanged and fully checked, and gives the one finding of the faulty one.
fn twins(bench: &Bench, program: &str, case: &str) -> (String, Value) {
    let (printed, report) = instrumented(bench, &["memcheck"], &[program, case]);
    assert_eq!(printed, stdout(&bench.run(&[program, case])), "{case}");
    assert_eq!((errors(&report), blind_spots(&report)), (vec![], vec![]), "{case}");
    assert_eq!(report["instrumentation"]["launches_checked"], report["summary"]["kernels"], "{case}");
    let (printed, report) = instrumented(bench, &["memcheck"], &[program, case, "faulty"]);
    let [finding] = errors(&report)[..] else { panic!("{case}: {report:#}") };
    (printed, finding.clone())
}

#[test]
fn each_planted_fault_makes_one_finding_and_its_twin_none() {
    let bench = with_program("planted");
    let mut found = String::new();
    for case in stdout(&bench.run(&["./planted"])).lines() {
        let (printed, finding) = twins(&bench, "./planted", case);
        let place = match finding["related"].as_array().unwrap().iter().find(|it| it["role"] == "accessed") {
            Some(related) => &related["location"],
            None => &finding["location"],
        };
        assert_eq!((&place["file"], &place["line"]), (&json!("kernel.cu"), &json!(7)), "{case}");
        // Only a misaligned access is left to end the context, as it would without cuvet.
        assert_eq!(printed.starts_with("716 "), finding["rule"] == "misaligned", "{case}: {printed}");
        assert_eq!(printed.starts_with("0 "), finding["rule"] == "illegal-address", "{case}: {printed}");
        let made = if finding["details"]["skipped"] == true { "" } else { " (made)" };
        found += &format!("{case}: {} x {}{made}\n", finding["count"], finding["message"].as_str().unwrap());
    }
    expect_test::expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots/planted.txt")].assert_eq(&found);
}

/// Links the program with stand-ins for PyTorch's allocator.
pub fn with_tensors(name: &str) -> Bench {
    let bench = Bench::with_simulated_driver();
    bench.library("kernels/tensors.c", "libc10.so", &["-DC10"]);
    bench.library("kernels/tensors.c", "libc10_cuda.so", &["-DC10_CUDA"]);
    bench.build(&format!("kernels/{name}.c"), name, &["-lcuda", "-L.", "-lc10_cuda", "-lc10", "-Wl,-rpath,$ORIGIN"]);
    bench
}

#[test]
fn a_pointer_into_a_tensor_must_stay_inside_it() {
    let bench = with_tensors("tensors");
    std::fs::write(bench.path("kernels.ptx"), include_str!("../programs/races/kernels.ptx")).unwrap();
    let found = |first| {
        let (_, report) = instrumented(&bench, &["memcheck"], &["./tensors", "kernels.ptx", first]);
        json!(Vec::from_iter(errors(&report).into_iter().map(|it| &it["message"])))
    };
    assert_eq!(found("64"), json!([]));
    assert_eq!(found("65"), json!(["kernel `fill` writes 4 bytes past the end of its tensor"]));
}

#[test]
fn a_finding_names_the_thread_the_address_and_the_allocation() {
    let (_, finding) = twins(&with_program("planted"), "./planted", "unguarded-grid");
    let details = &finding["details"];
    assert_eq!((&details["block"], &details["thread"]), (&json!([1, 0, 0]), &json!([0, 0, 0])));
    assert_eq!(
        (&details["kernel"], &details["bytes"], &details["access"]),
        (&json!("probe"), &json!(4), &json!("read"))
    );
    let number = |text: &Value| u64::from_str_radix(&text.as_str().unwrap()[2..], 16).unwrap();
    assert_eq!(number(&details["address"]) - number(&details["allocation"]["address"]), 1000);
    // A load and a store by each thread of 63 blocks.
    assert_eq!(finding["count"], 2 * 63 * 250);
    let roles: Vec<_> = finding["related"].as_array().unwrap().iter().map(|it| &it["role"]).collect();
    assert_eq!(roles, ["launched", "allocated"]);
}

#[test]
fn kernels_are_checked_however_they_are_loaded_and_launched() {
    let bench = with_program("routes");
    let routes = stdout(&bench.run(&["./routes"]));
    assert_eq!(routes.lines().count(), 19);
    for route in routes.lines() {
        let (_, finding) = twins(&bench, "./routes", route);
        assert!(finding["message"].as_str().unwrap().contains("writes 4 bytes past the end of its"), "{route}");
        let launches = match route {
            "captured" | "graph_node" | "library_node" => 3,
            "threads" => 100,
            _ => 1,
        };
        assert_eq!(finding["count"], launches, "{route}");
    }
}

#[test]
fn a_pools_regions_are_allocations_of_their_own() {
    let bench = with_program("pooled");
    for (case, message) in [
        ("neighbour", "kernel `probe` writes 4 bytes past the end of its pool region"),
        ("hole", "kernel `probe` writes 4 bytes past the end of the nearest pool region"),
        ("freed", "argument 4 of kernel `probe` points into freed memory"),
    ] {
        let (_, finding) = twins(&bench, "./pooled", case);
        assert_eq!(finding["message"], message);
        assert_eq!(
            (&finding["details"]["allocation"]["bytes"], &finding["details"]["skipped"]),
            (&json!(1000), &json!(false))
        );
    }
}

#[test]
fn a_pointer_plus_the_distance_to_another_allocation_is_no_overrun() {
    let bench = with_program("distance");
    let indexed = |offset| format!("{offset} add.s64 %x, %x, %y; shl.b64 %x, %x, 2; add.s64 %x, %p, %x;");
    let given = indexed("mov.b64 %x, %n;");
    for (body, n, is_decided) in [
        (given.clone(), "words", false),
        ("mad.lo.s64 %x, %y, 4, %a;".to_owned(), "bytes", false),
        (indexed("neg.s64 %x, %n;"), "back", false),
        (indexed("ld.global.u64 %x, [%q];"), "0", false),
        (indexed("ld.param.u64 %x, [s+8]; sub.s64 %x, %x, %p; shr.s64 %x, %x, 2;"), "0", true),
    ] {
        for place in [&[][..], &["far"]] {
            let (printed, report) = instrumented(&bench, &["memcheck"], &[&["./distance", &body, n], place].concat());
            assert_eq!((printed.as_str(), errors(&report)), ("42\n", vec![]), "{body}");
            assert_eq!(blind_spots(&report).is_empty(), is_decided, "{body}");
        }
    }
    // An offset that stays inside the block is no distance, nor is an index of 32 bits.
    for (body, n) in [(given, "253"), (indexed("ld.global.s32 %x, [%q];"), "0")] {
        let (_, report) = instrumented(&bench, &["memcheck"], &["./distance", &body, n]);
        assert_eq!(errors(&report)[0]["details"]["kind"], "out-of-bounds", "{body}");
    }
}

#[test]
fn an_access_just_before_a_pointer_that_may_be_an_end_pointer_is_admitted() {
    let body = "ld.param.u64 %x, [q]; st.global.u32 [%x-4], 1;";
    let (_, report) = instrumented(&with_program("body"), &["memcheck"], &["./body", "", body]);
    assert_eq!(errors(&report), Vec::<&Value>::new());
    assert!(
        matches!(blind_spots(&report)[..], [why] if why.contains("384 accesses in `probe` at kernel.cu:7")),
        "{report:#}"
    );
    let (_, report) = instrumented(&with_tensors("tensor_reads"), &["memcheck"], &["./tensor_reads", "end_pointer"]);
    assert_eq!((errors(&report), blind_spots(&report).len()), (vec![], 1));
}

#[test]
fn a_32_bit_distance_may_also_be_the_length() {
    let bench = with_program("narrow");
    let widened = |index| format!("{index} mul.wide.s32 %x, %j, 4; add.s64 %x, %p, %x;");
    for (body, other, is_overrun) in [
        (widened("add.s32 %j, %d, %i;"), "hidden", false),
        (widened("add.s32 %j, %d, %i;"), "given", false),
        (widened("mov.b32 %j, %d;"), "hidden", false),
        (widened("mad.lo.s32 %j, %i, %i, %d;"), "hidden", false),
        (
            "cvt.s64.s32 %x, %d; cvt.u64.u32 %y, %i; add.s64 %x, %x, %y; shl.b64 %x, %x, 2; add.s64 %x, %p, %x;".into(),
            "given",
            false,
        ),
        // Off by one: `p[n]` beside a pointer to what follows, `p[n - i]`, `p[min(i, n)]`, and `i <= n`.
        (widened("mov.b32 %j, %d;"), "given", true),
        (widened("sub.s32 %j, %d, %i;"), "hidden", true),
        (widened("add.s32 %j, %i, 254; min.s32 %j, %j, %d;"), "hidden", true),
        (widened("add.s32 %j, %i, 254; setp.gt.s32 %c, %j, %d; @%c ret;"), "hidden", true),
    ] {
        let (printed, report) = instrumented(&bench, &["memcheck"], &["./narrow", &body, other]);
        assert_eq!(printed, "42\n", "{body}");
        assert_eq!((errors(&report).len(), blind_spots(&report).is_empty()), (is_overrun.into(), is_overrun), "{body}");
    }
}

#[test]
fn the_original_runs_where_the_instrumented_kernel_cannot() {
    let (routes, body) = (with_program("routes"), with_program("body"));
    for (bench, variable, command, why) in [
        (&routes, "CUVET_SIM_REFUSE_LOAD=__cuvet", &["./routes", "from_text"][..], "refused its rewritten module"),
        (&routes, "CUVET_SIM_REFUSE_LOAD=__cuvet", &["./routes", "library_kernel"], "refused its rewritten module"),
        (&routes, "CUVET_SIM_REFUSE_LOAD=__cuvet", &["./routes", "library_without_context"], "its rewritten module"),
        (&routes, "CUVET_SIM_REFUSE_LOAD=__cuvet", &["./routes", "captured"], "refused its rewritten module"),
        (&routes, "CUVET_SIM_REFUSE_LOAD=__cuvet", &["./routes", "linked"], "rewritten"),
        (&routes, "CUVET_KERNEL=^other$", &["./routes", "graph_node"], "does not match --kernel"),
        (
            &body,
            "CUVET_SIM_REFUSE_LAUNCH=__cuvet",
            &["./body", "", "red.global.add.u32 [%p], 1;"],
            "too many registers",
        ),
    ] {
        let (printed, report) = instrumented(bench, &["memcheck"], &[&["env", variable], command].concat());
        assert_eq!(printed, stdout(&bench.run(command)), "{command:?}");
        assert_eq!(report["instrumentation"]["launches_checked"], 0);
        assert_eq!(report["instrumentation"]["launches_not_checked"], report["summary"]["kernels"]);
        assert!(
            errors(&report).is_empty() && matches!(blind_spots(&report)[..], [spot] if spot.contains(why)),
            "{report:#}"
        );
    }
}

#[test]
fn kernels_of_nvidias_libraries_are_never_rewritten() {
    let bench = Bench::with_simulated_driver();
    bench.library("kernels/routes.c", "libcublas.so.13", &["-lcuda"]);
    bench.run(&["cc", "-o", "user", "./libcublas.so.13"]);
    let (printed, report) = instrumented(&bench, &["memcheck"], &["./user", "from_text"]);
    assert_eq!(printed, "1\n");
    assert!(matches!(blind_spots(&report)[..], [spot] if spot.contains("NVIDIA's libraries")), "{report:#}");
}

#[test]
fn what_memcheck_cannot_see_runs_unchanged_and_is_listed() {
    let bench = with_program("body");
    let heap = ".extern .func (.param .b64 block) malloc(.param .b64 bytes);";
    let on_heap = "mov.u64 %y, 8; call (%x), malloc, (%y); st.u32 [%x], 41; ld.u32 %r0, [%x]; st.global.u32 [%p], %r0;";
    let callee = ".func set(.param .b64 to) { .reg .b64 %t; ld.param.b64 %t, [to]; st.u32 [%t], 41; ret; }";
    let indirect = "mov.u64 %x, set; form: .callprototype _ (.param .b64 _); call %x, (%p), form;";
    let recursive = ".func down(.param .b64 to, .param .b32 depth) { .reg .b64 %t; .reg .b32 %d; .reg .pred %go;
        ld.param.b64 %t, [to]; ld.param.b32 %d, [depth]; setp.ne.u32 %go, %d, 0; sub.u32 %d, %d, 1;
        @%go call down, (%t, %d); st.u32 [%t], 41; ret; }";
    for (command, why) in [
        (["./body", recursive, "call down, (%p, 2);", ""], "in `probe`: the function `down`, which it calls"),
        (["./body", heap, on_heap, ""], "768 accesses in `probe` at kernel.cu:7: the memory is not in the trace"),
        (["./body", callee, indirect, ""], "in `probe`: the functions that it calls through pointers"),
        (["./body", "", "st.global.u32 [%p], 41;", "held"], "in 2 launches of `probe`: the program makes streams wait"),
        (["./body", "", "st.global.u32 [%p], 41;", "unwaited"], "the program ended without waiting"),
    ] {
        let (printed, report) = instrumented(&bench, &["memcheck"], &command);
        assert_eq!(printed, if command[3] == "unwaited" { "" } else { "41\n" });
        assert!(
            errors(&report).is_empty() && matches!(blind_spots(&report)[..], [spot] if spot.contains(why)),
            "{report:#}"
        );
    }
    // An overrun of a parameter's own block is certain all the same, and is found even if nothing waits for it.
    for ending in ["", "unwaited"] {
        let (_, report) =
            instrumented(&bench, &["memcheck"], &["./body", heap, "st.global.u32 [%p+16384], 1;", ending]);
        assert_eq!(errors(&report).len(), 1, "{report:#}");
    }
}

#[test]
fn a_later_modules_variable_is_valid_and_a_reset_contexts_memory_is_not() {
    let bench = with_program("lifetimes");
    let (printed, report) = instrumented(&bench, &["memcheck", "--kernel", "probe"], &["./lifetimes", "later-module"]);
    assert_eq!((printed.as_str(), errors(&report)), ("42\n", vec![]));
    let (_, report) = instrumented(&bench, &["memcheck"], &["./lifetimes", "reset"]);
    let finding = errors(&report)[0];
    assert_eq!(finding["message"], "argument 4 of kernel `probe` points into freed memory");
    assert_eq!(finding["details"]["access"], "read");
}

#[test]
fn hidden_variables_and_vector_registers_raise_no_alarm() {
    let bench = with_program("body");
    let declarations = ".shared .align 4 .b8 tile[64]; .func note { st.shared.u32 [tile], 1; ret; }";
    let hiding = ".shared .align 4 .b8 tile[256]; call note; mov.u32 %r0, tile; mul.lo.u32 %r0, %r0, 1;
        st.shared.u32 [%r0+252], 5; ld.shared.u32 %r0, [tile+252]; st.global.u32 [%p], %r0;";
    let parts = ".reg .v2 .b64 %v; mov.b64 %v.x, %p; mov.b64 %v.y, %q; mov.b64 %x, %v.x; st.global.u32 [%x], 5;";
    for command in [["./body", declarations, hiding], ["./body", "", parts]] {
        let (printed, report) = instrumented(&bench, &["memcheck"], &command);
        assert_eq!((printed.as_str(), errors(&report)), ("5\n", vec![]), "{command:?}");
    }
}

#[test]
fn local_constant_and_parameter_memory_raise_no_alarm() {
    let bench = with_program("body");
    let declarations = ".const .align 4 .u32 fixed = 20; .global .align 4 .u32 kept = 21;
        .func (.param .b32 word) load(.param .b64 from) {
            .reg .b64 %t; .reg .b32 %w; ld.param.b64 %t, [from]; ld.u32 %w, [%t]; st.param.b32 [word], %w; ret; }";
    let body = ".local .align 4 .b8 own[8]; cvta.local.u64 %x, own; st.u32 [%x+4], 1; add.s64 %x, %x, 4;
        call (%r0), load, (%x); cvta.const.u64 %x, fixed; call (%r1), load, (%x); add.u32 %r0, %r0, %r1;
        cvta.global.u64 %x, kept; call (%r1), load, (%x); add.u32 %r0, %r0, %r1; st.global.u32 [%p], %r0;";
    let (printed, report) = instrumented(&bench, &["memcheck"], &["./body", declarations, body]);
    assert_eq!((printed.as_str(), errors(&report), blind_spots(&report)), ("42\n", vec![], vec![]));
}

/// The CUDA runtime can allocate through its private tables, so nothing is skipped in a process that has them.
#[test]
fn where_memory_may_be_unlisted_an_access_is_made_and_its_fault_is_the_same_finding() {
    let bench = with_program("body");
    let wild = "mov.u64 %x, 0x123456789000; st.global.u32 [%x], 1;";
    let (printed, report) = instrumented(&bench, &["memcheck"], &["./body", "", wild, "private"]);
    let [finding] = errors(&report)[..] else { panic!("{report:#}") };
    assert_eq!((printed.as_str(), &finding["location"]["line"]), ("faulted\n", &json!(7)));
    assert_eq!(finding["details"]["reported_by"]["function"], "cuCtxSynchronize");
}
