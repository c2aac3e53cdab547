/* Slices overlap while the GPU has room, and take turns where that does more work or a share needs it. */
#include "support/pace_checks.h"

static struct load read_backs(void)
{
    struct load load = equal_kernels("read-backs", 100, 10 * MICROSECOND);
    load.waits_for_each = true;
    return load;
}

static struct load slow_launches(void)
{
    struct load load = equal_kernels("slow launches", 20, 20 * MICROSECOND);
    load.cpu_ns = 500 * MICROSECOND;
    return load;
}

static struct load half_busy(uint64_t stretch)
{
    struct load load = equal_kernels("half busy", 1, stretch);
    load.cpu_ns = stretch;
    return load;
}

static struct model_kernel small_kernels_and_then_a_long_one(const struct load *load, unsigned index)
{
    bool is_last = index + 1 == load->launches;
    return (struct model_kernel){.cpu_ns = 40 * MICROSECOND,
                                 .gpu_ns = is_last ? 20 * MILLISECOND : 5 * MICROSECOND,
                                 .function = 1 + is_last};
}

/* The work of four, each as a percentage of its work alone. A share of 0 stands for no limiter. */
static double work_of_four(struct load first, struct load others, const double percents[4], double got[4])
{
    static struct model_slice slices[4];
    double bare_first = model_bare_rate(first), bare_others = model_bare_rate(others), total = 0;
    const struct model_process *processes[4];
    for (unsigned i = 0; i < 4; i++) {
        slices[i] = (struct model_slice){.percent = percents[i], .burst = true};
        processes[i] = model_add(i == 0 ? first : others, percents[i] > 0 ? &slices[i] : NULL);
    }
    model_run(SECOND);
    model_measure(2 * SECOND);
    for (unsigned i = 0; i < 4; i++)
        total += got[i] = model_percent(processes[i], i == 0 ? bare_first : bare_others);
    print_message("%s and 3 x %s at %.0f: %.0f = %.0f + %.0f + %.0f + %.0f\n", first.name, others.name,
                  percents[0], total, got[0], got[1], got[2], got[3]);
    return total;
}

static const double quarters[4] = {25, 25, 25, 25}, no_limiter[4] = {0};

UNIT_TEST(a_launch_bound_job_pays_only_for_its_kernels)
{
    expect_alone(launch_bound_load(), (struct model_slice){.percent = 30}, 30, 0.2);
    expect_alone(launch_bound_load(), (struct model_slice){.percent = 5}, 5, 0.5);
    expect_alone(read_backs(), (struct model_slice){.percent = 5}, 5, 1);
}

/* Each of these costs a real program about 20 us, as much as a hundred launches that need not ask. */
UNIT_TEST(a_lone_launch_bound_job_is_seldom_interrupted)
{
    struct model_slice slice = {.percent = 50};
    model_reset();
    const struct model_process *process = model_add(launch_bound_load(), &slice);
    model_run(SECOND);
    model_measure(SECOND);
    assert_in_range(process->reviews, 100, 150);
    assert_in_range(process->watcher_wakes, 100, 150);
}

UNIT_TEST(a_lone_job_that_waits_for_a_long_kernel_is_not_taken_for_resting)
{
    struct model_slice slice = {.percent = 100};
    struct load load = launch_bound_load();
    load.kernel = small_kernels_and_then_a_long_one;
    const struct model *model = model_reset();
    const struct model_process *process = model_add(load, &slice);
    for (model_run(SECOND); process->steps < 100; model_run(100 * MICROSECOND))
        assert_true(notice_is_fresh(&process->policy.turn.notice, model->now, RESTED));
}

UNIT_TEST(requests_are_paid_for_by_the_rest_before_them)
{
    struct model_slice slice = {.percent = 25};
    struct load requests = equal_kernels("requests", 17, MILLISECOND);
    requests.period = 100 * MILLISECOND;
    requests.waits_for_each = true;
    model_reset();
    const struct model_process *process = model_add(requests, &slice);
    model_settle_and_measure();
    assert_int_equal(process->longest_block, 0);
}

UNIT_TEST(a_share_may_be_a_fraction)
{
    expect_alone(SHORT_KERNELS, (struct model_slice){.percent = 2.5}, 2.5, 0.25);
}

