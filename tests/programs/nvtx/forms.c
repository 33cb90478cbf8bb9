/* Every form of NVTX range and mark, and no CUDA call. With LIBRARY, a second copy of NVTX for the program to link. */
#include "api.h"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define EVENT(type, member, value) \
    (&(nvtxEventAttributes_t){.version = NVTX_VERSION, .size = sizeof(nvtxEventAttributes_t), \
                              .messageType = NVTX_MESSAGE_TYPE_##type, .message.member = value})

int pop_in_library(void);

#ifdef LIBRARY
__attribute__((constructor)) static void load(void) { nvtxMarkA("constructor"); }

int pop_in_library(void) { return nvtxDomainRangePop(nvtxDomainCreateW(L"solver")); }
#else
static void *end(void *id) {
    nvtxRangeEnd(*(nvtxRangeId_t *)id);
    return NULL;
}

int main(void) {
    nvtxMarkW(L"wide \u00e9");
    nvtxMarkEx(EVENT(ASCII, ascii, "bad \xff"));
    nvtxMarkA(NULL);
    nvtxMarkEx(EVENT(REGISTERED, registered, (nvtxStringHandle_t)-1));

    nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
    nvtxStringHandle_t registered = nvtxDomainRegisterStringA(domain, "registered");
    printf("%d", nvtxRangePushA("outer"));
    printf(" %d", nvtxDomainRangePushEx(domain, EVENT(REGISTERED, registered, registered)));
    printf(" %d", nvtxRangePushW(L"middle"));
    printf(" %d", nvtxRangePushEx(EVENT(UNICODE, unicode, L"inner")));
    printf(" %d", pop_in_library());
    for (int pop = 0; pop < 4; pop++) printf(" %d", nvtxRangePop());
    fflush(stdout);

    nvtxRangeId_t first = nvtxRangeStartA("first"), second = nvtxRangeStartW(L"second");
    nvtxRangeId_t third = nvtxRangeStartEx(EVENT(ASCII, ascii, "third"));
    registered = nvtxDomainRegisterStringW(domain, L"fourth");
    nvtxRangeId_t fourth = nvtxDomainRangeStartEx(domain, EVENT(REGISTERED, registered, registered));
    pthread_t thread;
    pthread_create(&thread, NULL, end, &first);
    pthread_join(thread, NULL);
    nvtxRangeEnd(third);
    nvtxRangeEnd(second);
    nvtxDomainRangeEnd(domain, fourth);

    if (fork() == 0) {
        nvtxDomainMarkEx(domain, EVENT(REGISTERED, registered, registered));
        raise(SIGKILL);
    }
    wait(NULL);
}
#endif
