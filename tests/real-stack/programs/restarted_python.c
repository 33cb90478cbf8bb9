/* Runs one script under each name that it is given, each time in an interpreter that it starts anew. */
#include <stdio.h>

void Py_Initialize(void);
void Py_Finalize(void);
int PyRun_SimpleStringFlags(const char *source, void *flags);

int main(int count, char **names) {
    for (int index = 1; index < count; index++) {
        char source[256];
        snprintf(source, sizeof source,
                 "import ctypes\n"
                 "exec(compile('ctypes.CDLL(\"libcuda.so.1\").cuMemFree_v2(None)', '%s', 'exec'))",
                 names[index]);
        Py_Initialize();
        if (PyRun_SimpleStringFlags(source, NULL)) return 1;
        Py_Finalize();
    }
    return 0;
}
