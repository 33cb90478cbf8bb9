/* Prints a line for each signal that it handles and each line that it reads. SIGRTMAX or the end of input ends it.
 * With an argument it first makes a process group of its own. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void handle(int signal) {
    if (signal == SIGRTMAX) _exit(0);
    if (write(1, "signal\n", 7) < 0) _exit(1);
}

int main(int count, char **) {
    struct sigaction action = {.sa_handler = handle, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    int signals[] = {SIGINT, SIGTERM, SIGUSR1, SIGRTMIN, SIGRTMAX};
    for (int index = 0; index < 5; index++) sigaction(signals[index], &action, NULL);
    if (count > 1) setpgid(0, 0);
    alarm(120);
    dprintf(1, "ready\n");
    for (char line[80]; fgets(line, sizeof line, stdin);) dprintf(1, "read %s", line);
}
