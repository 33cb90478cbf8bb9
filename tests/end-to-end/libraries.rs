//! Mock libraries on the simulated driver: how their calls are reached, and each fault beside its correct twin.

use crate::harness::{Bench, stderr, stdout};
use serde_json::{Value, json};

/// Builds `lib{name}.so.{major}`, whose symbols have its soname for their version.
fn mock(bench: &Bench, name: &str, major: u32) -> String {
    let soname = format!("lib{name}.so.{major}");
    let flags = [format!("-D{name}"), format!("-DMAJOR={major}"), format!("-Wl,--default-symver,-soname,{soname}")];
    bench.library("libraries/mock.c", &soname, &[&flags[0], &flags[1], &flags[2], "-lcuda"]);
    soname
}

const HERE: &str = "-Wl,-rpath,$ORIGIN";

fn with_faults() -> Bench {
    let bench = Bench::with_simulated_driver();
    let mocks = [("cublas", 13), ("cusparse", 12), ("cutensor", 2), ("nccl", 2)].map(|(it, n)| mock(&bench, it, n));
    let compiler = mock(&bench, "nvrtc", 13);
    let flags = ["-g", HERE, &mocks[0], &mocks[1], &mocks[2], &mocks[3], &compiler, "-lcuda"];
    bench.build("libraries/faults.c", "faults", &flags);
    bench
}

/// The faulty run's one finding. The twin has none.
fn finding(bench: &Bench, scenario: &str, options: &[&str]) -> Value {
    let [twin, faulty] = [&["./faults", scenario][..], &["./faults", scenario, "faulty"]].map(|command| {
        let run = bench.record(command);
        assert!(run.status.success(), "{scenario}: {}", stderr(&run));
        bench.analyze(&[&["trace.cuvet"], options].concat()).1
    });
    assert_eq!(twin["verdict"], "clean", "{scenario}: {twin:#}");
    let [finding] = faulty["findings"].as_array().unwrap().as_slice() else { panic!("{scenario}: {faulty:#}") };
    assert!(finding["location"]["file"].as_str().unwrap().contains("tests/programs/"), "{finding:#}");
    finding.clone()
}

fn library_calls(bench: &Bench) -> Vec<String> {
    let calls = bench.recorded().calls.into_iter().filter(|call| call.get("library").is_some());
    calls.map(|call| call["function"].as_str().unwrap().into()).collect()
}

#[test]
fn each_fault_is_one_finding_and_its_twin_none() {
    let bench = with_faults();
    for (scenario, rule, count, words) in [
        ("status", "failed-call", 3, "`cublasSgemm_v2` failed with CUBLAS_STATUS_INVALID_VALUE (7)"),
        ("unknown-status", "failed-call", 1, "failed with cuBLAS status 700"),
        ("no-fallback", "failed-call", 1, "CUBLAS_STATUS_NOT_SUPPORTED"),
        ("no-own-kernel", "failed-call", 1, "CUBLAS_STATUS_NOT_SUPPORTED"),
        ("other-source", "failed-call", 1, "cannot open source file"),
        ("freed-handle-workspace", "illegal-address", 1, "the workspace of `cublasSgemm_v2` points into freed memory"),
        ("driver-failure", "failed-call", 1, "OutOfMemory (2), so `cublasCreate_v2` failed with CUBLAS_STATUS_ALLOC"),
        ("driver-overrun", "illegal-address", 1, "inside `cublasSscal_v2`"),
        ("dead-context", "illegal-address", 1, "`cublasSgemm_v2` (CUBLAS_STATUS_EXECUTION_FAILED)"),
        ("group-failure", "failed-call", 1, "as a result: `ncclGroupEnd` (ncclInvalidArgument)"),
        ("null-handle", "invalid-handle", 1, "null cuBLAS handle"),
        ("destroyed-handle", "invalid-handle", 2, "destroyed by `cublasDestroy_v2`"),
        ("destroyed-plan", "invalid-handle", 1, "destroyed by `cutensorDestroyPlan`"),
        ("null-plan", "invalid-handle", 1, "null cuTENSOR plan"),
        ("destroyed-communicator", "invalid-handle", 1, "NCCL communicator"),
        ("foreign-stream", "context-mismatch", 2, "is used with a stream of"),
        ("foreign-current", "context-mismatch", 1, "is current"),
        ("misaligned-workspace", "misaligned", 1, "no multiple of 256 bytes"),
        ("long-workspace", "illegal-address", 1, "runs 1 byte past the end"),
        ("small-workspace", "illegal-address", 1, "has 1023 bytes, but 1.0 KiB (1024 bytes) are required"),
        ("freed-workspace", "illegal-address", 1, "the workspace of `cutensorContract` points into freed memory"),
        ("small-sparse-workspace", "illegal-address", 1, "has 512 bytes, but 1.0 KiB"),
        ("freed-buffer", "illegal-address", 1, "the send buffer of `ncclBroadcast` points into freed memory"),
        ("freed-in-group", "illegal-address", 1, "starts only at `ncclGroupEnd`"),
        ("short-buffer", "illegal-address", 1, "the receive buffer of `ncclAllGather` runs 8 bytes past"),
    ] {
        let found = finding(&bench, scenario, &[]);
        assert!(found["rule"] == rule && found["count"] == count, "{scenario}: {found:#}");
        assert!(found.to_string().contains(words), "{scenario}: {found:#}");
    }

    let peak = finding(&bench, "own-memory", &["--budget", "5MiB"]);
    assert_eq!(peak["details"]["library_bytes"], json!({"cublas": 8 << 20}));
    assert!(peak["notes"].to_string().contains("8.0 MiB held by cuBLAS"), "{peak:#}");
}

