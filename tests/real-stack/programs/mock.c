// The fixed part of the mock driver. Prints one line for each thing that went wrong, and one for
// each function that was called without the caller asking for it.
#include "mock.h"

#include <stdio.h>
#include <string.h>

enum { MAX_ARGUMENTS = 32, MAX_ARGUMENT_BYTES = 256, FIRST_FAILING_CODE = 2000 };

// Pointer arguments differ, but overlap: nothing may write here.
static _Alignas(64) unsigned char zeros[4 << 20];
static unsigned char notes[MAX_ARGUMENTS][MAX_ARGUMENT_BYTES];
static const char *expected = "";
static int succeed, huge_counts, function_index, made, checked, entered;

void mock_begin(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        succeed |= !strcmp(argv[i], "succeed");
        huge_counts |= !strcmp(argv[i], "huge-counts");
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
}

void mock_expect(const char *function, int index) {
    expected = function;
    function_index = index;
    made = checked = entered = 0;
    // After a crash, the last of these names the function.
    fprintf(stderr, "calling %s\n", function);
}

void mock_make(void *argument, size_t size, enum kind kind) {
    unsigned char *note = notes[made];
    size_t serial = (size_t)function_index * MAX_ARGUMENTS + made;
    if (kind == POINTER) {
        void *pointer = zeros + 64 * serial;
        memcpy(note, &pointer, size);
    } else if (kind == COUNT && !huge_counts) {
        uint64_t count = 1 + made + function_index % 64;
        memcpy(note, &count, size);
    } else {
        // No byte is 0 or above 120, so each one matters and no float is a NaN.
        for (size_t i = 0; i < size; i++) note[i] = 1 + (function_index + 7 * made + 11 * i) % 120;
    }
    memcpy(argument, note, size);
    made++;
}

int mock_enter(const char *function) {
    if (strcmp(function, expected)) {
        printf("extra %s\n", function);
        return 0;
    }
    checked = 0;
    entered++;
    return 1;
}

void mock_check(const void *argument, size_t size) {
    if (memcmp(argument, notes[checked], size)) printf("wrong argument %d of %s\n", checked, expected);
    checked++;
}

int mock_code(void) { return succeed ? 0 : FIRST_FAILING_CODE + function_index; }

void mock_returned(int code) {
    if (entered != 1) printf("wrong number of calls of %s: %d\n", expected, entered);
    if (code != mock_code()) printf("wrong result of %s: %d\n", expected, code);
    printf("called %s %d\n", expected, mock_code());
    expected = "";
}

int mock_end(void) {
    for (size_t i = 0; i < sizeof zeros; i++) {
        if (zeros[i]) {
            printf("wrong byte behind a pointer argument, at %zu\n", i);
            break;
        }
    }
    return 0;
}
