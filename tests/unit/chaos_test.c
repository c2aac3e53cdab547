/* Workers are killed and stopped at any instruction of a charge, a share, a refund or a sweep. */
#include "base/clock.h"
#include "base/file.h"
#include "support/slices.h"

#include <signal.h>
#include <sys/wait.h>

enum { WORKERS = 6, SIGNALS = 1000, BLOCKS = 8 };
#define QUOTA (256 * MIB)
#define LARGEST_BLOCK (24 * MIB)
#define OBSERVERS_BLOCK (3 * MIB)
#define PATIENCE (60 * SECOND) /* only turns a hang into a failure */

struct worker {
    pid_t pid;
    bool stopped;
    _Atomic uint64_t steps;
    _Atomic uint64_t held; /* never more than it has been granted */
};

struct chaos {
    struct scratch_path parent, slice;
    uint64_t chance;
    struct worker workers[WORKERS];
};

struct block {
    uint64_t bytes, name;
    struct charge charge;
};

static void allocate(struct member *member, struct worker *self, struct block *block, uint64_t bytes)
{
    enum charge_result result = member_charge(member, bytes, &block->charge);
    if (result == CHARGE_FAILED)
        _exit(1);
    if (result == CHARGE_GRANTED) {
        block->bytes = bytes;
        block->name = random_u64();
        account_name(&member->account, &block->charge, block->name);
        self->held += bytes;
    }
}

/* Passes the memory to a second handle and frees the first. */
static void hand_over(struct member *member, struct block *block)
{
    struct charge second;
    struct error error;
    if (account_share(&member->account, &member->holder, block->name, &second, &error) < 0)
        _exit(1);
    block->name = random_u64();
    account_name(&member->account, &second, block->name);
    account_release(&member->account, &block->charge);
    block->charge = second;
}

static void work(const char *folder, struct worker *self, uint64_t chance)
{
    struct block blocks[BLOCKS] = {0};
    struct member member;
    struct error error;
    if (member_join(&member, folder, &error) < 0)
        _exit(1);

    for (;; self->steps++) {
        struct block *block = &blocks[chance_below(&chance, BLOCKS)];
        if (!block->bytes) {
            allocate(&member, self, block, MIB * (1 + chance_below(&chance, LARGEST_BLOCK / MIB)));
        } else if (chance_below(&chance, 8) == 0) {
            hand_over(&member, block);
        } else {
            self->held -= block->bytes;
            block->bytes = 0;
            account_release(&member.account, &block->charge);
        }
        /* Lets the test run on a machine with fewer cores than workers. */
        if (chance_below(&chance, 256) == 0)
            clock_sleep(50 * MICROSECOND);
    }
}

static void start(struct chaos *chaos, struct worker *worker)
{
    uint64_t chance = chance_below(&chaos->chance, UINT64_MAX);
    worker->held = 0;
    worker->stopped = false;
    pid_t pid = fork_worker();
    if (pid == 0)
        work(chaos->slice.text, worker, chance);
    worker->pid = pid;
}

static void stop(struct worker *worker)
{
    int status = 0;
    if (worker->stopped)
        return;
    kill(worker->pid, SIGSTOP);
    assert_int_equal(waitpid(worker->pid, &status, WUNTRACED), worker->pid);
    assert_true(WIFSTOPPED(status));
    worker->stopped = true;
}

static void resume(struct worker *worker)
{
    kill(worker->pid, SIGCONT);
    worker->stopped = false;
}

static void assert_survivors_progress(struct chaos *chaos)
{
    uint64_t deadline = clock_now() + PATIENCE;
    uint64_t steps[WORKERS];
    for (unsigned i = 0; i < WORKERS; i++)
        steps[i] = chaos->workers[i].steps;
    for (unsigned i = 0; i < WORKERS; i++) {
        while (!chaos->workers[i].stopped && chaos->workers[i].steps < steps[i] + 2) {
            if (clock_now() > deadline)
                fail_msg("worker %u has stalled", i);
            clock_sleep(100 * MICROSECOND);
        }
    }
}

/* With everyone frozen, the ledger covers what is held, and exceeds it by one call a worker at most. */
static void audit(struct chaos *chaos)
{
    uint64_t held = OBSERVERS_BLOCK;
    for (unsigned i = 0; i < WORKERS; i++) {
        stop(&chaos->workers[i]);
        held += chaos->workers[i].held;
    }
    struct gpu_uuid gpu = test_gpu(0);
    uint64_t most = MIN(QUOTA, held + WORKERS * LARGEST_BLOCK);
    assert_in_range(swept_usage(chaos->slice.text, &gpu), held, most);
    assert_in_range(swept_usage(chaos->parent.text, &gpu), held, most);
    for (unsigned i = 0; i < WORKERS; i++)
        resume(&chaos->workers[i]);
}

UNIT_TEST(kills_and_stops_leak_nothing_and_stall_nobody)
{
    struct chaos *chaos = shared_memory(sizeof *chaos);
    chaos->chance = test_seed();
    chaos->parent = slice_make(QUOTA, NULL);
    chaos->slice = slice_make(QUOTA, chaos->parent.text);

    struct member observer;
    struct charge kept, rest;
    struct error error;
    assert_succeeds(member_join(&observer, chaos->slice.text, &error), error);
    assert_int_equal(member_charge(&observer, OBSERVERS_BLOCK, &kept), CHARGE_GRANTED);

    for (unsigned i = 0; i < WORKERS; i++)
        start(chaos, &chaos->workers[i]);
    for (unsigned sent = 1; sent <= SIGNALS; sent++) {
        struct worker *victim = &chaos->workers[chance_below(&chaos->chance, WORKERS)];
        if (victim->stopped || chance_below(&chaos->chance, 2)) {
            kill_worker(victim->pid);
            start(chaos, victim);
        } else {
            stop(victim);
        }
        assert_survivors_progress(chaos);
        if (sent % 10 == 0)
            audit(chaos);
    }
    for (unsigned i = 0; i < WORKERS; i++)
        kill_worker(chaos->workers[i].pid);

    /* Nobody sweeps first: the charge itself has to find the dead. */
    assert_int_equal(member_charge(&observer, QUOTA - OBSERVERS_BLOCK, &rest), CHARGE_GRANTED);
    assert_int_equal(member_charge(&observer, 1, &rest), CHARGE_OVER_QUOTA);
    member_leave(&observer);
}

UNIT_TEST(a_forked_child_keeps_its_parents_charge_alive)
{
    struct scratch_path slice = slice_make(QUOTA, NULL);
    struct gpu_uuid gpu = test_gpu(0);
    struct member member;
    struct charge charge;
    struct error error;
    assert_succeeds(member_join(&member, slice.text, &error), error);
    assert_int_equal(member_charge(&member, MIB, &charge), CHARGE_GRANTED);

    pid_t child = fork_worker();
    if (child == 0)
        _exit(pause());
    member_leave(&member);
    assert_int_equal(swept_usage(slice.text, &gpu), MIB);
    kill_worker(child);
    assert_int_equal(swept_usage(slice.text, &gpu), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kills_and_stops_leak_nothing_and_stall_nobody),
        cmocka_unit_test(a_forked_child_keeps_its_parents_charge_alive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
