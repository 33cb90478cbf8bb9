#include "timeline.h"
#include "../common/settings.h"
#include <algorithm>
#include <array>
#include <thread>

namespace timeline {
namespace {

struct Device {
    CUstream_st legacy_stream;
    // When the work ends that the legacy stream waits for: that of all streams but the non-blocking ones.
    Clock::time_point blocking_end;
    Clock::time_point end;
};

// Never destroyed, since PyTorch's exit handlers still use streams.
auto &devices = *new std::array<Device, settings::MAX_DEVICES>;

bool is_blocking(const CUstream_st &stream) { return (stream.flags & CU_STREAM_NON_BLOCKING) == 0; }

bool is_capturing(const Position &position) { return position.capture && position.capture->graph != nullptr; }

Clock::time_point next_start(const CUstream_st &stream) {
    const Device &device = devices[stream.device];
    const Clock::time_point start = std::max(stream.end.time, Clock::now());
    if (&stream == &device.legacy_stream) {
        return std::max(start, device.blocking_end);
    }
    return is_blocking(stream) ? std::max(start, device.legacy_stream.end.time) : start;
}

void extend(CUstream_st &stream, Clock::time_point end) {
    Device &device = devices[stream.device];
    stream.end.time = end;
    device.end = std::max(device.end, end);
    if (is_blocking(stream)) {
        device.blocking_end = std::max(device.blocking_end, end);
    }
}

bool is_captured(const Position &position) {
    const std::scoped_lock lock(state_mutex);
    return is_capturing(position);
}

} // namespace

CUstream_st &stream_of(CUstream handle) {
    // The per-thread stream is taken for the legacy one, which orders more than it must.
    if (handle != nullptr && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        return *handle;
    }
    CUstream_st &legacy = devices[current_device()].legacy_stream;
    legacy.device = current_device();
    return legacy;
}

bool enqueue(CUstream stream, size_t operations) {
    const std::scoped_lock lock(state_mutex);
    CUstream_st &queue = stream_of(stream);
    if (is_capturing(queue.end)) {
        queue.end.capture->graph->operations += operations;
        return false;
    }
    extend(queue, next_start(queue) + std::chrono::microseconds(settings::kernel_microseconds() * operations));
    return true;
}

Position record(CUstream stream) {
    const std::scoped_lock lock(state_mutex);
    const CUstream_st &queue = stream_of(stream);
    return {.time = next_start(queue), .capture = queue.end.capture};
}

void wait_in_stream(CUstream stream, const Position &position) {
    const std::scoped_lock lock(state_mutex);
    CUstream_st &queue = stream_of(stream);
    if (is_capturing(position)) {
        queue.end.capture = position.capture;
    } else {
        extend(queue, std::max(queue.end.time, position.time));
    }
}

Capture capture_of(CUstream stream) {
    const std::scoped_lock lock(state_mutex);
    const Position &end = stream_of(stream).end;
    return is_capturing(end) ? *end.capture : Capture{};
}

CUresult query(const Position &position) {
    if (is_captured(position)) {
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    return position.time > Clock::now() ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult wait(const Position &position) {
    if (is_captured(position)) {
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    std::this_thread::sleep_until(position.time);
    return CUDA_SUCCESS;
}

void wait_for_device(CUdevice device) {
    std::unique_lock lock(state_mutex);
    const Clock::time_point end = devices[device].end;
    lock.unlock();
    std::this_thread::sleep_until(end);
}

} // namespace timeline
