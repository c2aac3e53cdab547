/* A fork and a hold never overlap, whichever comes first. */
#include "base/clock.h"
#include "base/forks.h"
#include "support/unit.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONG_ENOUGH (100 * MILLISECOND)

static _Atomic bool is_holding, is_forking, is_fork_slow;

static void *hold(void *unused)
{
    while (is_fork_slow && !is_forking)
        clock_sleep(MILLISECOND);
    forks_hold();
    is_holding = true;
    clock_sleep(3 * LONG_ENOUGH);
    is_holding = false;
    forks_release();
    return unused;
}

static void expect_child_outside_hold(pthread_t holder)
{
    int status;
    pid_t child = fork();
    /* At _exit, ThreadSanitizer would report the parent's thread as leaked. */
    if (child == 0)
        syscall(SYS_exit_group, (int)is_holding);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(pthread_join(holder, NULL), 0);
    assert_int_equal(status, 0);
}

UNIT_TEST(a_fork_waits_for_a_hold)
{
    pthread_t holder;
    assert_int_equal(pthread_create(&holder, NULL, hold, NULL), 0);
    while (!is_holding)
        clock_sleep(MILLISECOND);
    expect_child_outside_hold(holder);
}

UNIT_TEST(a_hold_waits_for_a_fork_that_has_begun)
{
    pthread_t holder;
    is_fork_slow = true;
    assert_int_equal(pthread_create(&holder, NULL, hold, NULL), 0);
    expect_child_outside_hold(holder);
}

/* It is added first, and so runs last before the fork itself. */
static void slow_fork(void)
{
    is_forking = is_fork_slow;
    clock_sleep(is_fork_slow ? LONG_ENOUGH : 0);
}

int main(void)
{
    pthread_atfork(slow_fork, NULL, NULL);
    forks_hold();
    forks_release();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fork_waits_for_a_hold),
        cmocka_unit_test(a_hold_waits_for_a_fork_that_has_begun),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
