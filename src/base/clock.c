#include "base/clock.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define UNKNOWN INT64_MIN

static _Atomic int64_t namespace_offset = UNKNOWN;

/* A child may be born into another time namespace. */
static void forget_offset(void)
{
    namespace_offset = UNKNOWN;
}

/* The file describes the namespace of the process's children, which is its own unless it has called unshare.
 */
static bool has_namespace_of_its_children(void)
{
    char own[64] = "", children[64] = "";
    return readlink("/proc/self/ns/time", own, sizeof own - 1) > 0 &&
           readlink("/proc/self/ns/time_for_children", children, sizeof children - 1) > 0 &&
           strcmp(own, children) == 0;
}

/* By system calls that are no cancellation points, since callers may hold a lock. */
static int64_t read_offset(void)
{
    char text[128] = "";
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/timens_offsets", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    syscall(SYS_read, fd, text, sizeof text - 1);
    syscall(SYS_close, fd);
    /* The first line is "monotonic SECONDS NANOSECONDS", and only the seconds have a sign. */
    const char *rest = text + strcspn(text, "-0123456789");
    bool is_behind = *rest == '-';
    rest += is_behind;
    int64_t offset = (int64_t)(text_next_number(&rest, 10) * SECOND) * (is_behind ? -1 : 1);
    offset += (int64_t)text_next_number(&rest, 10);
    return offset != 0 && has_namespace_of_its_children() ? offset : 0;
}

__attribute__((noinline)) static int64_t learn_offset(void)
{
    static atomic_flag handler_set = ATOMIC_FLAG_INIT;
    int saved_errno = errno;
    if (!atomic_flag_test_and_set(&handler_set))
        pthread_atfork(NULL, NULL, forget_offset);
    int64_t offset = read_offset();
    namespace_offset = offset;
    errno = saved_errno;
    return offset;
}

uint64_t clock_now(void)
{
    struct timespec now;
    int64_t offset = atomic_load_explicit(&namespace_offset, memory_order_relaxed);
    if (offset == UNKNOWN)
        offset = learn_offset();
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec - (uint64_t)offset;
}

static struct timespec timespec_of(uint64_t nanoseconds)
{
    return (struct timespec){.tv_sec = (time_t)(nanoseconds / SECOND),
                             .tv_nsec = (long)(nanoseconds % SECOND)};
}

bool clock_nap(uint64_t nanoseconds)
{
    struct timespec time = timespec_of(nanoseconds);
    return clock_nanosleep(CLOCK_MONOTONIC, 0, &time, NULL) != EINTR;
}

void clock_nap_uncancelled(uint64_t nanoseconds)
{
    int saved_errno = errno;
    struct timespec time = timespec_of(nanoseconds);
    syscall(SYS_nanosleep, &time, NULL);
    errno = saved_errno;
}

void clock_sleep(uint64_t nanoseconds)
{
    /* Measured from the start, so that it does not drift under a storm of signals. */
    uint64_t began_at = clock_now();
    while (!clock_nap(time_since(clock_now() - began_at, nanoseconds)))
        continue;
}
