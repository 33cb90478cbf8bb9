// Lends a C program exceptions.
extern "C" void throw_one() { throw 1; }

extern "C" int catches(void (*work)()) {
    try {
        work();
    } catch (int thrown) {
        return thrown;
    }
    return 0;
}
