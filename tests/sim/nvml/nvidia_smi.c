/* A stand-in for nvidia-smi: one line a GPU, whatever the arguments. */
#include "nvml/nvml.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>

static void require(int result)
{
    if (result != NVML_SUCCESS)
        errx(1, "%s", nvmlErrorString(result));
}

int main(void)
{
    unsigned count = 0;
    require(nvmlInit_v2());
    require(nvmlDeviceGetCount_v2(&count));
    for (unsigned i = 0; i < count; i++) {
        nvml_device device = NULL;
        char name[96];
        char uuid[96];
        struct nvml_memory_v2 memory = {.version = NVML_MEMORY_V2};
        require(nvmlDeviceGetHandleByIndex_v2(i, &device));
        require(nvmlDeviceGetName(device, name, sizeof name));
        require(nvmlDeviceGetUUID(device, uuid, sizeof uuid));
        require(nvmlDeviceGetMemoryInfo_v2(device, &memory));
        printf("GPU %u: %s (UUID: %s) %" PRIu64 "MiB / %" PRIu64 "MiB\n", i, name, uuid, memory.used >> 20,
               memory.total >> 20);
    }
    return nvmlShutdown();
}
