/* A program's table of cases. Each is a function, and one with a twin has a fault if a second argument follows. */
#pragma once
#include "kit.h"

#define TWIN(name) {#name, name, 1}
#define ALONE(name) {#name, name, 0}

typedef struct {
    const char *name;
    void (*run)(void);
    int has_twin;
} Case;

/* The one that the first argument names, in a table that ends with an empty row. With no argument, lists those that
   have a twin, and exits. */
static inline const Case *chosen_case(const Case *cases, int count, char **words) {
    for (; cases->name; cases++) {
        if (count == 1 && cases->has_twin) puts(cases->name);
        if (count > 1 && strcmp(cases->name, words[1]) == 0) return cases;
    }
    exit(count > 1);
}
