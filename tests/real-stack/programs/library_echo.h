/* For a generated caller and its mock libraries. Each argument and result has bytes that depend on its place. */
#include <cuComplex.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { char bytes[128]; } UniqueId;

static inline void fill(void *value, size_t bytes, int place) {
    for (size_t index = 0; index < bytes; index++) ((unsigned char *)value)[index] = 1 + (place * 8 + index) % 251;
}

static inline void check(const void *value, size_t bytes, int place, const char *function) {
    unsigned char expected[sizeof(UniqueId)];
    fill(expected, bytes, place);
    if (memcmp(value, expected, bytes)) exit(printf("%s: value %d was changed\n", function, place));
}

#define FILL(name, place) fill(&name, sizeof name, place)
#define CHECK(name, place) check(&name, sizeof name, place, __func__)
