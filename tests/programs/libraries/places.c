/* Asks where functions lie, as programs do to find the toolkit. */
#define _GNU_SOURCE
#include "api.h"
#include <dlfcn.h>
#include <link.h>

int main(void) {
    void *functions[] = {cublasCreate_v2, dlsym(RTLD_DEFAULT, "cublasSgemm_v2"), cuInit};
    for (int index = 0; index < 3; index++) {
        Dl_info info, again;
        struct link_map *map;
        if (!dladdr(functions[index], &info) || !dladdr1(functions[index], &again, (void **)&map, RTLD_DL_LINKMAP)) return 1;
        printf("%s %s %d %s\n", info.dli_fname, info.dli_sname, info.dli_saddr == functions[index], map->l_name);
    }
}
