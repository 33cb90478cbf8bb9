/* Makes a call, prints its process id, and waits for the end of its input. With `late` it has made none yet.
 * With `orphan` it waits for its parent to end, prints the new one's id, and is then terminated. */
#include "../driver.h"
#include <signal.h>
#include <unistd.h>

int main(int count, char **argv) {
    const char *how = count > 1 ? argv[1] : "";
    alarm(120);
    signal(SIGINT, SIG_DFL), signal(SIGHUP, SIG_DFL);
    if (!strcmp(how, "orphan")) {
        pid_t parent = getpid();
        if (fork() > 0) return 0;
        while (getppid() == parent) usleep(1000);
        cuInit(7), dprintf(1, "%d\n", getppid()), raise(SIGTERM);
    }
    if (strcmp(how, "late")) cuInit(7);
    if (!strcmp(how, "allocate")) cuMemAlloc_v2(&(Address){0}, 8);
    dprintf(1, "%d\n", getpid());
    while (getchar() != EOF) continue;
}
