/* The code of library.c, so that only the file tells the two apart. */
#include "../driver.h"

int release(Address block) {
    return cuMemFree_v2(block) != 0; /* the free */
}
