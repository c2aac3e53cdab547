/* Time, in nanoseconds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

/* The machine's monotonic clock, which reads the same in every time namespace. */
uint64_t clock_now(void);

/* 0 if `then` is later than `now`. */
static inline uint64_t time_since(uint64_t then, uint64_t now)
{
    return now > then ? now - then : 0;
}

/* Sleeps for the whole time, whatever signals arrive. Keeps errno. */
void clock_sleep(uint64_t nanoseconds);

/* False if a signal's handler cut the sleep short. Keeps errno. */
bool clock_nap(uint64_t nanoseconds);

/* A nap that is no cancellation point, as the C library's sleeps all are. Keeps errno. */
void clock_nap_uncancelled(uint64_t nanoseconds);
