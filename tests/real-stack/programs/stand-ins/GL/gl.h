// Stands in for the OpenGL header: only the types that the driver API passes.
typedef unsigned int GLuint, GLenum;
