use crate::program::*;
use cuvet_analyzer::Level;
use cuvet_traces::CudaErrorKind::*;
use cuvet_traces::{Fact, Launch, Memory, Op};

const RULE: &str = "failed-call";

#[test]
fn a_repeated_failure_is_one_warning_with_a_count() {
    let mut p = Program::new();
    (0..5).for_each(|_| p.failing(InvalidValue).launch("huge", 0, &[]));
    let report = p.report();
    let [finding] = &report.findings[..] else { panic!("{report:#?}") };
    assert_eq!((finding.rule, finding.level, finding.count, report.summary.kernels), (RULE, Level::Warn, 5, 0));
    assert!(finding.notes[0].contains("`huge`"));
}

#[test]
fn the_failed_wait_and_free_after_a_failure_belong_to_it() {
    let run = |bytes, work_between: bool| {
        let mut p = Program::new();
        let device = p.alloc(64);
        p.failing(InvalidValue).htod(device, HEAP, bytes);
        work_between.then(|| p.launch("scale", 0, &[]));
        p.failing(InvalidValue).sync(0);
        p.failing(InvalidValue).free(device);
        p
    };
    assert_eq!(run(64, false).finds(RULE).details["later_failures"], 2);
    assert_eq!(run(65, false).finds("illegal-address").details["later_failures"], 2);
    assert_eq!(run(64, true).report().findings.len(), 2);
}

#[test]
fn unrelated_failures_are_separate_findings() {
    let mut p = Program::new();
    p.failing(OutOfMemory).alloc_at(0, 1 << 50, Memory::Device);
    p.failing(InvalidValue).free(0x7000_0000);
    p.origin.thread = 2;
    p.failing(InvalidContext).launch("scale", 0, &[]);
    assert_eq!(p.report().findings.len(), 3);
}

#[test]
fn an_error_that_kills_the_context_denies_and_names_the_kernel() {
    for error in [AssertError, IllegalInstruction, LaunchFailed] {
        let mut p = Program::new();
        p.launch("checked", 0, &[]);
        p.failing(error).sync_context();
        p.failing(error).alloc_at(0, 64, Memory::Device);
        let finding = p.finds(RULE);
        assert_eq!(finding.level, Level::Deny);
        assert_eq!(finding.message, format!("kernel `checked` faulted with {error} ({})", error.code()));
    }
}

#[test]
fn answers_are_no_failures() {
    let mut p = Program::new();
    for (function, error) in [
        ("cuStreamQuery", NotReady),
        ("cuEventElapsedTime", NotReady),
        ("cuMemFree_v2", Deinitialized),
        ("cuCtxEnablePeerAccess", PeerAccessAlreadyEnabled),
        ("cuPointerGetAttribute", InvalidValue),
        ("cuMemGetAddressRange_v2", NotFound),
        ("cuDeviceGetAttribute", InvalidValue),
        ("cuFuncGetAttribute", InvalidValue),
        ("cuGetProcAddress_v2", NotFound),
        ("cuModuleGetGlobal_v2", NotFound),
        ("cuCtxGetDevice", InvalidContext),
    ] {
        p.failing(error).call(function, Op::None);
    }
    p.finds_nothing();
    let mut p = Program::new();
    p.failing(InvalidValue).call("cuFuncSetAttribute", Op::None);
    p.finds(RULE);
}

#[test]
fn a_refused_allocation_is_excused_by_a_retry_that_succeeds() {
    let run = |then: fn(&mut Program)| {
        let mut p = Program::new();
        let cached = p.alloc(MIB);
        p.failing(OutOfMemory).alloc_at(0, 8 * MIB, Memory::Device);
        p.free(cached);
        p.failing(OutOfMemory).alloc_at(0, 8 * MIB, Memory::Device);
        then(&mut p);
        p
    };
    run(|p| _ = p.alloc(4 * MIB)).finds_nothing();
    assert_eq!(run(|_| {}).finds(RULE).count, 2);
    run(|p| {
        p.dtoh(HEAP, 0x7000_0000, 64);
        p.alloc(8 * MIB);
    })
    .finds_nothing();
    let unrelated = run(|p| {
        p.launch("scale", 0, &[]);
        p.alloc(64);
    });
    unrelated.finds(RULE);
    let used_anyway = run(|p| {
        p.failing(InvalidValue).htod(0, HEAP, 64);
        p.alloc(64);
    });
    assert_eq!(used_anyway.finds(RULE).details["result"], "OutOfMemory");
}

