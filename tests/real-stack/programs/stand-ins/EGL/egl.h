// Stands in for the EGL header: only the types that the driver API passes.
typedef int EGLint;
