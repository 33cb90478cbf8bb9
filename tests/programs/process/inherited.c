/* Prints the signal state and descriptors that it was started with; with an argument, then waits to be signalled. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void leave(int signal) { _exit(signal); }

int main(int argc, char **) {
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int signal = 1; signal < 32; signal++) {
        struct sigaction action;
        sigaction(signal, NULL, &action);
        printf("%d%d ", sigismember(&blocked, signal), action.sa_handler == SIG_DFL ? 0 : 1);
        if (argc > 1) sigaction(signal, &(struct sigaction){.sa_handler = leave}, NULL);
    }
    for (int descriptor = 0; descriptor < 8; descriptor++) printf("%d", fcntl(descriptor, F_GETFD) >= 0);
    printf("\n"), fflush(stdout);
    if (argc > 1) sleep(60);
}
