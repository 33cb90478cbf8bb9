use crate::program::*;
use cuvet_analyzer::Level;
use cuvet_traces::CudaErrorKind::*;
use cuvet_traces::{Launch, Memory, Op};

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
fn a_second_free_is_a_failed_call() {
    let mut p = Program::new();
    let device = p.alloc(64);
    p.free(device);
    p.failing(InvalidValue).free(device);
    p.failing(InvalidValue).free(device);
    assert_eq!(p.finds(RULE).count, 2);
}

#[test]
fn an_error_that_kills_the_context_denies_and_names_the_kernel() {
    for error in [AssertError, IllegalInstruction, MisalignedAddress, LaunchFailed] {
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
