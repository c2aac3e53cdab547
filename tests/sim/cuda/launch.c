/* Kernel launches. Any address but NULL serves as a function. */
#include "stream.h"

#include <dlfcn.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct launch_config {
    unsigned grid[3], block[3], shared_bytes;
    void *stream;
};

static _Atomic unsigned per_thread_launches;

/* For tests: how many launches came through a _ptsz variant. */
__attribute__((visibility("default"))) unsigned sim_per_thread_launches(void);

unsigned sim_per_thread_launches(void)
{
    return per_thread_launches;
}

/* The real driver also calls dlsym while it is being loaded. */
__attribute__((constructor)) static void look_up_own_function(void)
{
    if (!dlsym(RTLD_DEFAULT, "cuLaunchKernel"))
        dlerror();
}

static CUresult launch(const void *function, unsigned microseconds, void *stream, bool per_thread)
{
    per_thread_launches += per_thread;
    return function ? sim_enqueue(stream, per_thread, microseconds * UINT64_C(1000))
                    : CUDA_ERROR_INVALID_HANDLE;
}

#define GEOMETRY unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y, unsigned block_z

#define LAUNCH_ENTRIES(suffix, since, per_thread)                                                            \
    SIM_ENTRY(cuLaunchKernel, cuLaunchKernel##suffix, since, per_thread, void *function, GEOMETRY,           \
              unsigned shared_bytes, void *stream, void **arguments, void **extra)                           \
    {                                                                                                        \
        return launch(function, shared_bytes, stream, per_thread);                                           \
    }                                                                                                        \
    SIM_ENTRY(cuLaunchCooperativeKernel, cuLaunchCooperativeKernel##suffix, 9000, per_thread,                \
              void *function, GEOMETRY, unsigned shared_bytes, void *stream, void **arguments)               \
    {                                                                                                        \
        return launch(function, shared_bytes, stream, per_thread);                                           \
    }                                                                                                        \
    SIM_ENTRY(cuLaunchKernelEx, cuLaunchKernelEx##suffix, 11060, per_thread,                                 \
              const struct launch_config *config, void *function, void **arguments, void **extra)            \
    {                                                                                                        \
        return config ? launch(function, config->shared_bytes, config->stream, per_thread)                   \
                      : CUDA_ERROR_INVALID_VALUE;                                                            \
    }

LAUNCH_ENTRIES(, 4000, false)
LAUNCH_ENTRIES(_ptsz, 7000, true)

/* A variant from a CUDA that does not exist yet. */
CUDA_ENTRY(cuLaunchKernelEx, cuLaunchKernelEx_v99, 99000, void)
{
    return CUDA_SUCCESS;
}
