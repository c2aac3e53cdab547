/* Preloaded on a real card, appends a process's driver calls to the file named by $TRACE.
 * tests/unit/replay_test.c reads the result and describes the format. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_BYTES = 2200, MOST_RANGES = 4096 };

struct line {
    char text[MOST_BYTES * 8 + 200];
    size_t length;
};

static struct {
    uintptr_t start, end;
} managed[MOST_RANGES];
static _Atomic size_t managed_count;

__attribute__((format(printf, 2, 3))) static void append(struct line *line, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    int added = vsnprintf(line->text + line->length, sizeof line->text - line->length, format, values);
    va_end(values);
    line->length += (size_t)added;
}

static void append_bytes(struct line *line, const unsigned char *bytes, size_t size)
{
    size = size < MOST_BYTES ? size : MOST_BYTES;
    while (size > 0 && bytes[size - 1] == 0)
        size--;
    append(line, size ? " " : " -");
    for (size_t i = 0; i < size; i++)
        append(line, "%02x", bytes[i]);
}

static void emit(struct line *line)
{
    const char *path = getenv("TRACE");
    int fd = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644) : -1;
    append(line, "\n");
    if (fd < 0 || write(fd, line->text, line->length) < 0)
        abort();
    close(fd);
}

static bool is_driver_node(int fd)
{
    char link[40];
    char target[32] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, target, sizeof target - 1) > 0 && strncmp(target, "/dev/nvidia", 11) == 0;
}

static uint32_t word_at(const unsigned char *bytes, size_t offset)
{
    uint32_t word;
    memcpy(&word, bytes + offset, sizeof word);
    return word;
}

/* How much of what an RM call points to is worth keeping. */
static size_t parameter_size(unsigned long request, const unsigned char *argument)
{
    if (_IOC_NR(request) == 0x2b)
        return word_at(argument, 12) == 0x40 ? 128 : 0;
    if (_IOC_NR(request) != 0x2a)
        return 0;
    uint32_t command = word_at(argument, 8);
    bool kept = command >> 8 == 0x3d || command == 0x20801303 || command == 0x2080014a ||
                command == 0x20800142 || command == 0x2080018d;
    return kept ? word_at(argument, 24) : 0;
}

static void append_call(struct line *line, unsigned long request, const unsigned char *argument)
{
    bool is_rm = _IOC_TYPE(request) == 'F';
    size_t size = is_rm ? parameter_size(request, argument) : 0;
    const unsigned char *parameters = NULL;
    if (size)
        memcpy((void *)&parameters, argument + 16, sizeof parameters);
    size_t uvm_size = request == 27 ? 56 : request == 68 || request == 72 ? 16 : 0;
    append_bytes(line, argument, is_rm ? _IOC_SIZE(request) : uvm_size);
    append_bytes(line, parameters, parameters ? size : 0);
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list values;
    va_start(values, request);
    unsigned char *argument = va_arg(values, unsigned char *);
    va_end(values);
    if (!is_driver_node(fd))
        return (int)syscall(SYS_ioctl, fd, request, argument);

    struct line line = {.length = 0};
    append(&line, "ioctl %d %d %x", getpid(), fd, (unsigned)request);
    append_call(&line, request, argument);
    int result = (int)syscall(SYS_ioctl, fd, request, argument);
    append_call(&line, request, argument);
    if (result == 0)
        emit(&line);
    return result;
}

static void note_unmapping(const void *address, size_t length, const char *how)
{
    uintptr_t start = (uintptr_t)address;
    for (size_t i = 0; i < managed_count; i++) {
        if (managed[i].start < start + length && start < managed[i].end) {
            struct line line = {.length = 0};
            append(&line, "unmap %d %lx %zx %s", getpid(), start, length, how);
            emit(&line);
            managed[i].end = 0;
        }
    }
}

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    if (flags & MAP_FIXED)
        note_unmapping(address, length, "mmap");
    if (address && (uintptr_t)address == (uintptr_t)offset && is_driver_node(fd)) {
        struct line line = {.length = 0};
        append(&line, "map %d %d %lx %zx %x", getpid(), fd, offset, length, (unsigned)flags);
        emit(&line);
        size_t i = managed_count++ % MOST_RANGES;
        managed[i].start = (uintptr_t)address;
        managed[i].end = (uintptr_t)address + length;
    }
    return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

int munmap(void *address, size_t length)
{
    note_unmapping(address, length, "munmap");
    return (int)syscall(SYS_munmap, address, length);
}