#[test]
fn a_missing_kernel_is_a_probe_unless_it_is_launched() {
    let run = |then: fn(&mut Program)| {
        let mut p = Program::new();
        p.failing(NotFound).call("cuModuleGetFunction", Op::FunctionGet { function: 0, module: 5, name: "fast" });
        then(&mut p);
        p
    };
    run(|_| {}).finds_nothing();
    run(|p| p.call("cuModuleGetFunction", Op::FunctionGet { function: 6, module: 5, name: "slow" })).finds_nothing();
    let finding = run(|p| p.failing(InvalidHandle).call("cuLaunchKernel", Op::Launch(Launch::default()))).finds(RULE);
    assert_eq!(finding.notes[0], "it asked for `fast`");
}

#[test]
fn a_missing_kernel_is_a_failure_if_the_program_gives_up() {
    for (ran_before, runs_after, status, gives_up) in
        [(false, false, 0, true), (true, false, 1, true), (true, false, 0, false), (false, true, 1, false)]
    {
        let mut p = Program::new();
        if ran_before {
            p.launch("other", 0, &[]);
        }
        p.failing(NotFound).call("cuModuleGetFunction", Op::FunctionGet { function: 0, module: 5, name: "fast" });
        if runs_after {
            p.launch("other", 0, &[]);
        }
        p.fact(Fact::ProcessEnd { time: 0, ending: cuvet_traces::Ending::Exit(status) });
        match gives_up {
            true => assert_eq!(p.finds(RULE).notes[0], "it asked for `fast`"),
            false => _ = p.finds_nothing(),
        }
    }
}

#[test]
fn a_kind_of_memory_that_is_not_on_offer_is_excused_by_a_fallback() {
    for error in [NotSupported, NotPermitted] {
        let mut p = Program::new();
        p.failing(error).alloc_at(0, MIB, Memory::Managed);
        p.alloc(MIB);
        p.finds_nothing();
    }
}

#[test]
fn a_refused_graph_update_is_excused_by_instantiating() {
    let mut p = Program::new();
    let graph = p.graph();
    p.failing(GraphExecUpdateFailure).call("cuGraphExecUpdate_v2", Op::GraphExecUpdate { exec: 5, graph });
    p.instantiate(graph);
    p.finds_nothing();
}

#[test]
fn all_that_fails_after_a_failed_init_is_one_finding() {
    let mut p = Program::without_calls(|_| {});
    p.failing(NoDevice).call("cuInit", Op::None);
    p.failing(NotInitialized).call("cuDeviceGet", Op::DeviceGet { ordinal: 0 });
    p.failing(NotInitialized).alloc_at(0, 64, Memory::Device);
    assert_eq!(p.finds(RULE).call.function, "cuInit");
}

#[test]
fn a_code_without_a_name_keeps_its_number() {
    let mut p = Program::new();
    p.failing(Other(12345)).call("cuNewThing", Op::None);
    assert_eq!(p.finds(RULE).details["code"], 12345);
}

#[test]
fn a_bad_ordinal_is_set_against_the_device_count() {
    let mut p = Program::new();
    p.fact(Fact::DeviceCount { count: 2 });
    p.failing(InvalidDevice).call("cuDeviceGet", Op::DeviceGet { ordinal: 5 });
    assert_eq!(p.finds(RULE).notes, ["it asked for device 5; the process sees 2 devices"]);
}

