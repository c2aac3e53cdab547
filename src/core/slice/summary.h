/* What front ends may know of a ledger. They read its format through nothing else. */
#pragma once
#include "core/slice/ledger.h"

struct slice_spec spec_of(const struct ledger *ledger);

bool ledger_is_admitted(const struct ledger *ledger);

/* Also of a GPU that the slice covers and has not used yet. False where the GPU is outside the slice. */
bool ledger_covers(const struct ledger *ledger, const struct gpu_uuid *uuid, struct limits *limits);

/* In bytes and nanoseconds. */
struct gpu_use {
    uint64_t metered, held; /* see ledger_used_bytes and ledger_held_bytes */
    uint64_t suspended, peak, largest_block, refusals;
    uint64_t kernel_limit; /* under dmem, as the keeper last read it */
    uint64_t gpu_time, throttled, held_back;
};

/* All zero for a GPU that is not listed. */
struct gpu_use ledger_use(const struct ledger *ledger, const struct gpu_uuid *uuid);

/* Calls `visit` on each process of this PID namespace that a supervisor has charged, until it returns true. A
 * supervisor charges only what the library has missed. */
bool ledger_search_supervised(const struct ledger *ledger, bool (*visit)(pid_t pid, void *context),
                              void *context);
