/* What the files of the libcuda stand-in share. Every C file in this folder is part of it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int CUresult;
typedef int CUdevice;
typedef uint64_t CUdeviceptr;
typedef struct sim_context *CUcontext;

enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_INVALID_DEVICE = 101,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_OPERATING_SYSTEM = 304,
    CUDA_ERROR_INVALID_HANDLE = 400,
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_UNKNOWN = 999,
};

struct sim_context {
    CUdevice device; /* the CUDA ordinal */
    unsigned gpu;    /* the physical GPU, in PCI order */
    uint32_t channel;
    void *semaphores;
    size_t stack_bytes;
    CUdeviceptr stack;
};

/* The calling thread's context, or NULL. */
CUcontext sim_current_context(void);

struct sim_entry {
    const char *name;
    void (*function)(void);
    int since;
    bool per_thread;
};

/* Starts the definition of the exported function `symbol`, and makes it cuGetProcAddress's answer
 * for `name` from CUDA version `since` on. The linker gathers the entries, so there is no list:
 *
 *     CUDA_ENTRY(cuMemFree, cuMemFree_v2, 3020, CUdeviceptr pointer) { ... }
 */
#define CUDA_ENTRY(name, symbol, since, ...) SIM_ENTRY(name, symbol, since, false, __VA_ARGS__)

/* The same for a _ptsz or _ptds variant, chosen when the per-thread default stream is asked for. */
#define CUDA_PER_THREAD_ENTRY(name, symbol, since, ...) SIM_ENTRY(name, symbol, since, true, __VA_ARGS__)

#define SIM_ENTRY(name, symbol, since, per_thread, ...)                                                      \
    __attribute__((visibility("default"))) CUresult symbol(__VA_ARGS__);                                     \
    __attribute__((used, section("sim_entries"),                                                             \
                   aligned(8))) static const struct sim_entry entry_##symbol = {                             \
        #name, (void (*)(void))(symbol), since, per_thread};                                                 \
    CUresult symbol(__VA_ARGS__)
