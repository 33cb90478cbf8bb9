/* Allocates under each sequence of four of the functions below, again and again in a scattered order. The size is
 * the sequence, as decimal digits from the innermost. Many of the stacks have the same depth and inner frames. */
#include "../driver.h"

enum { LEVELS = 4, KINDS = 4, SEQUENCES = 256 };

static void (*const FUNCTIONS[KINDS])(int, int, size_t);

__attribute__((noipa)) static void descend(int levels, int choices, size_t digits) {
    Address block;
    if (levels) FUNCTIONS[choices % KINDS](levels - 1, choices / KINDS, digits);
    else CHECK(cuMemAlloc_v2(&block, digits));
}

#define PARAMETERS int levels, int choices, size_t digits
#define DESCEND(digit) descend(levels, choices, digits + digit * (size_t[]){1000, 100, 10, 1}[levels])
__attribute__((noipa)) static void via1(PARAMETERS) { DESCEND(1); }
__attribute__((noipa)) static void via2(PARAMETERS) { DESCEND(2); }

/* These two can be unwound only by the frame pointer. What they leave unused holds earlier return addresses. */
static int turn;
__attribute__((noipa)) static void via3(PARAMETERS) {
    char *volatile unused = __builtin_alloca(16 + 16 * (turn % 5));
    DESCEND(3), (void)unused;
}
__attribute__((noipa)) static void via4(PARAMETERS) {
    char *volatile unused = __builtin_alloca(80 - 16 * (turn % 5));
    DESCEND(4), (void)unused;
}

static void (*const FUNCTIONS[KINDS])(PARAMETERS) = {via1, via2, via3, via4};

int main(void) {
    for (turn = 0; turn < 15 * SEQUENCES; turn++) descend(LEVELS, turn * 37 % SEQUENCES, 0);
}
