/* The machine's NVIDIA GPUs, as NVML shows them to this process. */
#pragma once
#include "inventory/pci.h"
#include "slice/admission.h"

enum { MOST_CARDS = 64, MOST_CARD_PROCESSES = 256 };

enum vendor { VENDOR_NVIDIA, VENDOR_AMD, VENDOR_INTEL, VENDOR_ASCEND };

struct card {
    enum vendor vendor;
    unsigned index; /* as nvidia-smi numbers it */
    struct card_memory memory;
    bool memory_known, is_mig;
    struct pci_address pci;
    unsigned process_count;
    pid_t processes[MOST_CARD_PROCESSES];
    uint64_t process_bytes[MOST_CARD_PROCESSES]; /* UINT64_MAX where the driver does not say */
};

struct inventory {
    unsigned count;
    struct card cards[MOST_CARDS];
    char driver_version[80];
};

struct uuid_list {
    unsigned count;
    struct gpu_uuid uuids[MOST_CARDS];
};

/* Both ask in a child process, so that the driver's threads and descriptors never reach the job. */
int inventory_read(struct inventory *inventory, struct error *error);

/* The GPUs that CUDA would show in this environment, in its order. Creates no context. */
int inventory_ask_cuda(struct uuid_list *visible, struct error *error);

const struct card *inventory_find(const struct inventory *inventory, const struct gpu_uuid *uuid);
