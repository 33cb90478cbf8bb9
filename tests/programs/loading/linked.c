/* Linked to the driver, and with NEWER to a function that the shim does not know, or with LACKING to one that the
 * driver lacks. */
#include "../driver.h"

int cuNewerThanTheShim(int value);

int main(void) {
    printf("result %d\n", cuInit(7));
#ifdef NEWER
    printf("newer %d\n", cuNewerThanTheShim(1));
#endif
#ifdef LACKING
    printf("lacking %d\n", cuGraphLaunch(NULL, NULL));
#endif
}