#[test]
fn dump_gives_the_librarys_own_status_and_the_driver_calls_inside() {
    let bench = with_faults();
    bench.record_unchanged(&["./faults", "driver-failure", "faulty"]);
    assert_eq!(library_calls(&bench), ["cublasCreate_v2", "cublasSgemm_v2", "cublasDestroy_v2"]);
    let trace = bench.recorded();
    let create = trace.calls_of("cublasCreate_v2")[0];
    let failed = "CUBLAS_STATUS_ALLOC_FAILED";
    assert_eq!(
        json!([create["library"], create["result"], create["status"], create["code"]]),
        json!(["cublas", failed, failed, 3])
    );
    let inside = Vec::from_iter(trace.calls_of("cuMemAlloc_v2").iter().map(|call| call["inside"].as_str()));
    assert_eq!(inside, [None, Some("cublasCreate_v2"), None]);
    assert!(stdout(&bench.cuvet(&["dump", "trace.cuvet"])).contains("cublasCreate_v2 > cuMemAlloc_v2("));

    for (list, expected) in [("none", 0), ("cublas", 0), ("NCCL, cublas", 2), ("all", 2)] {
        assert!(bench.cuvet(&["record", "--libraries", list, "--", "./faults", "short-buffer"]).status.success());
        assert_eq!(library_calls(&bench).len(), expected, "{list}");
    }
    let by_flag = bench.cuvet(&["record", "--libraries", "nccl,cufft", "--", "true"]);
    let mut by_variable = bench.command(crate::harness::CUVET);
    by_variable.env("CUVET_LIBRARIES", "cufft").args(["record", "--", "true"]);
    let preloaded = bench.preloaded("./faults").env("CUVET_LIBRARIES", "cufft").arg("status").output().unwrap();
    for (output, code) in [(by_flag, 2), (by_variable.output().unwrap(), 2), (preloaded, 0)] {
        assert_eq!(output.status.code(), Some(code));
        assert_eq!(stderr(&output).matches("`cufft` is no library that cuvet records").count(), 1);
    }
}

#[test]
fn linked_calls_are_unchanged_and_recorded_once() {
    let bench = Bench::with_simulated_driver();
    let library = mock(&bench, "cublas", 13);
    bench.library("libraries/interposer.c", "libinterposer.so", &[]);
    let version = "cublasGetCudartVersion";
    for flags in [&["-Wl,-z,lazy"][..], &["-Wl,-z,now"], &["-fno-plt"], &["-no-pie", "-fno-pic", "-Wl,-z,lazy"]] {
        bench.build("libraries/routes.c", "routes", &[&[HERE, &library, "-lcuda"], flags].concat());
        assert_eq!(stdout(&bench.record_unchanged(&["./routes"])), "13 6.75 0.125 a name 123456789abc 42\n");
        let expected = ["cublasZdotu", "cublasGetVersion_v2", "cublasGetStatusName", version, version];
        assert_eq!(library_calls(&bench), expected, "{flags:?}");

        let interposed = "LD_PRELOAD=\"$LD_PRELOAD ./libinterposer.so\" exec ./routes";
        assert_eq!(stdout(&bench.record_unchanged(&["sh", "-c", interposed])), "13 6.75 0.125 name 123456789abc 42\n");
        assert_eq!(library_calls(&bench), expected, "{flags:?}");
    }
    let report = bench.analyze(&["trace.cuvet"]).1;
    assert!(report["findings"] == json!([]) && report["not_checked"].to_string().contains("cublasOfALaterRelease"));

    bench.record_unchanged(&["./routes", "end inside a call"]);
    assert_eq!(bench.analyze(&["trace.cuvet"]).1["unfinished_calls"][0]["function"], "cublasSetLoggerCallback");
}

