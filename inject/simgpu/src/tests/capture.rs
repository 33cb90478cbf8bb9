use super::*;
use crate::capture::*;
use crate::context::cuCtxSynchronize;
use crate::copy::linear::{cuMemcpyDtoDAsync_v2, cuMemcpyHtoDAsync_v2};
use crate::event::*;
use crate::fill::*;
use crate::graph::instance::*;
use crate::graph::*;
use crate::memory::plain::cuMemFree_v2;
use crate::memory::pool::*;
use crate::stream::*;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

fn capturing_stream(mode: u32) -> Handle {
    let stream = get(|out| cuStreamCreate(out, 0));
    ok(cuStreamBeginCapture_v2(stream, mode));
    stream
}

fn end_and_instantiate(stream: Handle, flags: u64) -> Handle {
    let graph = get(|out| cuStreamEndCapture(stream, out));
    get(|out| cuGraphInstantiateWithFlags(out, graph, flags))
}

fn order(earlier: Handle, later: Handle) -> u32 {
    let event = get(|out| cuEventCreate(out, 0));
    ok(cuEventRecord(event, earlier));
    cuStreamWaitEvent(later, event, 0)
}

#[test]
fn captured_work_runs_only_when_the_graph_does() {
    let _session = Session::new();
    let (add, words) = (function(c"add"), upload(&[0, 0]));
    let (origin, side) = (capturing_stream(GLOBAL), get(|out| cuStreamCreate(out, 0)));
    ok(launch_add(add, origin, 2, words, 1));
    ok(order(origin, side));
    assert_eq!(get(|out| cuStreamIsCapturing(side, out)), 1);
    ok(launch_add(add, side, 1, words, 10));
    ok(order(side, origin));
    let graph = get(|out| cuStreamEndCapture(origin, out));
    assert_eq!(get(|out| cuStreamIsCapturing(side, out)), 0);
    assert_eq!(get(|out| cuGraphGetEdges(graph, Out::NULL, Out::NULL, out)), 1);
    assert_eq!(download(words), [0, 0]);

    let instance = get(|out| cuGraphInstantiateWithFlags(out, graph, 0));
    ok(cuGraphDestroy(graph));
    ok(cuGraphLaunch(instance, origin));
    ok(cuGraphLaunch(instance, 0));
    assert_eq!(download(words), [22, 2]);
}

#[test]
fn an_illegal_call_invalidates_the_capture() {
    type Call = fn(Handle, u64) -> u32;
    let calls: [(Call, Error); 7] = [
        (|stream, _| cuStreamSynchronize(stream), Error::STREAM_CAPTURE_UNSUPPORTED),
        (|_, _| cuCtxSynchronize(), Error::STREAM_CAPTURE_UNSUPPORTED),
        (|_, _| code_of(|out| cuMemAlloc_v2(out, 1)), Error::STREAM_CAPTURE_UNSUPPORTED),
        (|_, words| cuMemFree_v2(words), Error::STREAM_CAPTURE_UNSUPPORTED),
        (|_, words| cuMemsetD8_v2(words, 0, 1), Error::STREAM_CAPTURE_IMPLICIT),
        (|stream, _| order(get(|out| cuStreamCreate(out, 0)), stream), Error::STREAM_CAPTURE_ISOLATION),
        (|stream, _| order(capturing_stream(RELAXED), stream), Error::STREAM_CAPTURE_MERGE),
    ];
    let _session = Session::new();
    let words = allocate(4);
    for (call, error) in calls {
        let stream = capturing_stream(GLOBAL);
        fails(call(stream, words), error);
        assert_eq!(get(|out| cuStreamIsCapturing(stream, out)), 2);
        fails(cuMemsetD8Async(words, 0, 1, stream), Error::STREAM_CAPTURE_INVALIDATED);
        fails(code_of(|out| cuStreamEndCapture(stream, out)), Error::STREAM_CAPTURE_INVALIDATED);
        ok(cuStreamSynchronize(stream));
    }
}

#[test]
fn a_relaxed_capture_allows_allocation() {
    let _session = Session::new();
    let stream = capturing_stream(RELAXED);
    ok(cuMemFree_v2(allocate(1)));
    ok(code_of(|out| cuStreamEndCapture(stream, out)));
}

