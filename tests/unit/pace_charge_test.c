/* What the pacer takes for a job's GPU time, against what the model's GPU did. */
#include "core/pacer/charge.h"
#include "support/pace_checks.h"

/* Runs the load with no share, beside so many others, and compares. */
static void expect_measured_in_model(struct load load, struct load other, unsigned others, double within)
{
    struct model_slice slices[MODEL_PROCESSES] = {0};
    const struct model_process *process = model_add(load, &slices[0]);
    for (unsigned i = 1; i <= others; i++)
        model_add(other, &slices[i]);
    model_run(SECOND);
    uint64_t before = slices[0].state.busy_ns;
    model_measure(3 * SECOND);
    double measured = 100 * (double)(slices[0].state.busy_ns - before) / (3 * SECOND);
    expect_percent(process, 1, measured, within);
}

static void expect_measured(struct load load, struct load other, unsigned others, double within)
{
    model_reset();
    expect_measured_in_model(load, other, others, within);
}

static void expect_measured_alone(struct load load, double within)
{
    expect_measured(load, load, 0, within);
}

UNIT_TEST(a_job_with_no_share_is_measured)
{
    FOR_EACH_LOAD(load)
    {
        expect_measured_alone(*load, 1);
    }
    expect_measured_alone(launch_bound_load(), 1);
}

UNIT_TEST(a_neighbours_time_slices_are_not_charged)
{
    FOR_EACH_LOAD(load)
    {
        expect_measured(*load, launch_bound_load(), 3, 8);
        expect_measured(*load, GRAPH, 1, 4);
        expect_measured(launch_bound_load(), *load, 1, 1);
    }
    expect_measured(launch_bound_load(), launch_bound_load(), 3, 1);
}

UNIT_TEST(a_markers_own_time_is_in_no_kernels_price)
{
    for (unsigned others = 0; others <= 3; others += 3) {
        model_reset()->device.marker_ns = 5 * MICROSECOND;
        expect_measured_in_model(launch_bound_load(), launch_bound_load(), others, 1);
    }
}

/* One kernel, whose time depends on its arguments. */
static struct model_kernel uneven_kernel(const struct load *load, unsigned index)
{
    return (struct model_kernel){load->cpu_ns, index + 1 == load->launches ? load->gpu_ns : 5 * MICROSECOND,
                                 1, .stream = 0};
}

UNIT_TEST(a_kernel_that_is_sometimes_long_pays_for_that)
{
    struct load load = equal_kernels("uneven", 50, 40 * MILLISECOND);
    load.kernel = uneven_kernel;
    expect_measured_alone(load, 4);
    expect_measured(load, GRAPH, 1, 8);
}

UNIT_TEST(streams_that_run_at_once_pay_once)
{
    struct load load = equal_kernels("streams", 40, 2 * MILLISECOND);
    load.streams = 4;
    load.period = 50 * MILLISECOND;
    expect_measured_alone(load, 2);
    load.period = 0;
    expect_measured(load, GRAPH, 1, 4);
    expect_alone(load, (struct model_slice){.percent = 30}, 30, 2);
}

UNIT_TEST(launch_bound_streams_each_pay)
{
    struct load load = launch_bound_load();
    load.streams = 4;
    expect_measured_alone(load, 1);
}

UNIT_TEST(small_kernels_that_run_at_once_pay_once)
{
    struct load load = recurrent_load();
    expect_measured_alone(load, 2);
    expect_alone(load, (struct model_slice){.percent = 30}, 30, 2);
    load.streams = 4;
    expect_measured_alone(load, 2);
    /* Until the transfer is known to be over, the streams are taken to run one after another. */
    load.transfer_ns = 100 * MICROSECOND;
    expect_measured_alone(load, 15);
}

/* Each waits for the one before it, in the other stream. */
static struct model_kernel alternating_kernel(const struct load *load, unsigned index)
{
    return (struct model_kernel){load->cpu_ns, load->gpu_ns, 1, index % 2, 2U >> index % 2};
}

UNIT_TEST(streams_that_wait_for_each_other_each_pay)
{
    struct load load = equal_kernels("alternating", 20, 20 * MICROSECOND);
    load.kernel = alternating_kernel;
    load.streams = 2;
    load.period = MILLISECOND;
    expect_measured_alone(load, 1);
    load.streams_block = true;
    expect_measured_alone(load, 1);
}

UNIT_TEST(a_transfer_from_the_host_is_free)
{
    struct load load = SHORT_KERNELS;
    load.transfer_ns = 15 * MILLISECOND;
    expect_measured_alone(load, 1);
    load.never_waits = true;
    expect_measured_alone(load, 1);
}

static struct model_kernel first_stream_kernel(const struct load *load, unsigned index)
{
    (void)index;
    return (struct model_kernel){load->cpu_ns, load->gpu_ns, 1, 0, 0};
}

UNIT_TEST(waiting_for_another_streams_transfer_is_free)
{
    struct load load = SHORT_KERNELS;
    load.transfer_ns = 15 * MILLISECOND;
    load.streams = 2;
    load.transfer_stream = 1;
    expect_measured_alone(load, 1);
    load.kernel = first_stream_kernel;
    expect_measured_alone(load, 1);
}

