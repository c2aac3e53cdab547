/* Admission is atomic across processes. */
#include "support/slices.h"

#include <pthread.h>

enum { RACERS = 64, ROUNDS = 300 };
#define QUOTA (10 * GIB)
#define PRIZE (6 * GIB)

struct race {
    pthread_barrier_t barrier;
    _Atomic unsigned winners[ROUNDS];
    _Atomic unsigned failures;
};

static void run_racer(struct race *race, const char *folder, uint64_t chance)
{
    struct member member;
    struct error error;
    bool joined = member_join(&member, folder, &error) == 0;

    for (unsigned round = 0; round < ROUNDS; round++) {
        struct charge charge;
        pthread_barrier_wait(&race->barrier);
        for (uint64_t turns = chance_below(&chance, 3); turns > 0; turns--)
            sched_yield();
        enum charge_result result = joined ? member_charge(&member, PRIZE, &charge) : CHARGE_FAILED;
        race->winners[round] += result == CHARGE_GRANTED;
        race->failures += result == CHARGE_FAILED;

        pthread_barrier_wait(&race->barrier);
        if (result == CHARGE_GRANTED)
            account_release(&member.account, &charge);
    }
    _exit(0);
}

static void hold_race(const struct scratch_path *folders, unsigned folder_count)
{
    struct race *race = shared_memory(sizeof *race);
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&race->barrier, &between_processes, RACERS);

    uint64_t seed = test_seed();
    pid_t racers[RACERS];
    for (unsigned i = 0; i < RACERS; i++)
        if ((racers[i] = fork_worker()) == 0)
            run_racer(race, folders[i % folder_count].text, seed * RACERS + i);
    for (unsigned i = 0; i < RACERS; i++)
        assert_worker_succeeds(racers[i]);

    assert_int_equal(race->failures, 0);
    for (unsigned round = 0; round < ROUNDS; round++)
        assert_int_equal(race->winners[round], 1);
}

UNIT_TEST(exactly_one_racer_gets_six_tenths_of_the_quota)
{
    struct scratch_path slice = slice_make(QUOTA, NULL);
    hold_race(&slice, 1);
}

UNIT_TEST(racers_in_sibling_slices_meet_in_the_parent)
{
    struct scratch_path parent = slice_make(QUOTA, NULL);
    struct scratch_path children[4];
    for (size_t i = 0; i < COUNT_OF(children); i++)
        children[i] = slice_make(QUOTA, parent.text);
    hold_race(children, COUNT_OF(children));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exactly_one_racer_gets_six_tenths_of_the_quota),
        cmocka_unit_test(racers_in_sibling_slices_meet_in_the_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
