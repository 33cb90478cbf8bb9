/* Work that misses a capture, and work beside a capture that is meant to. */
#include "kit.h"

static void begin(void) { CHECK(cuStreamBeginCapture_v2(s, RELAXED)); }

CASE(consumer) {
    begin();
    LAUNCH(produce, s, 0, a);
    LAUNCH(accumulate, faulty ? NULL : s, a, b); // consumer
    end_and_replay();
}

CASE(producer) {
    begin();
    LAUNCH(move, faulty ? t : s, a, b); // producer
    LAUNCH(move, s, b, allocate());
    end_and_replay();
}

CASE(cleared_counter) {
    begin();
    cuMemsetD32Async(a, 0, 1, faulty ? NULL : s); // cleared_counter
    LAUNCH(count, s, 0, a);
    end_and_replay();
}

CASE(copy_of_result) {
    Address result = allocate();
    begin();
    LAUNCH(count, s, 0, a);
    LAUNCH(produce, s, 0, result);
    cuMemcpyDtoDAsync_v2(b, result, 128, faulty ? t : s); // copy_of_result
    end_and_replay();
}

CASE(consumer_at_an_offset) {
    begin();
    LAUNCH(produce, s, 0, a);
    LAUNCH(move, faulty ? NULL : s, a + 4, b); // consumer_at_an_offset
    end_and_replay();
}

CASE(never_forked) {
    begin();
    LAUNCH(produce, s, 0, a);
    if (!faulty) cuStreamWaitEvent(t, recorded(s, 0), 0);
    LAUNCH(move, t, a, b); // never_forked
    if (!faulty) cuStreamWaitEvent(s, recorded(t, 0), 0);
    end_and_replay();
}

CASE(empty_graph) {
    begin();
    LAUNCH(produce, faulty ? t : s, 0, a); // empty_graph
    end_and_replay();
}

CASE(unrelated_work) {
    Address other = allocate();
    begin();
    LAUNCH(move, s, a, b);
    LAUNCH(move, t, a, other);
    LAUNCH(produce, NULL, 0, allocate());
    cuMemsetD32Async(b + BYTES / 2, 0, 1, t);
    end_and_replay();
}

CASE(set_up_once) {
    begin();
    Address table = allocate();
    cuMemsetD32Async(table, 1, 32, t);
    cuMemcpyHtoDAsync_v2(a, host, BYTES, t);
    cuStreamSynchronize(t);
    LAUNCH(accumulate, s, table, a);
    end_and_replay();
}

static void *read_old_result(void *unused) {
    CHECK(cuCtxSetCurrent(context) || LAUNCH(move, t, a, b) || cuStreamSynchronize(t));
    return unused;
}

CASE(other_thread) {
    begin();
    LAUNCH(produce, s, 0, a);
    on_thread(read_old_result);
    end_and_replay();
}
