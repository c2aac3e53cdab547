#include "base/process.h"

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { DEEPEST_TREE = 4096 };

static bool read_field(const char *status, const char *label, pid_t *pid)
{
    const char *field = strstr(status, label);
    const char *rest;
    uint64_t value;
    if (!field || !text_to_u64(field + strlen(label), 10, &value, &rest))
        return false;
    *pid = (pid_t)value;
    return true;
}

int process_lineage(pid_t thread, struct lineage *lineage)
{
    char path[40];
    char status[512];
    snprintf(path, sizeof path, "/proc/%d/status", thread);
    if (file_read(path, status, sizeof status) < 0)
        return -1;
    errno = ESRCH;
    return read_field(status, "\nTgid:\t", &lineage->process) &&
                   read_field(status, "\nPPid:\t", &lineage->parent)
               ? 0
               : -1;
}

/* A number of /proc/PID/stat, counted as in proc(5). `state` is the third field. */
static bool read_stat_field(const char *state, int number, uint64_t *value)
{
    for (int field = 3; state && field < number; field++)
        state = strchr(state + 1, ' ');
    return state && text_to_u64(state + 1, 10, value, &state);
}

int process_start_time(pid_t pid, uint64_t *ticks)
{
    char path[40];
    char stat[1024];
    uint64_t threads;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    if (file_read(path, stat, sizeof stat) < 0) {
        /* /proc may hide other users' processes. */
        errno = kill(pid, 0) < 0 && errno == ESRCH ? ESRCH : EACCES;
        return -1;
    }
    const char *name_end = strrchr(stat, ')');
    errno = EINVAL;
    if (!name_end || !read_stat_field(name_end + 2, 20, &threads) ||
        !read_stat_field(name_end + 2, 22, ticks))
        return -1;
    errno = ESRCH;
    return strchr("ZX", name_end[2]) && threads <= 1 ? -1 : 0;
}

int process_search_map(pid_t pid, bool (*visit)(const char *line, void *context), void *context)
{
    char path[40];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    FILE *map = fopen(path, "re");
    if (!map)
        return -1;
    scoped_free char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    while (!found && getline(&line, &capacity, map) > 0) {
        *strchrnul(line, '\n') = 0;
        found = visit(line, context);
    }
    fclose(map);
    return found;
}

static bool ends_in(const char *line, void *ending)
{
    size_t length = strlen(line);
    return length >= strlen(ending) && strcmp(line + length - strlen(ending), ending) == 0;
}

int process_maps_file(pid_t pid, const char *ending)
{
    return process_search_map(pid, ends_in, (void *)ending);
}

static bool descends_from(pid_t pid, pid_t root)
{
    struct lineage lineage = {.parent = pid};
    for (int depth = 0; depth < DEEPEST_TREE && process_lineage(lineage.parent, &lineage) == 0; depth++)
        if (lineage.parent == root)
            return true;
    return false;
}

void process_signal_descendants(pid_t root, int signal)
{
    DIR *all = opendir("/proc");
    if (!all)
        return;
    for (struct dirent *entry; (entry = readdir(all));) {
        uint64_t pid;
        if (text_to_u64(entry->d_name, 10, &pid, NULL) && descends_from((pid_t)pid, root))
            kill((pid_t)pid, signal);
    }
    closedir(all);
}
