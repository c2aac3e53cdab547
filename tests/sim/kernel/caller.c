/* Reaches into the calling process, as a kernel does: its memory, descriptors and handles. */
#include "kernel/kernel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

bool caller_read(const struct caller *caller, const void *remote, void *local, size_t size)
{
    struct iovec here = {local, size};
    struct iovec there = {(void *)remote, size};
    return process_vm_readv(caller->thread, &here, 1, &there, 1, 0) == (ssize_t)size;
}

bool caller_write(const struct caller *caller, void *remote, void *local, size_t size)
{
    struct iovec here = {local, size};
    struct iovec there = {remote, size};
    return process_vm_writev(caller->thread, &here, 1, &there, 1, 0) == (ssize_t)size;
}

/* The number after `label` in a file of /proc, or 0. */
static uint64_t read_field(const char *path, const char *label)
{
    FILE *stream = fopen(path, "re");
    char line[256];
    uint64_t value = 0;
    if (!stream)
        return 0;
    while (value == 0 && fgets(line, sizeof line, stream))
        if (strncmp(line, label, strlen(label)) == 0)
            value = strtoull(line + strlen(label), NULL, 10);
    fclose(stream);
    return value;
}

struct open_file *caller_file(const struct caller *caller, int fd)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fdinfo/%d", caller->thread, fd);
    return file_find(read_field(path, "pos:"));
}

struct object *caller_object(const struct caller *caller, uint32_t client, uint32_t handle)
{
    struct object *object = object_find(client, handle);
    return object && object->file == caller->file ? object : NULL;
}

pid_t process_of_thread(pid_t thread)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/status", thread);
    return (pid_t)read_field(path, "Tgid:");
}
