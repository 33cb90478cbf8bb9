/* Tells a Python program how far below its own frame a driver call has written. */
int cuStreamSynchronize(void *stream);

enum { BYTES = 32 << 10, PAINT = 0xa5, RED_ZONE = 128 };

int depth_of_call(void) {
    volatile unsigned char *top;
    __asm__("mov %%rsp, %0" : "=r"(top));
    for (int depth = RED_ZONE; depth <= BYTES; depth++) top[-depth] = PAINT;
    cuStreamSynchronize(0);
    int depth = BYTES;
    while (depth > RED_ZONE && top[-depth] == PAINT) depth--;
    return depth;
}
