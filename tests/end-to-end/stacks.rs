//! Call stacks of native code: the lines that they name, and the places where they are hard to take.

use crate::harness::{Bench, Trace, stdout};
use serde_json::Value;

const OPTIMIZED: [&str; 3] = ["-O2", "-g", "-fomit-frame-pointer"];
const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/stacks");

/// `file:line` of the one line that has `mark`.
fn marked(file: &str, mark: &str) -> String {
    let text = std::fs::read_to_string(format!("{SOURCES}/{file}")).unwrap();
    let index = text.lines().position(|line| line.contains(&format!("/* {mark} */"))).unwrap();
    format!("{file}:{}", index + 1)
}

fn place(location: &Value) -> String {
    format!("{}:{}", location["file"].as_str().unwrap_or("?").rsplit('/').next().unwrap(), location["line"])
}

fn lines_program(flags: &[&str]) -> Bench {
    let bench = Bench::with_simulated_driver();
    build_lines(&bench, flags);
    bench
}

fn build_lines(bench: &Bench, flags: &[&str]) {
    bench.library("stacks/library.c", "library.so", &[&OPTIMIZED[..], &["-lcuda"], flags].concat());
    bench.build("stacks/lines.c", "lines", &[&OPTIMIZED[..], &["./library.so", "-lcuda"], flags].concat());
}

fn findings(bench: &Bench, trace: &str) -> Vec<Value> {
    bench.analyze(&[trace]).1["findings"].as_array().unwrap().clone()
}

fn recorded_findings(bench: &Bench) -> Vec<Value> {
    assert!(bench.record(&["./lines"]).status.success());
    findings(bench, "trace.cuvet")
}

fn succeed(bench: &Bench, command: &[&str]) {
    assert!(bench.run(command).status.success(), "{command:?}");
}

#[test]
fn a_use_after_free_names_its_three_lines_without_the_binaries() {
    for flags in [&[][..], &["-gz"], &["-gdwarf-4", "-Wl,--build-id=none"]] {
        let bench = lines_program(flags);
        bench.record_unchanged(&["./lines"]);
        succeed(&bench, &["rm", "lines", "library.so"]);
        let [first, second] = &findings(&bench, "trace.cuvet")[..] else { panic!("one finding a place") };
        assert_eq!(place(&first["location"]), marked("lines.c", "first use"));
        assert_eq!((&first["location"]["function"], &first["count"]), (&"fetch".into(), &3.into()));
        assert_eq!(place(&second["location"]), marked("lines.c", "second use"));
        let stack = Vec::from_iter(first["stack"].as_array().unwrap().iter().map(place));
        assert_eq!(stack[..3], ["first use", "inlined", "outer"].map(|mark| marked("lines.c", mark)));
        assert_eq!(place(&first["related"][0]["location"]), marked("lines.c", "allocation"));
        assert_eq!(place(&first["related"][1]["location"]), marked("library.c", "the free"));

        let text = quoting(&bench);
        for part in ["/* first use */", "--> allocated at /", "/* allocation */", "--> freed at /", "/* the free */"] {
            assert!(text.contains(part), "{part} in {text}");
        }
        let caller = format!("{}, in report", marked("lines.c", "inlined"));
        assert!(!text.contains(&caller));
        assert!(stdout(&bench.cuvet(&["analyze", "--stacks", "trace.cuvet"])).contains(&caller));
    }
}

#[test]
fn a_stripped_program_gives_an_offset_and_its_debug_file_the_line() {
    let bench = lines_program(&["-Wl,--build-id=0xabcdef01"]);
    let expected = marked("lines.c", "first use");
    succeed(&bench, &["objcopy", "--only-keep-debug", "lines", "lines.debug"]);
    succeed(&bench, &["strip", "lines"]);
    let location = &recorded_findings(&bench)[0]["location"];
    assert_eq!((&location["file"], &location["function"]), (&Value::Null, &"lines".into()));
    assert!(location["module"].as_str().unwrap().ends_with("/lines"));
    let offset = format!("{:#x}", location["offset"].as_u64().unwrap());
    assert!(stdout(&bench.run(&["addr2line", "-e", "lines.debug", &offset])).contains(&expected));
    assert!(stdout(&bench.cuvet(&["analyze", "trace.cuvet"])).contains(&format!("--> lines+{offset}\n")));

    succeed(&bench, &["install", "-D", "lines.debug", "debug/.build-id/ab/cdef01.debug"]);
    succeed(&bench, &["env", "CUVET_DEBUG_DIRS=debug", crate::harness::CUVET, "record", "./lines"]);
    assert_eq!(place(&findings(&bench, "trace.cuvet")[0]["location"]), expected);

    succeed(&bench, &["objcopy", "--add-gnu-debuglink=lines.debug", "lines"]);
    assert_eq!(place(&recorded_findings(&bench)[0]["location"]), expected);
    succeed(&bench, &["truncate", "-s", "+1", "lines.debug"]);
    assert_eq!(recorded_findings(&bench)[0]["location"]["line"], Value::Null);
}

