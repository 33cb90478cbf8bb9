/* Uploads one byte too many, or exactly enough. */
#include "setup.h"

int main(int argc, char **) {
    int faulty = argc > 1;
    static char source[BYTES + 1];
    cuMemcpyHtoD_v2(set_up(), source, BYTES + faulty);
}
