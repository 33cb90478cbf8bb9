/* `children ROUTE COMMAND [VARIABLE=VALUE...]` starts COMMAND by that function of libc, with only those variables, and
 * exits as it did. `raw` is the system call, and `many` adds 2,000 variables. With NAMES_DRIVER it could load CUDA. */
#include "../driver.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *route;
static int is(const char *name) { return !strcmp(route, name); }

static void replace(char *path, char **words, char **variables) {
    if (is("execve") || is("vfork") || is("many")) execve(path, words, variables);
    if (is("execvpe")) execvpe(path, words, variables);
    if (is("execle")) execle(path, path, NULL, variables);
    if (is("fexecve")) fexecve(open(path, O_RDONLY | O_CLOEXEC), words, variables);
    if (is("execveat")) execveat(AT_FDCWD, path, words, variables, 0);
    if (is("raw")) syscall(SYS_execve, path, words, variables);
    if (is("inherit")) execv(path, words);
    environ = variables;
    if (is("execv")) execv(path, words);
    if (is("execvp")) execvp(path, words);
    if (is("execl")) execl(path, path, NULL);
    if (is("execlp")) execlp(path, path, NULL);
    _exit(127);
}

static int start(char *command, char **variables) {
    char *words[] = {command, NULL};
    int status = 127 << 8;
    if (is("system")) return environ = variables, system(command);
    if (is("popen")) return environ = variables, pclose(popen(command, "w"));
    if (is("posix_spawn")) CHECK(posix_spawn(NULL, command, NULL, NULL, words, variables));
    else if (is("posix_spawnp")) CHECK(posix_spawnp(NULL, command, NULL, NULL, words, variables));
    else if ((is("vfork") ? vfork() : fork()) == 0) replace(command, words, variables);
    return wait(&status), status;
}

int main(int count, char **argv) {
    static char *variables[2100];
    route = argv[1];
    memcpy(variables, argv + 3, (count - 3) * sizeof(char *));
    for (int index = 0; is("many") && index < 2000; index++) CHECK(asprintf(&variables[count - 3 + index], "V%d=", index) < 0);
#ifdef NAMES_DRIVER
    if (is("load")) dlopen("libcuda.so.1", RTLD_NOW);
#endif
    int status = start(argv[2], variables);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
