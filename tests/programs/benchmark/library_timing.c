/* Makes argv[1] calls of the mock cuBLAS. */
#include "../libraries/api.h"

int main(int, char **argv) {
    for (long count = atol(argv[1]); count > 0; count--) cublasSgemm_v2(&count, 0);
}