#[test]
fn a_refused_allocation_names_what_was_live_on_its_device() {
    let mut p = Program::new();
    let [gone, ..] = [64, 8, 8, 1].map(|size| p.alloc(size * MIB));
    p.free(gone);
    p.pinned(100 * MIB);
    p.context(1);
    p.alloc(200 * MIB);
    p.set_context(CONTEXT);
    p.failing(OutOfMemory).alloc_at(0, 500 * MIB, Memory::Device);
    let details = p.finds(RULE).details;
    assert!(details["bytes"] == 500 * MIB && details["live_bytes"] == 17 * MIB, "{details:#}");
    assert!(details["holders"][0]["count"] == 2 && details["holders"][1]["bytes"] == MIB, "{details:#}");
}

#[test]
fn a_missing_kernel_names_its_module_and_a_failed_load_its_log() {
    let mut p = Program::new();
    p.call("cuModuleLoad", Op::ModuleLoad { module: 5, library: false, path: Some("nn.ptx"), log: None });
    p.failing(NotFound).call("cuModuleGetFunction", Op::FunctionGet { function: 0, module: 5, name: "fast" });
    p.failing(InvalidHandle).call("cuLaunchKernel", Op::Launch(Launch::default()));
    assert_eq!(p.finds(RULE).notes[1], "the module is nn.ptx, from `cuModuleLoad` (call 3)");

    let mut p = Program::new();
    let load = Op::ModuleLoad { module: 0, library: false, path: None, log: Some("line 3: no such register") };
    p.failing(InvalidPtx).call("cuModuleLoadDataEx", load);
    p.failing(InvalidHandle).call("cuModuleGetFunction", Op::FunctionGet { function: 0, module: 0, name: "f" });
    assert_eq!(p.finds(RULE).notes[0], "JIT log: line 3: no such register");
}

#[test]
fn a_refused_launch_is_set_against_the_limit_that_it_broke() {
    let limit = |grid, block, shared_bytes, own: Option<(u32, u32)>| {
        let mut p = Program::new();
        let function = p.kernel("scale", &[]);
        if let Some((threads_per_block, dynamic_shared_bytes)) = own {
            p.fact(Fact::KernelLimits { handle: function, threads_per_block, dynamic_shared_bytes });
        }
        let launch = Launch { function, grid, block, shared_bytes, ..Launch::default() };
        p.failing(InvalidValue).call("cuLaunchKernel", Op::Launch(launch));
        p.finds(RULE).notes[1..].join("|")
    };
    assert_eq!(limit([1; 3], [64, 32, 1], 0, None), "threads in a block: 2048, above the limit of 1024");
    assert_eq!(limit([1; 3], [1, 1, 65], 0, None), "block size in z: 65, above the limit of 64");
    assert_eq!(limit([1, 65536, 1], [1; 3], 0, None), "grid size in y: 65536, above the limit of 65535");
    assert_eq!(limit([0, 1, 1], [1; 3], 0, None), "every size of the grid and the block must be at least 1");
    let own = Some((256, 60000));
    assert_eq!(limit([1; 3], [512, 1, 1], 60000, own), "threads in a block: 512, above this kernel's limit of 256");
    assert!(limit([1; 3], [1; 3], 60001, own).ends_with("60001, above this kernel's limit of 60000"));
}

#[test]
fn the_shims_wait_pins_a_fault_on_one_launch_even_if_the_program_never_sees_it() {
    for is_seen in [false, true] {
        let mut p = Program::new();
        for (name, code) in [("before", 0), ("guilty", 700)] {
            p.kernel(name, &[]);
            p.fact(Fact::LaunchWaited { code });
            p.launch(name, 0, &[]);
        }
        is_seen.then(|| p.failing(IllegalAddress).sync_context());
        let finding = p.finds("illegal-address");
        assert_eq!((&*finding.message, finding.count), ("kernel `guilty` faulted with IllegalAddress (700)", 1));
        assert_eq!(finding.details["pinned"], true);
    }
}

#[test]
fn a_launch_that_the_shim_waited_for_is_no_suspect_and_explains_no_later_fault() {
    let mut p = Program::new();
    let old = p.alloc(64);
    p.free(old);
    for (name, code, argument) in [("stale", 0, old), ("guilty", 700, 0)] {
        p.kernel(name, &[8]);
        p.fact(Fact::LaunchWaited { code });
        p.launch(name, 0, &[argument]);
    }
    assert_eq!(p.report().findings.len(), 2);
}