UNIT_TEST(four_jobs_do_as_much_as_with_no_limiter)
{
    const struct load small[] = {
        launch_bound_load(),        slow_launches(),           read_backs(), half_busy(500 * MICROSECOND),
        half_busy(2 * MILLISECOND), half_busy(5 * MILLISECOND)};
    double got[4];
    for (const struct load *load = small; load < small + COUNT_OF(small); load++) {
        assert_true(work_of_four(*load, *load, quarters, got) >=
                    0.9 * work_of_four(*load, *load, no_limiter, got));
        assert_true(work_of_four(training_load(), *load, quarters, got) >=
                    0.9 * work_of_four(training_load(), *load, no_limiter, got));
    }
}

UNIT_TEST(dense_jobs_do_more_by_turns)
{
    double got[4];
    assert_true(work_of_four(TOKEN_GRAPH, TOKEN_GRAPH, no_limiter, got) < 95);
    assert_true(work_of_four(TOKEN_GRAPH, TOKEN_GRAPH, quarters, got) >= 97);
}

UNIT_TEST(small_jobs_give_way_to_a_large_one_that_is_short_of_its_share)
{
    FOR_EACH_LOAD(load)
    {
        double got[4];
        work_of_four(*load, launch_bound_load(), (double[]){70, 10, 10, 10}, got);
        assert_true(got[0] >= 67 && got[1] >= 25 && got[2] >= 25 && got[3] >= 25);
    }
}

static void expect_beside(struct load load, struct model_slice slice, struct load other,
                          struct model_slice theirs, double least, double least_for_other)
{
    double bare = model_bare_rate(load), bare_other = model_bare_rate(other);
    const struct model_process *process = model_add(load, &slice), *neighbour = model_add(other, &theirs);
    model_settle_and_measure();
    expect_between(process, bare, least, 101);
    expect_between(neighbour, bare_other, least_for_other, 101);
}

UNIT_TEST(a_job_that_reads_back_often_keeps_its_share_of_its_speed)
{
    expect_beside(read_backs(), (struct model_slice){.percent = 25}, SHORT_KERNELS,
                  (struct model_slice){.percent = 70}, 23, 68);
}

UNIT_TEST(a_ceiling_with_room_to_spare_holds_nobody)
{
    expect_beside(launch_bound_load(), (struct model_slice){.percent = 30}, SHORT_KERNELS,
                  (struct model_slice){.percent = 30}, 90, 28);
}

UNIT_TEST(a_job_with_no_share_gives_way_but_is_never_frozen)
{
    expect_beside(SHORT_KERNELS, (struct model_slice){.percent = 70}, SHORT_KERNELS, (struct model_slice){0},
                  68, 20);
    expect_beside(SHORT_KERNELS, (struct model_slice){.percent = 100}, SHORT_KERNELS, (struct model_slice){0},
                  90, 4);
}

UNIT_TEST(shares_hold_beside_a_process_that_only_takes_turns)
{
    double bare = model_bare_rate(read_backs());
    struct model_slice small = {.percent = 25}, large = {.percent = 70};
    const struct model_process *process = model_add(read_backs(), &small);
    struct model_process *old = model_add(GRAPH, &large);
    old->old = true;
    model_settle_and_measure();
    expect_between(process, bare, 23, 35);
    expect_percent(old, 1, 70, 2);
}

UNIT_TEST(jobs_with_no_share_never_wait_for_each_other)
{
    struct model_slice a = {0}, b = {0};
    model_reset();
    const struct model_process *first = model_add(GRAPH, &a), *second = model_add(training_load(), &b);
    model_settle_and_measure();
    assert_int_equal(first->longest_block + second->longest_block, 0);
}

UNIT_TEST(a_service_is_no_slower_than_with_no_limiter)
{
    const struct load services[] = {requests_of(1, 2800 * MICROSECOND), requests_of(32, 860 * MICROSECOND)};
    for (size_t i = 0; i < COUNT_OF(services); i++) {
        struct model_slice service = {.percent = 50, .burst = true}, batch = service;
        struct service_figures bare = serve_beside(services[i], NULL, large_training_load(), NULL);
        struct service_figures paced = serve_beside(services[i], &service, large_training_load(), &batch);
        assert_true(paced.slow_step <= MIN(bare.slow_step, 2.6) && paced.idle_percent >= 85);
    }
}

