#include "../driver.h"

int release(Address block) {
    return cuMemFree_v2(block) != 0; /* the free */
}
