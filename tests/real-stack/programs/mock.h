// What the generated mock driver and its generated caller share. The caller notes each argument
// before a call, and the mock compares what arrives with the notes.
#pragma once
#include "driver_api.h"

enum kind { POINTER, COUNT, BITS };

void mock_begin(int argc, char **argv);
void mock_expect(const char *function, int index);
void mock_make(void *argument, size_t size, enum kind kind);
void mock_returned(int code);
int mock_end(void);

int mock_enter(const char *function);
void mock_check(const void *argument, size_t size);
int mock_code(void);

// A small integer or a size_t may be the length of an array that another argument points to.
#define GCC_INTEGER_CLASS 1
#define GCC_POINTER_CLASS 5
#define KIND(x, is_size)                                                             \
    (__builtin_classify_type(x) == GCC_POINTER_CLASS ? POINTER                       \
     : __builtin_classify_type(x) == GCC_INTEGER_CLASS && (is_size || sizeof x <= 4) \
         ? COUNT                                                                     \
         : BITS)
#define MAKE(x, is_size) mock_make((void *)&x, sizeof x, KIND(x, is_size))
#define CHECK(x) mock_check(&x, sizeof x)
