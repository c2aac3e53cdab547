/* The simulated machine, and the private calls by which the stand-in libraries learn about it. */
#pragma once

#include "rm/abi.h"

#include <stdbool.h>
#include <stdio.h>

enum { MOST_GPUS = 16, MOST_LISTED_PROCESSES = 1020 };

#define GPU_HEAP_BYTES (80 * GIB)
#define GPU_RESERVED_BYTES (600 * MIB)

struct machine {
    uint32_t gpu_count;
    uint32_t mig_mask;
    bool fastest_last;
    bool unknown_driver;
    bool nvml_unsupported;
};

struct process_list {
    uint32_t gpu, count;
    struct {
        uint32_t pid;
        uint64_t bytes;
    } processes[MOST_LISTED_PROCESSES];
};

#define SIM_DESCRIBE _IOR('S', 1, struct machine)
#define SIM_PROCESSES _IOWR('S', 2, struct process_list)

/* A FUSE server cannot turn a descriptor's number into an open file. So whoever is going to name a
 * descriptor in a call asks for its serial number and seeks to it, which shows in /proc. */
#define SIM_SERIAL _IOR('S', 3, uint64_t)

static inline void format_uuid(char text[UUID_TEXT], const uint8_t uuid[UUID_BYTES])
{
    text += sprintf(text, "GPU");
    for (int i = 0; i < UUID_BYTES; i++)
        text += sprintf(text, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x", uuid[i]);
}
