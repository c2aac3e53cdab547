/* Virtual memory management, and the two ways to share memory: descriptors and IPC handles. */
#include "driver.h"

#include <fcntl.h>
#include <unistd.h>

enum { LOCATION_TYPE_DEVICE = 1, HANDLE_TYPE_DESCRIPTOR = 1 };

struct allocation_properties {
    int type, handle_types, location_type, location;
};

struct ipc_handle {
    uint64_t size;
    uint32_t client, handle;
    char unused[48];
};

CUDA_ENTRY(cuMemCreate, cuMemCreate, 10020, struct block **block, size_t size,
           const struct allocation_properties *properties, uint64_t flags)
{
    bool on_host = properties->location_type != LOCATION_TYPE_DEVICE;
    CUdevice device = on_host ? 0 : properties->location;
    if (flags != 0 || size % GPU_PAGE != 0)
        return CUDA_ERROR_INVALID_VALUE;
    return check_device(device) ?: block_create(driver.gpu_of_device[device], on_host, size, block);
}

CUDA_ENTRY(cuMemRelease, cuMemRelease, 10020, struct block *block)
{
    block_release(block);
    return CUDA_SUCCESS;
}

CUDA_ENTRY(cuMemAddressReserve, cuMemAddressReserve, 10020, CUdeviceptr *pointer, size_t size,
           size_t alignment, CUdeviceptr hint, uint64_t flags)
{
    (void)alignment;
    (void)hint;
    *pointer = reserve_addresses(size);
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUDA_ENTRY(cuMemAddressFree, cuMemAddressFree, 10020, CUdeviceptr pointer, size_t size)
{
    return pointer && size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUDA_ENTRY(cuMemMap, cuMemMap, 10020, CUdeviceptr pointer, size_t size, size_t offset, struct block *block,
           uint64_t flags)
{
    struct range existing;
    if (offset != 0 || flags != 0 || range_find(pointer, &existing))
        return CUDA_ERROR_INVALID_VALUE;
    block->references++;
    range_add((struct range){pointer, size, block, NULL});
    return CUDA_SUCCESS;
}

CUDA_ENTRY(cuMemUnmap, cuMemUnmap, 10020, CUdeviceptr pointer, size_t size)
{
    (void)size;
    return range_free(pointer);
}

CUDA_ENTRY(cuMemSetAccess, cuMemSetAccess, 10020, CUdeviceptr pointer, size_t size, const void *access,
           size_t count)
{
    struct range range;
    bool valid = access && count > 0 && range_find(pointer, &range) && size <= range.size;
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUDA_ENTRY(cuMemExportToShareableHandle, cuMemExportToShareableHandle, 10020, int *exported,
           struct block *block, int type, uint64_t flags)
{
    if (type != HANDLE_TYPE_DESCRIPTOR || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    struct export_objects export = {.fd = open("/dev/nvidiactl", O_RDWR | O_CLOEXEC),
                                    .device = driver.rm.gpus[block->gpu].device,
                                    .most = 1,
                                    .handles = {block->handle},
                                    .count = 1};
    if (export.fd < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;

    uint64_t serial = 0;
    uint32_t status = RM_OPERATING_SYSTEM;
    if (ioctl(export.fd, SIM_SERIAL, &serial) == 0 && lseek(export.fd, (off_t)serial, SEEK_SET) > 0)
        status = rm_command(&driver.rm, driver.rm.handle, CONTROL_EXPORT, &export, sizeof export);
    if (status == RM_OK)
        *exported = export.fd;
    else
        close(export.fd);
    return result_of_status(status);
}

CUDA_ENTRY(cuMemImportFromShareableHandle, cuMemImportFromShareableHandle, 10020, struct block **block,
           intptr_t fd, int type)
{
    struct export_info info = {.fd = (int)fd};
    if (type != HANDLE_TYPE_DESCRIPTOR ||
        rm_command(&driver.rm, driver.rm.handle, CONTROL_EXPORT_INFO, &info, sizeof info) != RM_OK)
        return CUDA_ERROR_INVALID_VALUE;
    unsigned gpu = 0;
    while (driver.rm.gpus[gpu].instance != info.instance)
        gpu++;

    struct import_objects import = {.fd = info.fd,
                                    .parent = driver.rm.gpus[gpu].device,
                                    .handles = {rm_new_handle(&driver.rm)},
                                    .count = 1};
    uint32_t status = rm_command(&driver.rm, driver.rm.handle, CONTROL_IMPORT, &import, sizeof import);
    if (status == RM_OK)
        *block = block_adopt(gpu, import.handles[0]);
    return result_of_status(status);
}

CUDA_ENTRY(cuIpcGetMemHandle, cuIpcGetMemHandle, 4010, struct ipc_handle *ipc, CUdeviceptr pointer)
{
    struct range range;
    if (!range_find(pointer, &range) || !range.block)
        return CUDA_ERROR_INVALID_VALUE;
    struct rm_share share = {.client = driver.rm.handle, .handle = range.block->handle};
    if (ioctl(driver.rm.fd, RM_SHARE, &share) != 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    *ipc = (struct ipc_handle){.size = range.size, .client = share.client, .handle = share.handle};
    return result_of_status(share.status);
}

CUDA_ENTRY(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2, 11000, CUdeviceptr *pointer, struct ipc_handle ipc,
           unsigned flags)
{
    CUcontext context = sim_current_context();
    uint32_t handle = 0;
    (void)flags;
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    uint32_t status =
        rm_duplicate(&driver.rm, driver.rm.gpus[context->gpu].device, ipc.client, ipc.handle, &handle);
    if (status == RM_OK) {
        *pointer = reserve_addresses(ipc.size);
        range_add((struct range){*pointer, ipc.size, block_adopt(context->gpu, handle), context});
    }
    return result_of_status(status);
}

CUDA_ENTRY(cuIpcCloseMemHandle, cuIpcCloseMemHandle, 4010, CUdeviceptr pointer)
{
    return range_free(pointer);
}
