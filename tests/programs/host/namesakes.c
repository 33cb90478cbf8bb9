/* A library whose function and variable have the names of the C library's. */
#ifdef LIBRARY
int wait = 7;

double times(double a, double b, long c, long d, long e, long f, long g, long h, long i, long j) {
    return a * b + c + d + e + f + g + h + i + j;
}
#else
int printf(const char *, ...);
double times(double, double, long, long, long, long, long, long, long, long);
extern int wait;

int main(void) { printf("%g %d\n", times(1.5, 4, 1, 2, 3, 4, 5, 6, 7, 8), wait); }
#endif
