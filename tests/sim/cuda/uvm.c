/* The stand-in's use of /dev/nvidia-uvm, in the order that the real library was seen to use it. */
#include "driver.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#define RESERVATION (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static CUresult call(unsigned long request, void *argument, const uint32_t *status)
{
    if (ioctl(driver.uvm_fd, request, argument) != 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    return result_of_status(*status);
}

CUresult uvm_open(void)
{
    struct uvm_initialize initialize = {0};
    driver.uvm_fd = open("/dev/nvidia-uvm", O_RDWR | O_CLOEXEC);
    return call(UVM_INITIALIZE, &initialize, &initialize.status);
}

CUresult uvm_register_channel(CUcontext context)
{
    struct uvm_channel channel = {
        .control_fd = driver.rm.fd, .client = driver.rm.handle, .channel = context->channel};
    memcpy(channel.uuid, driver.rm.gpus[context->gpu].uuid, UUID_BYTES);
    return call(UVM_REGISTER_CHANNEL, &channel, &channel.status);
}

CUresult uvm_map(void **start, uint64_t size, bool semaphores)
{
    void *place = mmap(NULL, size, PROT_NONE, RESERVATION, -1, 0);
    if (place == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;

    CUresult result = CUDA_SUCCESS;
    struct uvm_range range = {.base = (uintptr_t)place, .length = size};
    if (semaphores) {
        struct uvm_semaphore_pool pool = {.base = range.base, .length = size};
        result = call(UVM_SEMAPHORE_POOL, &pool, &pool.status);
    }
    if (result == CUDA_SUCCESS && mmap(place, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                                       driver.uvm_fd, (off_t)range.base) == MAP_FAILED)
        result = CUDA_ERROR_UNKNOWN;
    result = result ?: call(UVM_VALIDATE_RANGE, &range, &range.status);
    if (result == CUDA_SUCCESS)
        *start = place;
    else
        uvm_unmap(place, size);
    return result;
}

/* The addresses stay reserved, so no munmap ever gives the end of a range away. */
void uvm_unmap(void *start, uint64_t size)
{
    (void)mmap(start, size, PROT_NONE, RESERVATION | MAP_FIXED, -1, 0);
}
