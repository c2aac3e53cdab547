/* Resources that are released when their variable goes out of scope, and small generic macros. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN and MAX, which evaluate an argument twice */
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* `scoped_fd int fd = ...` is closed unless negative; `scoped_free char *text = ...` is freed.
 * Both keep errno. */
#define scoped_fd __attribute__((cleanup(scope_close), unused))
#define scoped_free __attribute__((cleanup(scope_free), unused))

static inline void scope_close(const int *fd)
{
    int saved_errno = errno;
    if (*fd >= 0)
        close(*fd);
    errno = saved_errno;
}

static inline void scope_free(void *address_of_pointer)
{
    int saved_errno = errno;
    void *pointer;
    __builtin_memcpy(&pointer, address_of_pointer, sizeof pointer);
    free(pointer);
    errno = saved_errno;
}

/* Passes a scoped descriptor on to a new owner. */
static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}
