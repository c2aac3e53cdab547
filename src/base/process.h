/* Facts about other processes, from /proc. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct lineage {
    pid_t process, parent;
};

/* `thread` may be any thread of the process. */
int process_lineage(pid_t thread, struct lineage *lineage);

/* In clock ticks since boot, which tells a process from a later one with its pid. Fails with ESRCH once it
 * has ended, reaped or not. */
int process_start_time(pid_t pid, uint64_t *ticks);

/* Calls `visit` on each line of the process's memory map until it returns true.
 * Returns whether it did, or -1 if the map cannot be read. */
int process_search_map(pid_t pid, bool (*visit)(const char *line, void *context), void *context);

/* As above, for a mapping of a file whose path ends in `ending`. */
int process_maps_file(pid_t pid, const char *ending);

/* Signals every process below `root`. */
void process_signal_descendants(pid_t root, int signal);
