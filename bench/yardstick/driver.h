/* Loads the CUDA driver the way the CUDA runtime does: dlopen, then cuGetProcAddress. */
#pragma once
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MIB (1ull << 20)
#define GIB (1ull << 30)

static void *driver;

static void *entry(const char *name)
{
    static CUresult (*lookup)(const char *, void **, int, cuuint64_t, CUdriverProcAddressQueryResult *);
    void *function = NULL;
    if (!lookup)
        lookup = dlsym(driver, "cuGetProcAddress_v2");
    if (lookup(name, &function, CUDA_VERSION, 0, NULL) || !function) {
        fprintf(stderr, "no driver entry %s\n", name);
        exit(2);
    }
    return function;
}

/* CU(cuMemAlloc)(&p, n): the name is looked up unexpanded, the type comes from cuda.h. */
#define CU(name)                                                                                             \
    ({                                                                                                       \
        static __typeof__(&name) f;                                                                          \
        if (!f)                                                                                              \
            f = entry(#name);                                                                                \
        f;                                                                                                   \
    })
#define MUST(call)                                                                                           \
    do {                                                                                                     \
        CUresult r = (call);                                                                                 \
        if (r) {                                                                                             \
            fprintf(stderr, "line %d: CUDA error %d\n", __LINE__, r);                                        \
            exit(2);                                                                                         \
        }                                                                                                    \
    } while (0)

static CUcontext open_gpu(int dlopen_flags)
{
    CUcontext context;
    driver = dlopen("libcuda.so.1", RTLD_NOW | dlopen_flags);
    if (!driver) {
        fprintf(stderr, "%s\n", dlerror());
        exit(2);
    }
    MUST(CU(cuInit)(0));
    MUST(CU(cuDevicePrimaryCtxRetain)(&context, 0));
    MUST(CU(cuCtxSetCurrent)(context));
    return context;
}

static inline CUfunction empty_kernel(void)
{
    CUmodule module;
    CUfunction kernel;
    MUST(CU(cuModuleLoadData)(&module,
                              ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry k(){ret;}\n"));
    MUST(CU(cuModuleGetFunction)(&kernel, module, "k"));
    return kernel;
}

static inline double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}
