// Streams and events, whose handles are the driver's.
#include "runtime.h"

extern "C" {

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return call(DRIVER(cuStreamCreate), stream, flags);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return call(DRIVER(cuStreamCreateWithPriority), stream, flags, priority);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return call(DRIVER(cuStreamDestroy), stream); }

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) {
    return call(DRIVER(cuStreamGetPriority), stream, priority);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return call(DRIVER(cuStreamQuery), stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return call(DRIVER(cuStreamSynchronize), stream); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return call(DRIVER(cuStreamWaitEvent), stream, event, flags);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
    return call(DRIVER(cuLaunchHostFunc), stream, function, data);
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return call(DRIVER(cuEventCreate), event, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return call(DRIVER(cuEventDestroy), event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return call(DRIVER(cuEventRecord), event, stream);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    return call(DRIVER(cuEventRecordWithFlags), event, stream, flags);
}

// These two need no context: a watchdog thread that calls them must not get one on device 0.
cudaError_t cudaEventQuery(cudaEvent_t event) { return report(DRIVER(cuEventQuery)(event)); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return report(DRIVER(cuEventSynchronize)(event)); }

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return call(DRIVER(cuEventElapsedTime), milliseconds, start, end);
}
}
