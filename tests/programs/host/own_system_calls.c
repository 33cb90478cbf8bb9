/* Makes a system call past the C library, in the program or in a library, with its number fixed or given. */
#include <sys/syscall.h>

#ifdef XNNPACK
#include <unistd.h>
long call_directly(long number, long file, volatile void *to, long bytes) { return syscall(number, file, to, bytes); }
#define call_directly xnn_syscall
#endif

#ifndef LOADER
/* A constant nearby says nothing of what the next function is given. */
long usual_number(void) { return SYS_futex; }

long call_directly(long number, long file, volatile void *to, long bytes) {
    long result;
    __asm__ volatile("syscall" : "=a"(result) : "a"(NUMBER), "D"(file), "S"(to), "d"(bytes) : "rcx", "r11", "memory");
    (void)number;
    return result;
}
#endif

#ifndef LIBRARY
#include "kit.h"
#include <dlfcn.h>

/* A library comes while one copy is under way, and before another. */
static void read_beside_copies(void) {
    int ends[2];
    REQUIRE(pipe(ends) == 0 && write(ends[1], "12345678", 8) == 8);
    download(pinned);
#ifdef LOADER
    long (*call_directly)(long, long, volatile void *, long) = dlsym(dlopen("./libown.so", RTLD_NOW), "call_directly");
#endif
    printf("%d\n", call_directly(SYS_read, ends[0], pinned + WORDS, 4) > 0);
    download(pinned);
    printf("%d\n", call_directly(SYS_read, ends[0], pinned + WORDS, 4) > 0);
}

int main(int argc, char **argv) { return run_case(&(Case){"read", read_beside_copies}, 1, argc, argv); }
#endif
