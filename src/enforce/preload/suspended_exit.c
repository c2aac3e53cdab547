/* The remaining handlers run on another thread. Where one blocks in the driver it is left behind, and a new
 * thread goes on with the next, so the job's own handlers still close its files. */
#include "enforce/preload/suspended_exit.h"

#include "base/clock.h"
#include "base/forks.h"
#include "base/thread.h"
#include "enforce/preload/blocked_calls.h"
#include "enforce/preload/gate.h"
#include "enforce/preload/mover.h"

#include <stdio.h>
#include <sys/syscall.h>

/* For a handler that waits in a way that cannot be recognised, as for a thread that is in the driver. */
#define HANDLER_PATIENCE (5 * SECOND)
#define EXIT_PATIENCE (30 * SECOND)
enum { MOST_THREADS = 1000 };

/* NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*): of the C++ ABI. With NULL it runs all that have not run.
 */
void __cxa_finalize(void *library);

static _Atomic bool has_begun, inherits_lock, is_finished;
static _Atomic pid_t runners[MOST_THREADS];

static void *run_handlers(void *runner)
{
    *(_Atomic pid_t *)runner = own_thread_number();
    __cxa_finalize(NULL);
    is_finished = true;
    return NULL;
}

static bool is_stuck(pid_t runner, uint64_t since)
{
    return (runner && blocked_calls_include(runner)) || clock_now() - since > HANDLER_PATIENCE;
}

static void finish_exit(int status, void *unused)
{
    (void)unused;
    if (atomic_exchange(&has_begun, true) || (mover_stage <= STAGE_RUNNING && !inherits_lock))
        return;
    gate_turn_away();
    uint64_t began = clock_now();
    unsigned started = 0;
    while (!is_finished && started < MOST_THREADS && clock_now() - began < EXIT_PATIENCE &&
           thread_start_in_background(run_handlers, (void *)&runners[started]) == 0) {
        for (uint64_t since = clock_now(); !is_finished && !is_stuck(runners[started], since);)
            clock_sleep(MILLISECOND);
        started++;
    }
    if (is_finished)
        return;
    /* What is left of `exit`, which the host has called. */
    fcloseall();
    syscall(SYS_exit_group, status);
}

void suspended_exit_prepare(void)
{
    exit_status_handler_add(finish_exit);
}

bool suspended_exit_has_begun(void)
{
    return has_begun;
}

void suspended_exit_forked(bool is_locked)
{
    inherits_lock |= is_locked;
    has_begun = false;
}
