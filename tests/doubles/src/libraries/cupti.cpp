// CUPTI, which traces nothing, so that PyTorch's profiler records the host alone. NVIDIA's crashes on the doubles.
#include <cstdint>

namespace {

constexpr int SUCCESS = 0;
constexpr int NOT_INITIALIZED = 15;

} // namespace

extern "C" {

int cuptiGetVersion(uint32_t *version) {
    *version = 130200;
    return SUCCESS;
}

int cuptiGetResultString(int, const char **text) {
    *text = "the CUPTI double traces nothing";
    return SUCCESS;
}

int cuptiSubscribe(void **, void *, void *) { return NOT_INITIALIZED; }

int cuptiActivityRegisterCallbacks(void *, void *) { return SUCCESS; }

int cuptiActivityRegisterTimestampCallback(void *) { return SUCCESS; }

int cuptiActivityEnable(int) { return SUCCESS; }

int cuptiActivityDisable(int) { return SUCCESS; }

int cuptiActivityEnableRuntimeApi(uint32_t, uint8_t) { return SUCCESS; }

int cuptiActivityEnableDriverApi(uint32_t, uint8_t) { return SUCCESS; }

int cuptiActivityPushExternalCorrelationId(int, uint64_t) { return SUCCESS; }

int cuptiActivityPopExternalCorrelationId(int, uint64_t *) { return SUCCESS; }
}
