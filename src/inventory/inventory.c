#include "inventory/inventory.h"

#include "nvidia/abi.h"
#include "slice/holders.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>

typedef void *nvml_device;

struct nvml_memory {
    uint64_t total, free, used;
};

struct nvml_memory_v2 {
    uint32_t version;
    uint64_t total, reserved, free, used;
};

struct nvml_pci {
    char legacy_text[16];
    uint32_t domain, bus, device, ids[2];
    char text[32];
};

struct nvml_process {
    uint32_t pid;
    uint64_t memory;
    uint32_t instances[2];
};

enum { FUNCTION_MISSING = 13 };

/* Calls a function that an older driver may lack. `types` is its parameter list. */
#define CALL(library, name, types, ...)                                                                      \
    ({                                                                                                       \
        int(*function) types = dlsym(library, name); /* NOLINT(bugprone-macro-parentheses) */                \
        function ? function(__VA_ARGS__) : FUNCTION_MISSING;                                                 \
    })

static int nvml_failure(void *nvml, int status, const char *what, struct error *error)
{
    const char *(*describe)(int) = dlsym(nvml, "nvmlErrorString");
    return error_set(error, ENODEV, "%s (NVML says: %s); check that nvidia-smi works here", what,
                     describe ? describe(status) : "no reason");
}

static void read_memory(void *nvml, nvml_device device, struct card *card)
{
    struct nvml_memory_v2 exact = {.version = sizeof exact | 2U << 24};
    struct nvml_memory rough;
    uint64_t free_bytes;
    if (CALL(nvml, "nvmlDeviceGetMemoryInfo_v2", (nvml_device, void *), device, &exact) == 0) {
        card->memory.capacity = exact.total - MIN(exact.reserved, exact.total);
        free_bytes = exact.free;
    } else if (CALL(nvml, "nvmlDeviceGetMemoryInfo", (nvml_device, void *), device, &rough) == 0) {
        card->memory.capacity = rough.total;
        free_bytes = rough.free;
    } else {
        return;
    }
    card->memory.used = card->memory.capacity - MIN(free_bytes, card->memory.capacity);
    card->memory_known = true;
}

static void read_processes(void *nvml, nvml_device device, struct card *card)
{
    struct nvml_process processes[MOST_CARD_PROCESSES];
    unsigned count = MOST_CARD_PROCESSES;
    if (CALL(nvml, "nvmlDeviceGetComputeRunningProcesses_v3", (nvml_device, unsigned *, void *), device,
             &count, processes) != 0)
        return;
    for (unsigned i = 0; i < count && i < MOST_CARD_PROCESSES; i++) {
        card->process_bytes[i] = processes[i].memory;
        card->processes[card->process_count++] = (pid_t)processes[i].pid;
    }
}

static int read_card(void *nvml, unsigned index, struct card *card)
{
    nvml_device device = NULL;
    char uuid[96] = "";
    int status = CALL(nvml, "nvmlDeviceGetHandleByIndex_v2", (unsigned, nvml_device *), index, &device);
    if (status == 0)
        status = CALL(nvml, "nvmlDeviceGetUUID", (nvml_device, char *, unsigned), device, uuid, sizeof uuid);
    if (status != 0 || !gpu_uuid_parse(uuid, &card->memory.uuid))
        return status ? status : FUNCTION_MISSING;

    struct nvml_pci pci = {0};
    unsigned mig = 0;
    unsigned pending;
    CALL(nvml, "nvmlDeviceGetPciInfo_v3", (nvml_device, void *), device, &pci);
    CALL(nvml, "nvmlDeviceGetMigMode", (nvml_device, unsigned *, unsigned *), device, &mig, &pending);
    card->index = index;
    card->pci = (struct pci_address){pci.domain, pci.bus, pci.device, 0};
    card->is_mig = mig;
    read_memory(nvml, device, card);
    read_processes(nvml, device, card);
    return 0;
}

static int ask_nvml(void *result, struct error *error)
{
    struct inventory *inventory = result;
    if (access(WSL_NODE, F_OK) == 0 && access(DRIVER_CONTROL_NODE, F_OK) < 0)
        return error_set(error, ENOTSUP, "WSL's GPU driver cannot be metered; use gpuslice on native Linux");
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (!nvml)
        return error_set(
            error, ENODEV,
            "no NVIDIA driver was found (libnvidia-ml.so.1 does not load); install the driver, or "
            "give this container a GPU");
    unsigned count = 0;
    int status = CALL(nvml, "nvmlInit_v2", (void));
    if (status == 0)
        status = CALL(nvml, "nvmlDeviceGetCount_v2", (unsigned *), &count);
    if (status != 0)
        return nvml_failure(nvml, status, "the NVIDIA driver does not start", error);
    CALL(nvml, "nvmlSystemGetDriverVersion", (char *, unsigned), inventory->driver_version,
         sizeof inventory->driver_version);
    /* One lost or forbidden card does not hide the others. */
    for (unsigned index = 0; index < count && index < MOST_CARDS; index++) {
        status = read_card(nvml, index, &inventory->cards[inventory->count]);
        inventory->count += status == 0;
    }
    return inventory->count ? 0 : nvml_failure(nvml, status, "the NVIDIA driver shows no GPU", error);
}

static int ask_cuda(void *result, struct error *error)
{
    struct uuid_list *visible = result;
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    int count = 0;
    if (!cuda || CALL(cuda, "cuInit", (unsigned), 0) != 0 ||
        CALL(cuda, "cuDeviceGetCount", (int *), &count) != 0)
        return error_set(error, ENODEV, "CUDA does not start");
    for (int ordinal = 0; ordinal < count && ordinal < MOST_CARDS; ordinal++)
        if (CALL(cuda, "cuDeviceGetUuid", (void *, int), &visible->uuids[visible->count++], ordinal) != 0)
            return error_set(error, ENODEV, "CUDA does not name its GPUs");
    return 0;
}

static int ask_in_child(int (*ask)(void *, struct error *), void *result, size_t size, struct error *error)
{
    struct reply {
        int status;
        struct error error;
        _Alignas(16) char result[];
    } *reply = mmap(NULL, sizeof *reply + size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (reply == MAP_FAILED)
        return error_errno(error, "cannot list the GPUs");
    reply->status =
        error_set(&reply->error, EIO, "the NVIDIA driver crashed; check that nvidia-smi works here");
    pid_t child = fork();
    if (child == 0) {
        reply->status = ask(reply->result, &reply->error);
        _exit(0);
    }
    if (child < 0)
        error_errno(&reply->error, "cannot fork");
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        ;
    int status = reply->status;
    if (status == 0)
        memcpy(result, reply->result, size);
    else
        *error = reply->error;
    munmap(reply, sizeof *reply + size);
    return status;
}

int inventory_read(struct inventory *inventory, struct error *error)
{
    return ask_in_child(ask_nvml, inventory, sizeof *inventory, error);
}

int inventory_ask_cuda(struct uuid_list *visible, struct error *error)
{
    return ask_in_child(ask_cuda, visible, sizeof *visible, error);
}

const struct card *inventory_find(const struct inventory *inventory, const struct gpu_uuid *uuid)
{
    for (unsigned i = 0; i < inventory->count; i++)
        if (gpu_uuid_equal(&inventory->cards[i].memory.uuid, uuid))
            return &inventory->cards[i];
    return NULL;
}
