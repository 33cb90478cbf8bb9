/* Stands for a library that makes its system calls past the C library, as liburing does. */
#ifdef LIBRARY
#include <sys/syscall.h>

long read_directly(long file, volatile void *to, long bytes) {
    long result;
    __asm__ volatile("syscall" : "=a"(result) : "a"(SYS_read), "D"(file), "S"(to), "d"(bytes) : "rcx", "r11", "memory");
    return result;
}
#else
#include "kit.h"
#include <dlfcn.h>

/* The library comes while one copy is under way, and before another. */
static void read_beside_copies(void) {
    int ends[2];
    REQUIRE(pipe(ends) == 0 && write(ends[1], "12345678", 8) == 8);
    download(pinned);
    long (*read_directly)(long, volatile void *, long) = dlsym(dlopen("./liburing.so.2", RTLD_NOW), "read_directly");
    printf("%ld\n", read_directly(ends[0], pinned + WORDS, 4));
    download(pinned);
    printf("%ld\n", read_directly(ends[0], pinned + WORDS, 4));
}

int main(int argc, char **argv) { return run_case(&(Case){"read", read_beside_copies}, 1, argc, argv); }
#endif