UNIT_TEST(a_long_request_is_let_through_before_its_slice_falls_behind)
{
    struct model_slice service = {.percent = 25, .burst = true}, batch = {.percent = 70, .burst = true};
    struct load requests = requests_of(1, 12 * MILLISECOND);
    requests.period *= 3;
    assert_true(serve_beside(requests, &service, large_training_load(), &batch).slow_step <= 1.7);

    /* One that rests only briefly between requests takes no turns. */
    service = (struct model_slice){.percent = 40, .burst = true};
    batch = (struct model_slice){.percent = 60, .burst = true};
    requests = requests_of(1, 2800 * MICROSECOND);
    assert_true(serve_beside(requests, &service, large_training_load(), &batch).slow_step <= 3);
}

UNIT_TEST(pauses_fall_outside_the_programs_timing)
{
    struct model_slice slice = {.percent = 30};
    struct load load = equal_kernels("timed", 3, 300 * MICROSECOND);
    load.is_timed = load.never_waits = true;
    model_reset();
    const struct model_process *process = model_add(load, &slice);
    model_settle_and_measure();
    expect_percent(process, 1, 30, 1);
    assert_in_range(process->longest_timed_block, 0, MILLISECOND); /* behind a full queue */

    struct model_slice neighbour = {.percent = 70};
    slice.burst = neighbour.burst = true;
    model_add(GRAPH, &neighbour);
    model_settle_and_measure();
    assert_in_range(process->longest_timed_block, 0, 10 * MILLISECOND);
}

UNIT_TEST(a_job_that_is_asked_to_end_finishes_its_step_once)
{
    const struct model *model = model_reset();
    struct model_slice slice = {.percent = 5};
    const struct model_process *process = model_add(equal_kernels("slow", 10, 50 * MILLISECOND), &slice);
    model_run(200 * MILLISECOND);
    slice.state.interrupted_at = model->now;
    model_measure(600 * MILLISECOND);
    assert_int_equal(process->steps, 1);
    model_run(SECOND);
    slice.state.interrupted_at = model->now;
    model_measure(5 * SECOND);
    expect_percent(process, 1, 0, 0);
}

UNIT_TEST(a_storm_of_signals_frees_one_launch)
{
    struct model_slice slice = {.percent = 5};
    model_reset();
    struct model_process *process = model_add(equal_kernels("slow", 1, 100 * MILLISECOND), &slice);
    for (unsigned i = 0; i < 1000; i++) {
        model_run(MILLISECOND);
        policy_interrupted(&process->policy);
        process->wake_at = 0; /* a signal ends the nap */
    }
    assert_int_equal(process->steps, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_launch_bound_job_pays_only_for_its_kernels),
        cmocka_unit_test(a_lone_launch_bound_job_is_seldom_interrupted),
        cmocka_unit_test(a_lone_job_that_waits_for_a_long_kernel_is_not_taken_for_resting),
        cmocka_unit_test(requests_are_paid_for_by_the_rest_before_them),
        cmocka_unit_test(a_share_may_be_a_fraction),
        cmocka_unit_test(four_jobs_do_as_much_as_with_no_limiter),
        cmocka_unit_test(dense_jobs_do_more_by_turns),
        cmocka_unit_test(small_jobs_give_way_to_a_large_one_that_is_short_of_its_share),
        cmocka_unit_test(a_job_that_reads_back_often_keeps_its_share_of_its_speed),
        cmocka_unit_test(a_ceiling_with_room_to_spare_holds_nobody),
        cmocka_unit_test(a_job_with_no_share_gives_way_but_is_never_frozen),
        cmocka_unit_test(shares_hold_beside_a_process_that_only_takes_turns),
        cmocka_unit_test(jobs_with_no_share_never_wait_for_each_other),
        cmocka_unit_test(a_service_is_no_slower_than_with_no_limiter),
        cmocka_unit_test(a_long_request_is_let_through_before_its_slice_falls_behind),
        cmocka_unit_test(pauses_fall_outside_the_programs_timing),
        cmocka_unit_test(a_job_that_is_asked_to_end_finishes_its_step_once),
        cmocka_unit_test(a_storm_of_signals_frees_one_launch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
