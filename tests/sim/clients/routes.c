#include "clients/routes.h"

#include <dlfcn.h>
#include <err.h>
#include <string.h>
#include <unistd.h>

enum { API_VERSION = 11030, PINNED = 1, ON_DEVICE = 1, ON_HOST_NODE = 3, FLOAT_FORMAT = 0x20 };

struct allocation_properties {
    int type, handle_types, location_type, location;
    uint64_t rest[9];
};

int cuda_dlopen_flags;

void *cuda_entry(const char *name)
{
    static int (*look_up)(const char *, void **, int, uint64_t);
    void *function = NULL;
    if (!look_up) {
        void *library = dlopen("libcuda.so.1", RTLD_NOW | cuda_dlopen_flags);
        look_up = library ? dlsym(library, "cuGetProcAddress") : NULL;
    }
    if (!look_up)
        errx(2, "%s", dlerror());
    if (look_up(name, &function, API_VERSION, 0) != 0)
        errx(2, "the driver has no %s", name);
    return function;
}

static int take_plain(struct holding *held)
{
    return CUDA(cuMemAlloc, &held->value, held->size);
}

static int free_pointer(const struct holding *held)
{
    return CUDA(cuMemFree, held->value);
}

static int take_pitched(struct holding *held)
{
    uint64_t pitch = 0;
    return CUDA(cuMemAllocPitch, &held->value, &pitch, UINT64_C(65536), held->size / 65536, 4);
}

static int take_array(struct holding *held)
{
    struct {
        uint64_t width, height, depth;
        unsigned format, channels, flags;
    } shape = {16384, held->size / 65536, 0, FLOAT_FORMAT, 1, 0};
    return CUDA(cuArray3DCreate, &held->value, &shape);
}

static int free_array(const struct holding *held)
{
    return CUDA(cuArrayDestroy, held->value);
}

static int take_async(struct holding *held)
{
    return CUDA(cuMemAllocAsync, &held->value, held->size, NULL);
}

static int free_async(const struct holding *held)
{
    return CUDA(cuMemFreeAsync, held->value, NULL) ?: CUDA(cuStreamSynchronize, NULL);
}

static int take_from_pool(struct holding *held)
{
    static void *pool;
    struct allocation_properties properties = {PINNED, 0, ON_DEVICE, held->device, {0}};
    int result = pool ? 0 : CUDA(cuMemPoolCreate, &pool, &properties);
    return result ?: CUDA(cuMemAllocFromPoolAsync, &held->value, held->size, pool, NULL);
}

static int take_managed(struct holding *held)
{
    return CUDA(cuMemAllocManaged, &held->value, held->size, 1);
}

static int take_host(struct holding *held)
{
    return CUDA(cuMemAllocHost, &held->value, held->size);
}

static int free_host(const struct holding *held)
{
    return CUDA(cuMemFreeHost, held->value);
}

static int take_vmm(struct holding *held)
{
    struct allocation_properties properties = {PINNED, HANDLE_TYPE_DESCRIPTOR, ON_DEVICE, held->device, {0}};
    return CUDA(cuMemCreate, &held->value, held->size, &properties, ZERO);
}

static int take_host_vmm(struct holding *held)
{
    struct allocation_properties properties = {PINNED, 0, ON_HOST_NODE, 0, {0}};
    return CUDA(cuMemCreate, &held->value, held->size, &properties, ZERO);
}

static int release_handle(const struct holding *held)
{
    return CUDA(cuMemRelease, held->value);
}

/* Only the mapping keeps the memory alive. */
static int take_mapped(struct holding *held)
{
    struct holding handle = *held;
    int result = take_vmm(&handle);
    result = result ?: CUDA(cuMemAddressReserve, &held->value, held->size, ZERO, ZERO, ZERO);
    result = result ?: CUDA(cuMemMap, held->value, held->size, ZERO, handle.value, ZERO);
    return result ?: release_handle(&handle);
}

static int unmap(const struct holding *held)
{
    return CUDA(cuMemUnmap, held->value, held->size) ?: CUDA(cuMemAddressFree, held->value, held->size);
}

/* Only the descriptor keeps the memory alive. */
static int take_exported(struct holding *held)
{
    int fd = -1;
    int result = take_vmm(held);
    result = result ?: CUDA(cuMemExportToShareableHandle, &fd, held->value, HANDLE_TYPE_DESCRIPTOR, ZERO);
    result = result ?: release_handle(held);
    held->value = (uint64_t)fd;
    return result;
}

static int close_descriptor(const struct holding *held)
{
    return close((int)held->value);
}

/* Its size is the driver's choice. */
static int take_context(struct holding *held)
{
    void *popped = NULL;
    return CUDA(cuCtxCreate, &held->value, 0, held->device) ?: CUDA(cuCtxPopCurrent, &popped);
}

static int destroy_context(const struct holding *held)
{
    return CUDA(cuCtxDestroy, held->value);
}

const struct route *route_named(const char *name)
{
    static const struct route routes[] = {
        {"plain", take_plain, free_pointer},
        {"pitched", take_pitched, free_pointer},
        {"array", take_array, free_array},
        {"async", take_async, free_async},
        {"pool", take_from_pool, free_async},
        {"managed", take_managed, free_pointer},
        {"vmm", take_vmm, release_handle},
        {"mapped", take_mapped, unmap},
        {"exported", take_exported, close_descriptor},
        {"context", take_context, destroy_context},
        {"host", take_host, free_host},
        {"host-vmm", take_host_vmm, release_handle},
    };
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++)
        if (strcmp(routes[i].name, name) == 0)
            return &routes[i];
    errx(2, "there is no route '%s'", name);
}
