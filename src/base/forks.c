#include "base/forks.h"

#include "base/clock.h"

#include <pthread.h>
#include <stdlib.h>

#define NAP MILLISECOND
#define MOST_NAPS (10 * SECOND / NAP)

/* Each side counts itself and then looks, so one sees the other. */
static _Atomic int holds, forks;

static void before_fork(void)
{
    forks++;
    for (unsigned naps = 0; holds > 0 && naps < MOST_NAPS; naps++)
        clock_nap_uncancelled(NAP);
}

static void in_parent(void)
{
    forks--;
}

static void in_child(void)
{
    holds = forks = 0;
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

void forks_hold(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    holds++;
    for (unsigned naps = 0; forks > 0 && naps < MOST_NAPS; naps++) {
        holds--;
        clock_nap_uncancelled(NAP);
        holds++;
    }
}

void forks_release(void)
{
    holds--;
}

int exit_handler_add(void (*handler)(void))
{
    forks_hold();
    int result = atexit(handler);
    forks_release();
    return result;
}

int exit_status_handler_add(void (*handler)(int status, void *unused))
{
    forks_hold();
    int result = on_exit(handler, NULL);
    forks_release();
    return result;
}