#[test]
fn spools_get_names_until_the_program_is_rebuilt() {
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let bench = lines_program(&[build_id]);
        assert!(bench.preloaded("./lines").status().unwrap().success());
        assert_eq!(place(&findings(&bench, "spools")[0]["location"]), marked("lines.c", "first use"));
        build_lines(&bench, &[build_id, "-O0"]);
        let location = &findings(&bench, "spools")[0]["location"];
        assert_eq!((&location["line"], &location["function"]), (&Value::Null, &"lines".into()));
    }
}

#[test]
fn stacks_can_be_switched_off() {
    let bench = lines_program(&[]);
    assert!(bench.cuvet(&["record", "--no-stacks", "./lines"]).status.success());
    assert!(bench.recorded().facts("native_frame").is_empty());
    let [only] = &findings(&bench, "trace.cuvet")[..] else { panic!("without places, the uses are one finding") };
    assert_eq!((&only["location"], &only["count"]), (&Value::Null, &4.into()));
}

#[test]
fn cpp_names_are_demangled_and_the_standard_library_is_passed_over() {
    let bench = Bench::with_simulated_driver();
    for optimization in ["-O0", "-O2"] {
        bench.build("stacks/names.cpp", "lines", &["-g", optimization, "-lcuda", "-lstdc++"]);
        let found = recorded_findings(&bench);
        let places = Vec::from_iter(found.iter().map(|it| place(&it["location"])));
        assert_eq!(places, ["member", "through std"].map(|mark| marked("names.cpp", mark)));
        assert_eq!(found[0]["location"]["function"], "app::Devices<int>::has");
    }
}

/// The text report, with this repository's files as the project's.
fn quoting(bench: &Bench) -> String {
    let (mut command, root) = (bench.command(crate::harness::CUVET), concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    stdout(&command.args(["analyze", "trace.cuvet"]).env("CUVET_SOURCE_DIRS", root).output().unwrap())
}

#[test]
fn the_demo_names_its_own_lines_and_not_cudarcs() {
    let bench = Bench::with_simulated_driver();
    assert!(bench.cuvet(&["record", "--driver", "sim", crate::harness::CUVET, "demo-program"]).status.success());
    let found = findings(&bench, "trace.cuvet");
    let readback = found.iter().find(|it| it["rule"] == "readback-per-run").unwrap();
    assert_eq!(readback["location"]["function"], "cuvet::demo_program::run");
    // Inlined, it has the crate's name only in its file.
    assert!(readback["stack"][0].to_string().contains("cudarc"));
    assert!(quoting(&bench).contains("|   last_loss = stream.clone_dtoh(&loss)?[0];"));
}

/// The frames of a call in a trace of one process, innermost first, each as `field` of its outermost function.
fn frames(trace: &Trace, call: &Value, field: &str) -> Vec<String> {
    let facts = trace.facts("native_frame");
    let find = |number: &Value| facts.iter().find(|frame| frame["number"] == *number);
    let name = |frame: &&Value| frame["lines"].as_array()?.last()?[field].as_str().map(String::from);
    std::iter::successors(find(&call["stack"]), |frame| find(&frame["caller"]))
        .map(|frame| name(frame).unwrap_or_default())
        .collect()
}

#[test]
fn a_remembered_stack_is_not_taken_for_a_similar_one() {
    let bench = Bench::with_null_driver(&[]);
    for frame_pointers in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        let flags = ["-O2", "-g", frame_pointers, "-fno-optimize-sibling-calls", "-lcuda"];
        bench.build("stacks/repeats.c", "repeats", &flags);
        assert!(bench.record(&["./repeats"]).status.success());
        let (trace, mut sequences) = (bench.recorded(), std::collections::BTreeMap::new());
        for call in trace.calls_of("cuMemAlloc_v2") {
            let sequence = sequences.entry(call["stack"].as_u64()).or_insert_with(|| {
                let stack = frames(&trace, call, "function");
                assert_eq!(stack[9], "main", "{stack:?}");
                String::from_iter(stack.iter().filter_map(|frame| frame.strip_prefix("via")))
            });
            assert_eq!(*sequence, call["args"]["bytes"].to_string(), "{frame_pointers}");
        }
        assert_eq!(sequences.len(), 256);
    }
}