#[test]
fn a_capture_must_begin_and_end_properly() {
    let _session = Session::new();
    let words = allocate(4);
    fails(cuStreamBeginCapture_v2(0, GLOBAL), Error::STREAM_CAPTURE_UNSUPPORTED);
    fails(code_of(|out| cuStreamEndCapture(PER_THREAD, out)), Error::ILLEGAL_STATE);

    let origin = capturing_stream(GLOBAL);
    fails(cuStreamBeginCapture_v2(origin, GLOBAL), Error::ILLEGAL_STATE);
    ok(order(origin, PER_THREAD));
    ok(cuMemsetD8Async_ptsz(words, 0, 1, 0));
    fails(code_of(|out| cuStreamEndCapture(origin, out)), Error::STREAM_CAPTURE_UNJOINED);

    ok(cuStreamBeginCapture_v2(origin, GLOBAL));
    let elsewhere = std::thread::spawn(move || code_of(|out| cuStreamEndCapture(origin, out)));
    fails(elsewhere.join().unwrap(), Error::STREAM_CAPTURE_WRONG_THREAD);
}

#[test]
fn a_captured_allocation_lives_from_its_node_to_its_free() {
    let _session = Session::new();
    let result = allocate(4);
    let stream = capturing_stream(GLOBAL);
    let scratch = get(|out| cuMemAllocAsync(out, 4, stream));
    ok(cuMemsetD32Async(scratch, 8, 1, stream));
    ok(cuMemcpyDtoDAsync_v2(result, scratch, 4, stream));
    ok(cuMemFreeAsync(scratch, stream));
    let instance = end_and_instantiate(stream, 0);
    ok(cuGraphLaunch(instance, stream));
    ok(cuGraphLaunch(instance, stream));
    assert_eq!(download(result), [8]);
    fails(cuMemsetD32_v2(scratch, 0, 1), Error::INVALID_VALUE);

    ok(cuStreamBeginCapture_v2(stream, GLOBAL));
    let kept = get(|out| cuMemAllocAsync(out, 4, stream));
    let instance = end_and_instantiate(stream, 0);
    ok(cuGraphLaunch(instance, stream));
    fails(cuGraphLaunch(instance, stream), Error::INVALID_VALUE);
    ok(cuMemFree_v2(kept));
    fails(cuMemFree_v2(kept), Error::INVALID_VALUE);
}

#[test]
fn replaying_over_freed_memory_is_a_device_fault() {
    let _session = Session::new();
    let words = allocate(4);
    let stream = capturing_stream(GLOBAL);
    ok(cuMemsetD32Async(words, 1, 1, stream));
    let instance = end_and_instantiate(stream, 0);
    ok(cuMemFree_v2(words));
    ok(cuGraphLaunch(instance, stream));
    fails(cuStreamSynchronize(stream), Error::ILLEGAL_ADDRESS);
}

#[test]
fn work_beside_a_capture_spoils_it_unless_the_thread_is_relaxed() {
    let _session = Session::new();
    let (words, event) = (allocate(4), get(|out| cuEventCreate(out, 0)));
    let [captured, side] = [(); 2].map(|()| get(|out| cuStreamCreate(out, NON_BLOCKING)));
    ok(cuMemcpyHtoDAsync_v2(words, [1_u32].as_ptr() as u64, 4, side));
    ok(cuEventRecord(event, side));
    ok(cuCtxSynchronize());
    let calls: [&dyn Fn() -> u32; 6] = [
        &|| code_of(|out| cuMemAlloc_v2(out, 4)),
        &|| cuMemcpyHtoD_v2(words, [1_u32].as_ptr() as u64, 4),
        &|| cuStreamSynchronize(side),
        &|| cuStreamQuery(side),
        &|| cuEventSynchronize(event),
        &|| cuEventQuery(event),
    ];
    for call in calls {
        ok(cuStreamBeginCapture_v2(captured, GLOBAL));
        let mut mode = RELAXED;
        ok(cuThreadExchangeStreamCaptureMode(Out::to(&mut mode)));
        ok(call());
        ok(cuThreadExchangeStreamCaptureMode(Out::to(&mut mode)));
        assert_eq!(get(|out| cuStreamIsCapturing(captured, out)), 1);
        fails(call(), Error::STREAM_CAPTURE_UNSUPPORTED);
        fails(cuStreamEndCapture(captured, Out::NULL), Error::STREAM_CAPTURE_INVALIDATED);
    }
}
