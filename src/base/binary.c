#include "base/binary.h"

#include "base/file.h"
#include "base/scope.h"
#include "base/size.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#if defined(__x86_64__)
enum { OWN_MACHINE = EM_X86_64 };
#else
enum { OWN_MACHINE = EM_AARCH64 };
#endif

/* Opening a device can have effects. */
static int open_regular(const char *path, struct file_info *info)
{
    if (file_info_at(path, info) < 0)
        return -1;
    errno = S_ISDIR(info->mode) ? EISDIR : EINVAL;
    return S_ISREG(info->mode) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;
}

enum binary_kind binary_kind_of(const char *path)
{
    struct file_info info;
    Elf64_Ehdr header;
    scoped_fd int fd = open_regular(path, &info);
    if (fd < 0)
        return BINARY_UNREADABLE;
    if (read(fd, &header, sizeof header) != sizeof header || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return BINARY_NOT_ELF;
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != OWN_MACHINE)
        return BINARY_FOREIGN;
    for (uint64_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        char loader[128] = "";
        if (pread(fd, &segment, sizeof segment, (off_t)(header.e_phoff + i * sizeof segment)) !=
                sizeof segment ||
            (segment.p_type == PT_LOAD && segment.p_offset + segment.p_filesz > info.size))
            return BINARY_TRUNCATED;
        if (segment.p_type == PT_INTERP && pread(fd, loader, sizeof loader - 1, (off_t)segment.p_offset) > 0)
            return strstr(loader, "musl") ? BINARY_MUSL : BINARY_GLIBC;
    }
    return header.e_type == ET_DYN ? BINARY_LIBRARY : BINARY_STATIC;
}

bool binary_contains(const char *path, const char *text)
{
    struct file_info info;
    scoped_fd int fd = open_regular(path, &info);
    if (fd < 0)
        return false;
    size_t size = MIN(info.size, 64 * MIB) + 1;
    scoped_free char *bytes = malloc(size);
    ssize_t length = bytes ? file_read_from(fd, bytes, size) : -1;
    return length > 0 && memmem(bytes, (size_t)length, text, strlen(text));
}

bool is_limiting_library(const char *path)
{
    const char *name = basename(path);
    return strstr(name, "libgpuslice.so") == name || strstr(name, "libvgpu.so") == name;
}
