#include <stdlib.h>

int cuInit(unsigned flags);

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (cuInit(atoi(argv[i])) != atoi(argv[i])) return 1;
    return 0;
}
