// The device clock. No thread plays the device: a stream only knows the time at which its last operation will end.
// These functions take state_mutex themselves.
#pragma once
#include "driver.h"
#include <chrono>
#include <memory>

namespace timeline {

using Clock = std::chrono::steady_clock;

struct Capture {
    cuuint64_t id;
    // Null once the capture has ended, which ends it for all streams that joined.
    CUgraph graph;
};

// What recording an event takes from a stream.
struct Position {
    Clock::time_point time;
    std::shared_ptr<Capture> capture;
};

} // namespace timeline

struct CUstream_st {
    CUdevice device = 0;
    unsigned flags = CU_STREAM_DEFAULT;
    int priority = 0;
    timeline::Position end;
};

// A graph runs as a chain, so its length is all that matters.
struct CUgraph_st {
    size_t operations = 0;
};

namespace timeline {

// The stream behind a handle, which may be that of a default stream. The caller holds state_mutex.
CUstream_st &stream_of(CUstream handle);

// Adds operations to the stream. Returns false if a capture takes them instead.
bool enqueue(CUstream stream, size_t operations = 1);
// Where the stream's next operation would start: never in the past.
Position record(CUstream stream);
// Makes the stream's later work wait for the position, and join its capture if it has one.
void wait_in_stream(CUstream stream, const Position &position);
// The capture that the stream is in, or one with no graph.
Capture capture_of(CUstream stream);

CUresult query(const Position &position);
CUresult wait(const Position &position);
void wait_for_device(CUdevice device);

} // namespace timeline
