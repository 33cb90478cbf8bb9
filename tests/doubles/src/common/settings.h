// The DOUBLES_* variables, which docs/doubles.md describes.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <limits>

namespace settings {

constexpr int MAX_DEVICES = 16;

// A mistyped value ends the process, so that no test passes under the default instead.
inline long read(const char *name, long fallback, long least, long most) {
    const char *text = std::getenv(name);
    if (text == nullptr) {
        return fallback;
    }
    char *end = nullptr;
    const long value = std::strtol(text, &end, 10);
    if (end == text || *end != '\0' || value < least || value > most) {
        std::fprintf(stderr, "doubles: %s must be a whole number from %ld to %ld\n", name, least, most);
        std::_Exit(2);
    }
    return value;
}

inline int device_count() {
    static const long count = read("DOUBLES_DEVICES", 1, 1, MAX_DEVICES);
    return static_cast<int>(count);
}

inline size_t device_bytes() {
    static const size_t mebibytes = read("DOUBLES_MEMORY_MIB", 8192, 1, 128 << 10);
    return mebibytes << 20;
}

inline long kernel_microseconds() {
    static const long microseconds = read("DOUBLES_KERNEL_US", 20, 0, 60'000'000);
    return microseconds;
}

// Negative if a readback of a scalar is to give the memory's own bytes.
inline long scalar() {
    static const long value = read("DOUBLES_SCALAR", 0, -1, std::numeric_limits<long>::max());
    return value;
}

} // namespace settings
