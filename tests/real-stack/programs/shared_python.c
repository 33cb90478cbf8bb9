/* The `python` command, as it is built with a shared libpython. */
int Py_BytesMain(int count, char **arguments);

int main(int count, char **arguments) {
    return Py_BytesMain(count, arguments);
}
