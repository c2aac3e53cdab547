#include "core/slice/summary.h"

#include "core/slice/holders.h"
#include "core/slice/suspension.h"

struct slice_spec spec_of(const struct ledger *ledger)
{
    struct slice_spec spec;
    ledger_spec(ledger, &spec);
    return spec;
}

bool ledger_is_admitted(const struct ledger *ledger)
{
    return ledger->header->phase == PHASE_ADMITTED;
}

bool ledger_covers(const struct ledger *ledger, const struct gpu_uuid *uuid, struct limits *limits)
{
    return ledger_limits_on(ledger->header, uuid, limits);
}

struct gpu_use ledger_use(const struct ledger *ledger, const struct gpu_uuid *uuid)
{
    const struct ledger_header *header = ledger->header;
    const struct ledger_gpu *gpu = ledger_listed_gpu(header, uuid);
    if (!gpu)
        return (struct gpu_use){0};
    return (struct gpu_use){.metered = ledger_used_bytes(gpu),
                            .held = ledger_held_bytes(gpu),
                            .suspended = suspended_bytes(header, gpu),
                            .peak = gpu->peak_bytes,
                            .largest_block = header->course.largest_block[gpu - header->gpus],
                            .refusals = gpu->refusals,
                            .kernel_limit = gpu->kernel_limit,
                            .gpu_time = gpu->pace.busy_ns,
                            .throttled = gpu->pace.throttled_ns,
                            .held_back = gpu->pace.held_ns};
}

bool ledger_search_supervised(const struct ledger *ledger, bool (*visit)(pid_t pid, void *context),
                              void *context)
{
    uint64_t own_namespace = own_pid_namespace();
    for (uint32_t i = 0; i < ledger_holders_used(ledger); i++) {
        const struct ledger_holder *holder = &ledger->file->holders[i];
        if ((holder->state & HOLDER_LIVE) && holder->kind == HOLDER_CLIENT &&
            holder->pid_namespace == own_namespace && visit(holder->pid, context))
            return true;
    }
    return false;
}
