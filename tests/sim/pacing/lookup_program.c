/* lookup-program [interposed]: checks that dlsym answers as it would without libgpuslice.so, which is
 * preloaded. No driver is loaded. */
#include "check.h"

#include <dlfcn.h>
#include <string.h>

int chain(void);

static void expect_missing(void *handle, const char *name)
{
    CHECK(dlsym(handle, name) == NULL);
    const char *message = dlerror();
    CHECK(message && strstr(message, name));
}

int main(int argc, char **argv)
{
    CHECK(dlopen("libgpuslice.so", RTLD_LAZY | RTLD_NOLOAD));
    if (argc > 1 && strcmp(argv[1], "interposed") == 0) {
        CHECK(dlsym(RTLD_DEFAULT, "interposer_mark"));
        CHECK(dlsym(RTLD_DEFAULT, "cuLaunchKernel"));
        return 0;
    }
    CHECK(chain() == 21 && chain() == 21);
    CHECK(dlsym(RTLD_NEXT, "chain") == (void *)chain && dlerror() == NULL);
    void *handles[] = {RTLD_DEFAULT, RTLD_NEXT, dlopen(NULL, RTLD_NOW), dlopen("libc.so.6", RTLD_NOW)};
    for (size_t i = 0; i < sizeof handles / sizeof handles[0]; i++) {
        expect_missing(handles[i], "cuLaunchKernel");
        expect_missing(handles[i], "cuGetProcAddress_v2");
        expect_missing(handles[i], "no_such_function");
    }
    return 0;
}
