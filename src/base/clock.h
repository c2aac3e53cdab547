/* Time, in nanoseconds. */
#pragma once

#include <stdint.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

/* The monotonic clock. */
uint64_t clock_now(void);

/* Sleeps for the whole time, whatever signals arrive. Keeps errno. */
void clock_sleep(uint64_t nanoseconds);
