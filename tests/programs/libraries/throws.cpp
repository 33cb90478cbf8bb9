// An exception leaves a library's call, and the program goes on.
extern "C" {
int cuInit(unsigned);
int cuDriverGetVersion(int *);
int cublasSetLoggerCallback(void (*)());
}

int main() {
    try {
        cublasSetLoggerCallback([] { throw cuInit(0); });
    } catch (int version) {
        return cuDriverGetVersion(&version);
    }
    return 1;
}