UNIT_TEST(launches_that_block_are_charged)
{
    struct load load = equal_kernels("blocking", 10, 500 * MICROSECOND);
    load.launches_block = true;
    expect_measured_alone(load, 3);
}

UNIT_TEST(a_huge_kernel_is_charged_while_it_runs)
{
    struct model_slice slice = {.percent = 50};
    model_reset();
    model_add(equal_kernels("huge", 1, 2 * SECOND), &slice);
    model_run(SECOND);
    assert_in_range(slice.state.busy_ns, 990 * MILLISECOND, SECOND);
}

UNIT_TEST(few_launches_are_marked)
{
    struct model_slice slice = {.percent = 100};
    struct load load = equal_kernels("empty", 1000, 5 * MICROSECOND);
    load.cpu_ns = 5 * MICROSECOND;
    model_reset();
    const struct model_process *process = model_add(load, &slice);
    model_settle_and_measure();
    assert_in_range(process->markers, 1, process->steps * load.launches / 80);
}

UNIT_TEST(the_longest_launch_is_known)
{
    const struct model *model = model_reset();
    struct model_slice slice = {0};
    struct model_process *process = model_add(GRAPH, &slice);
    model_run(5 * SECOND);
    assert_in_range(pace_state_longest_launch(&slice.state, model->now).nanoseconds, 6900 * MICROSECOND,
                    7100 * MICROSECOND);
    process->load.gpu_ns = MILLISECOND;
    model_run(4 * SECOND);
    assert_in_range(pace_state_longest_launch(&slice.state, model->now).nanoseconds, 900 * MICROSECOND,
                    1100 * MICROSECOND);
}

UNIT_TEST(a_kernel_has_a_price_for_each_size_that_its_first_run_does_not_raise)
{
    static struct prices prices;
    struct company alone = {0, 1};
    struct price *small = price_of(&prices, &(struct pace_launch){.function = &prices, .size = 128});
    price_learn(small, MILLISECOND, alone);
    price_learn(small, 10 * MICROSECOND, alone);
    assert_int_equal(small->nanoseconds, 10 * MICROSECOND);
    assert_ptr_equal(price_of(&prices, &(struct pace_launch){.function = &prices, .size = 132}), small);
    assert_int_equal(price_of(&prices, &(struct pace_launch){.function = &prices, .size = 256})->samples, 0);
}

UNIT_TEST(a_price_follows_a_lasting_change_but_not_one_odd_launch)
{
    struct company alone = {0, 1};
    struct price price = {0};
    for (int i = 0; i < 100; i++)
        price_learn(&price, 100 * MICROSECOND, alone);
    price_learn(&price, 200 * MICROSECOND, alone);
    assert_in_range(price.nanoseconds, 100 * MICROSECOND, 115 * MICROSECOND);
    for (int i = 0; i < 20; i++)
        price_learn(&price, 200 * MICROSECOND, alone);
    assert_in_range(price.nanoseconds, 190 * MICROSECOND, 200 * MICROSECOND);
}

static bool fast_elapsed(struct pace_context *context, void *from, void *to, int64_t *nanoseconds)
{
    (void)context;
    *nanoseconds = (int64_t)((uintptr_t)to - (uintptr_t)from) / 10000 * 10001;
    return true;
}

static void forget_marker(struct pace_context *context, void *marker)
{
    (void)context, (void)marker;
}

UNIT_TEST(a_fast_clock_on_the_gpu_does_not_run_away)
{
    const struct pace_device device = {.elapsed = fast_elapsed, .recycle = forget_marker};
    struct pace_context context = {0};
    for (uint64_t at = SECOND; at < 20 * SECOND; at += 10 * MILLISECOND) {
        struct batch batch = {.marker = (void *)at, .closed_at = at};
        assert_int_equal(time_marker(&device, &context, &batch, at + MILLISECOND), at);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fast_clock_on_the_gpu_does_not_run_away),
        cmocka_unit_test(a_kernel_has_a_price_for_each_size_that_its_first_run_does_not_raise),
        cmocka_unit_test(a_job_with_no_share_is_measured),
        cmocka_unit_test(a_neighbours_time_slices_are_not_charged),
        cmocka_unit_test(a_markers_own_time_is_in_no_kernels_price),
        cmocka_unit_test(a_kernel_that_is_sometimes_long_pays_for_that),
        cmocka_unit_test(streams_that_run_at_once_pay_once),
        cmocka_unit_test(launch_bound_streams_each_pay),
        cmocka_unit_test(small_kernels_that_run_at_once_pay_once),
        cmocka_unit_test(streams_that_wait_for_each_other_each_pay),
        cmocka_unit_test(a_transfer_from_the_host_is_free),
        cmocka_unit_test(waiting_for_another_streams_transfer_is_free),
        cmocka_unit_test(a_price_follows_a_lasting_change_but_not_one_odd_launch),
        cmocka_unit_test(launches_that_block_are_charged),
        cmocka_unit_test(a_huge_kernel_is_charged_while_it_runs),
        cmocka_unit_test(few_launches_are_marked),
        cmocka_unit_test(the_longest_launch_is_known),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