#[test]
fn no_stack_is_too_strange() {
    let bench = Bench::with_null_driver(&[]);
    let flags = [&OPTIMIZED[..], &["-fno-optimize-sibling-calls", "-lcuda"]].concat();
    bench.build("stacks/hazards.c", "hazards", &flags);
    let run = |kind| {
        assert_eq!(stdout(&bench.record_unchanged(&["./hazards", kind])), "through\n");
        let trace = bench.recorded();
        assert!(trace.is_complete(), "{kind}");
        let calls = trace.calls_of("cuMemAlloc_v2");
        (Vec::from_iter(calls[1..].iter().map(|call| frames(&trace, call, "function"))), trace)
    };
    let has = |stack: &[String], name: &str| stack.iter().any(|frame| frame == name);

    for (kind, calls) in [("rules", 7), ("generated", 1), ("coroutine", 8), ("deep", 1), ("locked", 1)] {
        let (stacks, _) = run(kind);
        assert_eq!(stacks.len(), calls, "{kind}");
        assert!(stacks.iter().all(|stack| stack[0] == "leaf" && stack.len() <= 256), "{kind}: {stacks:?}");
        assert!(kind != "coroutine" || stacks[0][1] == "coroutine_body");
    }
    for (kind, passed) in [("signal", "handler"), ("realigned", "realigned")] {
        let (stacks, _) = run(kind);
        assert!(has(&stacks[0], passed) && has(&stacks[0], "main"), "{kind}: {stacks:?}");
    }

    let (_, trace) = run("threads");
    let numbers = Vec::from_iter(trace.calls_of("cuMemAlloc_v2")[1..].iter().map(|call| &call["stack"]));
    assert_eq!(numbers, [numbers[0]; 3], "a stack is stored once");

    let (_, trace) = run("fork");
    let leaves = trace.facts("native_frame").into_iter().filter(|frame| frame["lines"][0]["function"] == "leaf");
    assert_eq!(leaves.count(), 2, "the child defines its own frames");

    for name in ["library", "other_library"] {
        bench.library(&format!("stacks/{name}.c"), &format!("{name}.so"), &flags);
    }
    let (_, trace) = run("reload");
    let files =
        Vec::from_iter(trace.calls_of("cuMemFree_v2").iter().map(|call| frames(&trace, call, "file").remove(0)));
    assert!(files[0].ends_with("/library.c") && files[1].ends_with("/other_library.c"), "{files:?}");
}

#[test]
fn the_report_says_why_an_interpreter_gives_no_lines() {
    let bench = Bench::with_null_driver(&[]);
    for (flags, why) in [
        (&["-DVERSION=0x031000f0"][..], "CPython 3.16, and cuvet reads"),
        (&["-DVERSION=0x030f00c2"], "a pre-release of CPython 3.15"),
        (&["-DVERSION=0x030c00f0", "-DDEBUG"], "a debug build of CPython 3.12"),
        (&["-DVERSION=0x030e00f0"], "a build of CPython 3.14"),
        (&["-DVERSION=0x030c00f0"], "does not export the functions of its interpreter"),
    ] {
        bench.build("stacks/interpreter.c", "program", &[flags, &["-rdynamic", "-lcuda"]].concat());
        assert!(bench.record_unchanged(&["./program"]).status.success());
        let report = bench.analyze(&["trace.cuvet"]).1;
        let reasons = report["no_python_lines_because"].as_array().unwrap();
        assert!(matches!(&reasons[..], [it] if it.as_str().unwrap().contains(why)), "{report:#}");
        assert!(report["not_checked"].as_array().unwrap().is_empty(), "{report:#}");
        for format in ["text", "markdown"] {
            let printed = bench.cuvet(&["analyze", "trace.cuvet", "--format", format]).stdout;
            assert!(String::from_utf8_lossy(&printed).contains("no Python lines: the program "), "{format}");
        }
    }
}
