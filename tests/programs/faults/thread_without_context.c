/* A new thread launches and waits with no context, or makes one current first. */
#include "setup.h"
#include <pthread.h>

static Address words;

static void *work(void *context) {
    if (context) CHECK(cuCtxSetCurrent(context));
    step(words);
    cuCtxSynchronize();
    return NULL;
}

int main(int argc, char **) {
    int faulty = argc > 1;
    words = set_up();
    Handle context;
    CHECK(cuCtxGetCurrent(&context));
    pthread_t worker;
    CHECK(pthread_create(&worker, NULL, work, faulty ? NULL : context));
    CHECK(pthread_join(worker, NULL));
}