#[test]
fn local_libraries_and_two_major_versions_keep_their_scopes() {
    let bench = Bench::with_simulated_driver();
    let [old, new, future] = [12, 13, 99].map(|major| mock(&bench, "cublas", major));
    bench.library("libraries/routes.c", "old.so", &[HERE, &old, "-lcuda"]);
    bench.build("libraries/routes.c", "new", &[HERE, &new, "-lcuda", "-Wl,-z,lazy"]);
    bench.build("libraries/opener.c", "opener", &[HERE]);

    let printed = stdout(&bench.record_unchanged(&["./opener", "./old.so", &new, &old, &future]));
    assert!(printed.starts_with("12 13 12 99 (nil) (nil) ./opener: undefined symbol"), "{printed}");
    let ops = Vec::from_iter(bench.recorded().calls.into_iter().map(|call| call["op"].clone()));
    assert_eq!(ops, ["use", "use", "use", "none"]);

    bench.record_unchanged(&["./opener"]);
    assert_eq!(library_calls(&bench), [""; 0]);

    // With both in its scope, only the symbol's version picks the later one.
    let shadowed = format!("LD_PRELOAD=\"$LD_PRELOAD ./{old}\" exec ./new");
    assert!(stdout(&bench.record_unchanged(&["sh", "-c", &shadowed])).starts_with("13 "));
    assert_eq!(library_calls(&bench).len(), 5);
}

fn not_checked(bench: &Bench) -> String {
    let report = bench.analyze(&["trace.cuvet"]).1;
    // The refusal that the mock copes with shows where the call around it is not recorded.
    assert!(
        report["findings"].as_array().unwrap().iter().all(|it| it["call"]["function"] == "cuDeviceGet"),
        "{report:#}"
    );
    report["not_checked"].to_string()
}

#[test]
fn excused_failures_and_libraries_left_out_are_not_checked() {
    let bench = with_faults();
    bench.record(&["./faults", "other-product"]);
    let said = not_checked(&bench);
    assert!(said.contains("3 failures with CUBLAS_STATUS_NOT_SUPPORTED") && !said.contains("left out"), "{said}");
    bench.cuvet(&["record", "--libraries", "nccl", "--", "./faults", "status", "faulty"]);
    let said = not_checked(&bench);
    assert!(said.contains("the calls of cuBLAS, which") && !said.contains("NCCL"), "{said}");
}

#[test]
fn dladdr_names_the_library_and_the_driver() {
    let bench = Bench::with_simulated_driver();
    bench.build("libraries/places.c", "places", &["-fPIE", "-pie", HERE, &mock(&bench, "cublas", 13), "-lcuda"]);
    let printed = stdout(&bench.record_unchanged(&["./places"]));
    assert!(printed.contains("libcublas.so.13 cublasCreate_v2 1") && printed.contains(" cuInit 1"), "{printed}");
}

#[test]
fn a_reference_that_is_bound_after_its_library_loads_is_not_checked() {
    let bench = Bench::with_simulated_driver();
    bench.library("libraries/late.c", "late.so", &["-DPLUG_IN", "-Wl,-z,lazy", "-lcuda"]);
    bench.build("libraries/late.c", "late", &[HERE, "-lcuda"]);
    assert!(bench.record_unchanged(&["./late", &mock(&bench, "cublas", 13)]).status.success());
    assert!(not_checked(&bench).contains("calls of `cublasCreate_v2`"));
    assert!(bench.record_unchanged(&["./late"]).status.success());
    assert!(!not_checked(&bench).contains("cublas"));
}

#[test]
fn a_call_that_is_left_is_admitted_and_later_calls_are_not_inside_it() {
    let bench = Bench::with_null_driver(&[]);
    let flags = [HERE, &mock(&bench, "cublas", 13), "-lcuda", "-lstdc++", "-Wl,--allow-shlib-undefined,-z,lazy"];
    bench.build("libraries/throws.cpp", "throws", &flags);
    for (callee, function) in [("library", "cublasSetLoggerCallback"), ("driver", "cuLaunchHostFunc")] {
        for way in ["throw", "jump", "cancel", "stay"] {
            assert!(bench.record_unchanged(&["./throws", callee, way]).status.success());
            let (trace, report) = (bench.recorded(), bench.analyze(&["trace.cuvet"]).1);
            let inside = Value::from_iter(trace.calls_of("cuDriverGetVersion").iter().map(|it| it["inside"].clone()));
            let library = (callee == "library").then_some(function);
            assert_eq!(inside, if way == "stay" { json!([library, null]) } else { json!([null]) }, "{callee} {way}");
            assert_eq!(trace.calls_of("cuInit")[0]["inside"], json!(library));
            let is_admitted = report["not_checked"].to_string().contains(&format!("`{function}` that an exception"));
            assert_eq!((is_admitted, &report["unfinished_calls"]), (way != "stay", &json!([])), "{callee} {way}");
        }
    }
}

#[test]
fn only_a_hash_may_follow_a_librarys_name() {
    use cuvet_traces::library::Library;
    assert_eq!(Library::of_file("/a-b/libcublasLt-1a2b3c4d.so.12"), Some(Library::Cublas));
    for name in ["libcublas-helpers.so", "libcublas-add.so", "libcublas-.so", "libnccl-net.so"] {
        assert_eq!(Library::of_file(name), None, "{name}");
    }
}
