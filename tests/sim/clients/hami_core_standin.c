/* As much of HAMi-core as the doctor meets: a libvgpu.so that hands out its own allocator from dlsym. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_MEMORY = 2 };

#if defined(__x86_64__)
#define FIRST_DLSYM "GLIBC_2.2.5"
#else
#define FIRST_DLSYM "GLIBC_2.17"
#endif

static int (*drivers_allocator)(uint64_t *, size_t, unsigned);

static int allocate_within_limit(uint64_t *address, size_t bytes, unsigned flags)
{
    const char *mebibytes = getenv("CUDA_DEVICE_MEMORY_LIMIT");
    if (mebibytes && bytes > strtoull(mebibytes, NULL, 10) << 20)
        return OUT_OF_MEMORY;
    return drivers_allocator(address, bytes, flags);
}

__attribute__((visibility("default"))) void *dlsym(void *library, const char *name)
{
    void *(*next)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", FIRST_DLSYM);
    void *found = next(library, name);
    if (!found || strcmp(name, "cuMemAllocManaged") != 0 || getenv("STANDIN_HOLDS_NOTHING"))
        return found;
    drivers_allocator = found;
    return allocate_within_limit;
}
