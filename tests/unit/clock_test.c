#include "base/clock.h"
#include "support/unit.h"

#include <signal.h>
#include <sys/time.h>

static void ignore(int signal_number)
{
    (void)signal_number;
}

UNIT_TEST(signals_do_not_cut_a_sleep_short)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    uint64_t start = clock_now();
    clock_sleep(20 * MILLISECOND);
    uint64_t slept = clock_now() - start;
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_true(slept >= 20 * MILLISECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signals_do_not_cut_a_sleep_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
