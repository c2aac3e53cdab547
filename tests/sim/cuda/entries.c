/* cuGetProcAddress: picks the variant of an entry point by version and default-stream flag. */
#include "standin.h"

#include <string.h>

enum { PER_THREAD_DEFAULT_STREAM = 2 };
enum { LOOKUP_FOUND, LOOKUP_NO_SYMBOL, LOOKUP_VERSION_TOO_LOW };

extern const struct sim_entry first_entry[] __asm__("__start_sim_entries");
extern const struct sim_entry end_of_entries[] __asm__("__stop_sim_entries");

static bool is_preferred(const struct sim_entry *entry, const struct sim_entry *best)
{
    if (!best)
        return true;
    return entry->per_thread == best->per_thread ? entry->since > best->since : entry->per_thread;
}

static int look_up(const char *name, void **function, int version, uint64_t flags)
{
    const struct sim_entry *best = NULL;
    int failure = LOOKUP_NO_SYMBOL;
    for (const struct sim_entry *entry = first_entry; entry != end_of_entries; entry++) {
        if (strcmp(entry->name, name) != 0)
            continue;
        failure = LOOKUP_VERSION_TOO_LOW;
        if (entry->since <= version && (!entry->per_thread || flags & PER_THREAD_DEFAULT_STREAM) &&
            is_preferred(entry, best))
            best = entry;
    }
    *function = best ? (void *)best->function : NULL;
    return best ? LOOKUP_FOUND : failure;
}

CUDA_ENTRY(cuGetProcAddress, cuGetProcAddress, 11030, const char *name, void **function, int version,
           uint64_t flags)
{
    return look_up(name, function, version, flags) ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

CUDA_ENTRY(cuGetProcAddress, cuGetProcAddress_v2, 12000, const char *name, void **function, int version,
           uint64_t flags, int *outcome)
{
    int found = look_up(name, function, version, flags);
    if (outcome)
        *outcome = found;
    return CUDA_SUCCESS;
}

CUDA_ENTRY(cuDriverGetVersion, cuDriverGetVersion, 2020, int *version)
{
    *version = 13000;
    return CUDA_SUCCESS;
}
