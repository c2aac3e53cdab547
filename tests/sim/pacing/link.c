/* Built twice, as two links of a chain of libraries that define the same function. */
#include <dlfcn.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED int chain(void);

/* The digits of this link and of all that follow it. */
int chain(void)
{
    int (*next)(void) = dlsym(RTLD_NEXT, "chain");
    return next ? next() * 10 + DIGIT : DIGIT;
}

__attribute__((constructor)) static void probe_for_driver(void)
{
    (void)dlsym(RTLD_DEFAULT, "cuLaunchKernel");
}
