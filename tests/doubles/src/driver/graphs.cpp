// Stream capture and graphs. A launched graph takes the time of its operations, and moves no bytes.
#include "timeline.h"
#include <utility>

struct CUgraphExec_st {
    size_t operations;
};

extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    std::swap(thread_mode, *mode);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    if (timeline::capture_of(stream).graph != nullptr) {
        return CUDA_ERROR_ILLEGAL_STATE;
    }
    const std::scoped_lock lock(state_mutex);
    static cuuint64_t last_id;
    const timeline::Capture capture = {.id = ++last_id, .graph = new CUgraph_st};
    timeline::stream_of(stream).end.capture = std::make_shared<timeline::Capture>(capture);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    if (timeline::capture_of(stream).graph == nullptr) {
        return CUDA_ERROR_ILLEGAL_STATE;
    }
    const std::scoped_lock lock(state_mutex);
    *graph = std::exchange(timeline::stream_of(stream).end.capture->graph, nullptr);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **dependencies, const CUgraphEdgeData **edges, size_t *count) {
    const timeline::Capture capture = timeline::capture_of(stream);
    if (capture.graph == nullptr) {
        *status = CU_STREAM_CAPTURE_STATUS_NONE;
        return CUDA_SUCCESS;
    }
    *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    set_if_given(id, capture.id);
    set_if_given(graph, capture.graph);
    set_if_given(dependencies, nullptr);
    set_if_given(edges, nullptr);
    set_if_given(count, 0U);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return cuStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

// Nodes can be counted, but they have no handles.
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    if (nodes != nullptr) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    *count = graph->operations;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    *executable = new CUgraphExec_st{graph->operations};
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    timeline::enqueue(stream, executable->operations);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    delete graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    delete executable;
    return CUDA_SUCCESS;
}
}
