/* What a launch adds to the GPU's busy time, where the model's loads do not tell. */
#include "core/pacer/backlog.h"
#include "core/pacer/tuning.h"
#include "support/unit.h"

static struct pace_context context;
static struct backlog backlog;
static char first, second, event;

static void *no_marker(const struct pace_stream *stream, uint64_t *recorded_at)
{
    (void)stream;
    *recorded_at = 0;
    return NULL;
}

static enum stream_order independent(const struct pace_stream *stream)
{
    (void)stream;
    return STREAM_INDEPENDENT;
}

#define STREAM(name) (&(struct pace_stream){&context, &(name), NULL})

/* Launches a kernel with that price, and returns what it is charged. */
static uint64_t launch(const struct pace_stream *stream, uint64_t price, uint64_t now)
{
    struct pace_launch kernel = {.stream = *stream, .function = &backlog, .size = 1};
    struct price *known = price_of(&backlog.prices, &kernel);
    known->nanoseconds = price;
    known->samples = PRICE_MEMORY;
    backlog.usage.work = 0;
    struct lane *lane = backlog_lane(&backlog, &kernel, now);
    if (backlog_add(&backlog, lane, &kernel, SECOND, now))
        backlog_launched(&backlog, lane, true, now);
    backlog_close(&backlog, now);
    return backlog.usage.work;
}

static int start_with_two_streams(void **state)
{
    static const struct pace_device device = {.mark = no_marker, .order = independent};
    (void)state;
    backlog = (struct backlog){.device = &device};
    launch(STREAM(first), 0, 0);
    launch(STREAM(second), 0, 0);
    return 0;
}

UNIT_TEST(a_stream_pays_for_what_outlasts_the_others)
{
    assert_int_equal(launch(STREAM(first), 100, 1000), 100);
    assert_int_equal(launch(STREAM(second), 50, 1010), 0);
    assert_int_equal(launch(STREAM(second), 70, 1020), 30);
    assert_int_equal(launch(STREAM(first), 10, 2000), 10);
}

UNIT_TEST(a_wait_is_for_the_work_before_the_event_alone)
{
    launch(STREAM(first), 100, 1000);
    backlog_record(&backlog, STREAM(first), &event);
    launch(STREAM(first), 100, 1010);
    backlog_await(&backlog, STREAM(second), &event, false);
    assert_int_equal(launch(STREAM(second), 130, 1020), 30);
}

UNIT_TEST(a_stream_with_an_unknown_wait_pays_in_full)
{
    static char third;
    launch(STREAM(first), 100, 1000);
    backlog_await(&backlog, STREAM(second), &event, false);
    assert_int_equal(launch(STREAM(second), 50, 1010), 50);
    assert_int_equal(launch(STREAM(third), 50, 1020), 50);
    backlog_delay(&backlog, STREAM(first));
    assert_int_equal(launch(STREAM(first), 50, 1030), 50);
}

UNIT_TEST(a_kernel_that_ends_early_covers_nothing_afterwards)
{
    launch(STREAM(first), 100000, 1000);
    backlog_poll(&backlog, 2000);
    assert_int_equal(launch(STREAM(second), 50, 2000), 50);
}

static void *any_marker(const struct pace_stream *stream, uint64_t *recorded_at)
{
    *recorded_at = 0;
    return stream->handle;
}

static bool reached(struct pace_context *of, void *marker)
{
    return of && marker;
}

static bool untimed(struct pace_context *of, void *from, void *to, int64_t *nanoseconds)
{
    (void)of, (void)from, (void)to;
    *nanoseconds = 0;
    return false;
}

static void forget(struct pace_context *of, void *marker)
{
    (void)of, (void)marker;
}

UNIT_TEST(a_delay_lasts_until_a_marker_behind_it_is_reached)
{
    static const struct pace_device device = {any_marker, reached, untimed, forget, independent, 0};
    backlog.device = &device;
    launch(STREAM(first), 100, 1000);
    backlog_delay(&backlog, STREAM(first));
    backlog_poll(&backlog, 2000);
    assert_true(backlog.delayed_lanes);
    launch(STREAM(first), 100, 3000);
    backlog_poll(&backlog, 4000);
    assert_false(backlog.delayed_lanes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_stream_pays_for_what_outlasts_the_others, start_with_two_streams),
        cmocka_unit_test_setup(a_wait_is_for_the_work_before_the_event_alone, start_with_two_streams),
        cmocka_unit_test_setup(a_stream_with_an_unknown_wait_pays_in_full, start_with_two_streams),
        cmocka_unit_test_setup(a_kernel_that_ends_early_covers_nothing_afterwards, start_with_two_streams),
        cmocka_unit_test_setup(a_delay_lasts_until_a_marker_behind_it_is_reached, start_with_two_streams),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
