#include "base/clock.h"

#include <errno.h>
#include <time.h>

uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

void clock_sleep(uint64_t nanoseconds)
{
    uint64_t end;
    if (__builtin_add_overflow(clock_now(), nanoseconds, &end))
        end = UINT64_MAX;

    /* An absolute deadline does not drift under a storm of signals. */
    struct timespec deadline = {.tv_sec = (time_t)(end / SECOND), .tv_nsec = (long)(end % SECOND)};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL) == EINTR)
        continue;
}
