/* LTTng-UST's events for the entry and the exit of one driver function. It includes this file several times. */
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER cuvet_benchmark
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "tracepoints.h"

#if !defined(TRACEPOINTS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define TRACEPOINTS_H
#include <lttng/tracepoint.h>

LTTNG_UST_TRACEPOINT_EVENT(cuvet_benchmark, entry,
                           LTTNG_UST_TP_ARGS(uint64_t, dst, uint64_t, src, uint64_t, bytes, uint64_t, stream),
                           LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(uint64_t, dst, dst)
                                               lttng_ust_field_integer(uint64_t, src, src)
                                               lttng_ust_field_integer(uint64_t, bytes, bytes)
                                               lttng_ust_field_integer(uint64_t, stream, stream)))
LTTNG_UST_TRACEPOINT_EVENT(cuvet_benchmark, exit, LTTNG_UST_TP_ARGS(int, code),
                           LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(int, code, code)))
#endif

#include <lttng/tracepoint-event.h>
