use crate::program::*;
use cuvet_traces::CudaErrorKind::*;
use cuvet_traces::Op;

const RULE: &str = "invalid-handle";

/// Makes and destroys an object, and returns a call that uses it.
type Stale = fn(&mut Program) -> Op<'static>;

const STALE: [(&str, Stale); 7] = [
    ("stream", |p| {
        let stream = p.stream();
        p.call("cuStreamDestroy_v2", Op::StreamDestroy { stream });
        Op::StreamSynchronize { stream }
    }),
    ("event", |p| {
        let event = p.event();
        p.call("cuEventDestroy_v2", Op::EventDestroy { event });
        Op::StreamWaitEvent { stream: 0, event, flags: 0 }
    }),
    ("module", |p| {
        let (module, _) = p.module(false);
        p.call("cuModuleUnload", Op::ModuleUnload { module });
        Op::ModuleUnload { module }
    }),
    ("function", |p| {
        let (module, kernel) = p.module(true);
        p.call("cuKernelGetFunction", Op::KernelFunction { kernel, function: 9 });
        p.call("cuLibraryUnload", Op::ModuleUnload { module });
        Op::Launch(cuvet_traces::Launch { function: 9, ..Default::default() })
    }),
    ("graph", |p| {
        let graph = p.graph();
        p.call("cuGraphDestroy", Op::GraphDestroy { graph });
        Op::GraphInstantiate { exec: 0, graph, flags: 0 }
    }),
    ("executable graph", |p| {
        let graph = p.graph();
        let exec = p.instantiate(graph);
        p.call("cuGraphExecDestroy", Op::GraphExecDestroy { exec });
        Op::GraphLaunch { exec, stream: 0 }
    }),
    ("context", |p| {
        let context = p.context(0);
        p.call("cuCtxDestroy_v2", Op::ContextDestroy { context });
        Op::ContextPush { context }
    }),
];

#[test]
fn a_destroyed_object_is_found_unless_the_driver_took_it_from_the_runtime() {
    for (object, stale) in STALE {
        for (error, is_runtime) in [(InvalidHandle, false), (InvalidHandle, true), (Success, false), (Success, true)] {
            let mut p = Program::new();
            is_runtime.then(|| p.use_private_tables());
            let op = stale(&mut p);
            p.failing(error).call("cuUse", op);
            if (error, is_runtime) == (Success, true) {
                p.finds_nothing();
            } else {
                assert_eq!(p.finds(RULE).details["object"], object);
            }
        }
    }
}

#[test]
fn all_that_died_with_a_context_is_one_finding() {
    let mut p = Program::new();
    let (stream, event, (_, function)) = (p.stream(), p.event(), p.module(false));
    p.call("cuDevicePrimaryCtxRelease_v2", Op::PrimaryRelease { device: 0 });
    p.failing(ContextIsDestroyed).sync(stream);
    p.failing(InvalidHandle).sync_event(event);
    p.failing(InvalidHandle).launch_handle(function, 0);
    p.failing(ContextIsDestroyed).alloc(64);
    let finding = p.finds(RULE);
    assert_eq!(
        (&*finding.message, finding.count),
        ("`cuStreamSynchronize` uses stream 0x1010, whose context is destroyed", 4)
    );
}

#[test]
fn reused_default_and_unknown_handles_are_fine() {
    let mut p = Program::new();
    for _ in 0..3 {
        p.call("cuStreamCreate", Op::StreamCreate { stream: 8, non_blocking: true, priority: 0, green: 0 });
        p.call("cuModuleLoadData", Op::ModuleLoad { module: 16, library: false, path: None, log: None });
        p.call("cuModuleGetFunction", Op::FunctionGet { function: 24, module: 16, name: "scale" });
        [0, 1, 2, 8, 0xdead0].into_iter().for_each(|stream| p.launch_handle(24, stream));
        p.call("cuStreamDestroy_v2", Op::StreamDestroy { stream: 8 });
        // A value that was a stream's may become an event's.
        p.call("cuEventCreate", Op::EventCreate { event: 8, flags: 0 });
        p.record(8, 0);
        p.call("cuModuleUnload", Op::ModuleUnload { module: 16 });
    }
    p.finds_nothing();
}

#[test]
fn a_primary_context_comes_back_and_a_library_outlives_it() {
    let mut p = Program::new();
    let (_, kernel) = p.module(true);
    p.call("cuDevicePrimaryCtxReset_v2", Op::PrimaryReset { device: 0 });
    p.set_context(0);
    p.set_context(CONTEXT);
    p.call("cuDevicePrimaryCtxRetain", Op::PrimaryRetain { context: CONTEXT, device: 0 });
    let stream = p.stream();
    p.launch_handle(kernel, stream);
    p.finds_nothing();
}

#[test]
fn a_refused_null_is_found_unless_its_making_failed() {
    let mut p = Program::new();
    p.failing(InvalidHandle).record(0, 0);
    assert_eq!(p.finds(RULE).message, "`cuEventRecord` is given a null event");
    let mut p = Program::new();
    p.failing(OutOfMemory).call("cuEventCreate", Op::EventCreate { event: 0, flags: 0 });
    p.failing(InvalidHandle).wait_event(0, 0);
    assert_eq!(p.finds("failed-call").details["later_failures"], 1);
}

#[test]
fn the_runtime_may_find_its_context_reset_and_start_again() {
    let mut p = Program::new();
    p.use_private_tables();
    p.call("cuDevicePrimaryCtxReset_v2", Op::PrimaryReset { device: 0 });
    p.failing(ContextIsDestroyed).sync_context();
    p.call("cuDevicePrimaryCtxRetain", Op::PrimaryRetain { context: CONTEXT, device: 0 });
    p.sync_context();
    p.finds_nothing();
}
