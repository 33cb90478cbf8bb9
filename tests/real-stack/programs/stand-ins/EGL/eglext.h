// Stands in for the EGL extension header: only the types that the driver API passes.
typedef void *EGLImageKHR, *EGLStreamKHR, *EGLSyncKHR;
