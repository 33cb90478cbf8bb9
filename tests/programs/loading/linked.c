/* Linked to the driver, and with NEWER to a function that the shim does not know. */
#include "../driver.h"

int cuNewerThanTheShim(int value);

int main(void) {
    printf("result %d\n", cuInit(7));
#ifdef NEWER
    printf("newer %d\n", cuNewerThanTheShim(1));
#endif
}
