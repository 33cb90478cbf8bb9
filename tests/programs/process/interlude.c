/* Makes a call, runs the shell command argv[1], and makes enough calls for its spool to grow. */
#include "../driver.h"

int main(int, char **argv) {
    CHECK(cuInit(0));
    CHECK(system(argv[1]));
    for (int call = 0; call < 100000; call++) CHECK(cuInit(0));
    puts("done");
}
