/* Contexts: what they cost, and each thread's stack of them. */
#include "driver.h"

#include <pthread.h>
#include <stdlib.h>

enum { DEEPEST_STACK = 16, LIMIT_STACK_SIZE = 0, RESIDENT_THREADS = 132 * 2048 };

static _Thread_local CUcontext stack[DEEPEST_STACK];
static _Thread_local int depth;

static pthread_mutex_t primaries_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    CUcontext context;
    unsigned references;
} primaries[MOST_GPUS];

CUcontext sim_current_context(void)
{
    return depth > 0 ? stack[depth - 1] : NULL;
}

static void destroy_context(CUcontext context)
{
    free_ranges_of(context);
    if (context->semaphores)
        uvm_unmap(context->semaphores, GPU_PAGE);
    if (context->channel)
        rm_destroy(&driver.rm, driver.rm.gpus[context->gpu].device, context->channel);
    if (sim_current_context() == context)
        depth--;
    free(context);
}

static CUresult furnish(CUcontext context)
{
    static const uint64_t parts_in_mib[] = {2, 2, 64, 4, 32, 2, 412};
    CUresult result = result_of_status(rm_create(&driver.rm, driver.rm.gpus[context->gpu].device,
                                                 CLASS_CHANNEL_GROUP, NULL, &context->channel));
    for (size_t i = 0; result == CUDA_SUCCESS && i < sizeof parts_in_mib / sizeof(uint64_t); i++) {
        struct range part = {.size = parts_in_mib[i] * MIB, .context = context};
        part.start = reserve_addresses(part.size);
        result = block_create(context->gpu, false, part.size, &part.block);
        if (result == CUDA_SUCCESS)
            range_add(part);
    }
    result = result ?: uvm_register_channel(context);
    return result ?: uvm_map(&context->semaphores, GPU_PAGE, true);
}

static CUresult create_context(CUcontext *created, CUdevice device)
{
    CUcontext context = calloc(1, sizeof *context);
    if (!context)
        return CUDA_ERROR_OUT_OF_MEMORY;
    context->device = device;
    context->gpu = driver.gpu_of_device[device];
    CUresult result = furnish(context);
    if (result == CUDA_SUCCESS)
        *created = context;
    else
        destroy_context(context);
    return result;
}

CUDA_ENTRY(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, CUcontext *context, CUdevice device)
{
    CUresult result = check_device(device);
    if (result != CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&primaries_lock);
    if (primaries[device].references == 0)
        result = create_context(&primaries[device].context, device);
    if (result == CUDA_SUCCESS) {
        primaries[device].references++;
        *context = primaries[device].context;
    }
    pthread_mutex_unlock(&primaries_lock);
    return result;
}

CUDA_ENTRY(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, 11000, CUdevice device)
{
    CUresult result = check_device(device);
    if (result != CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&primaries_lock);
    if (primaries[device].references == 0)
        result = CUDA_ERROR_INVALID_CONTEXT;
    else if (--primaries[device].references == 0)
        destroy_context(primaries[device].context);
    pthread_mutex_unlock(&primaries_lock);
    return result;
}

CUDA_ENTRY(cuCtxPushCurrent, cuCtxPushCurrent_v2, 4000, CUcontext context)
{
    if (!context || depth == DEEPEST_STACK)
        return CUDA_ERROR_INVALID_VALUE;
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUDA_ENTRY(cuCtxPopCurrent, cuCtxPopCurrent_v2, 4000, CUcontext *context)
{
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (context)
        *context = stack[depth];
    return CUDA_SUCCESS;
}

CUDA_ENTRY(cuCtxSetCurrent, cuCtxSetCurrent, 4000, CUcontext context)
{
    if (depth > 0)
        depth--;
    return context ? cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

CUDA_ENTRY(cuCtxGetCurrent, cuCtxGetCurrent, 4000, CUcontext *context)
{
    *context = sim_current_context();
    return check_device(0);
}

CUDA_ENTRY(cuCtxGetDevice, cuCtxGetDevice, 2000, CUdevice *device)
{
    CUcontext context = sim_current_context();
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    *device = context->device;
    return CUDA_SUCCESS;
}

CUDA_ENTRY(cuCtxCreate, cuCtxCreate_v2, 3020, CUcontext *context, unsigned flags, CUdevice device)
{
    (void)flags;
    CUresult result = check_device(device) ?: create_context(context, device);
    if (result == CUDA_SUCCESS)
        result = depth < DEEPEST_STACK ? cuCtxPushCurrent_v2(*context) : cuCtxSetCurrent(*context);
    return result;
}

CUDA_ENTRY(cuCtxCreate, cuCtxCreate_v4, 12050, CUcontext *context, const void *parameters, unsigned flags,
           CUdevice device)
{
    (void)parameters;
    return cuCtxCreate_v2(context, flags, device);
}

CUDA_ENTRY(cuCtxDestroy, cuCtxDestroy_v2, 4000, CUcontext context)
{
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    destroy_context(context);
    return CUDA_SUCCESS;
}

CUDA_ENTRY(cuCtxSetLimit, cuCtxSetLimit, 3010, int limit, size_t value)
{
    CUcontext context = sim_current_context();
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (limit != LIMIT_STACK_SIZE || value == context->stack_bytes)
        return CUDA_SUCCESS;
    range_free(context->stack);
    CUresult result = allocate_on_device(&context->stack, value * RESIDENT_THREADS);
    context->stack_bytes = result == CUDA_SUCCESS ? value : 0;
    return result;
}
