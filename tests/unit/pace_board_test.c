/* How a process learns of its neighbours: their board files, and the card's utilisation. */
#include "base/clock.h"
#include "pacer/board.h"
#include "pacer/unmanaged.h"
#include "support/unit.h"

#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#define NOW (1000 * SECOND)
#define PEER_FILE "turn-01000000000000000000000000000000-"

static const uint8_t first_gpu[16] = {1}, second_gpu[16] = {2};
static struct board own, peer;
static struct notice seen[MAX_PEERS];

static void publish(struct board *board, uint64_t heartbeat)
{
    board_publish(board, &(struct notice){NOTICE_MAGIC, .id = 7, heartbeat, .phase = TURN_RUNNING});
}

static unsigned look(void)
{
    board_scan(&own, NOW);
    return board_read(&own, seen, NOW);
}

static int open_both(void **state)
{
    (void)state;
    bool opened = board_open(&own, scratch_path(".").text, first_gpu, 1) &&
                  board_open(&peer, scratch_path(".").text, first_gpu, 2);
    publish(&own, NOW);
    publish(&peer, NOW);
    return !opened;
}

static int remove_both(void **state)
{
    (void)state;
    board_remove(&own);
    board_remove(&peer);
    board_close(&own);
    board_close(&peer);
    return 0;
}

UNIT_TEST(only_peers_on_the_same_gpu_are_seen)
{
    static struct board elsewhere;
    assert_true(board_open(&elsewhere, scratch_path(".").text, second_gpu, 3));
    publish(&elsewhere, NOW);
    assert_int_equal(look(), 1);
    assert_int_equal(seen[0].id, 7);
    assert_int_equal(seen[0].phase, TURN_RUNNING);
    board_close(&elsewhere);
}

UNIT_TEST(a_heartbeat_from_the_future_is_not_believed)
{
    publish(&peer, NOW + SECOND);
    assert_int_equal(look(), 0);
    publish(&peer, UINT64_MAX);
    assert_int_equal(look(), 0);
}

UNIT_TEST(a_file_that_shrinks_is_ignored)
{
    assert_int_equal(look(), 1);
    assert_int_equal(truncate(scratch_path(peer.name).text, 10), 0);
    assert_int_equal(board_read(&own, seen, NOW), 0);
}

UNIT_TEST(things_that_are_not_boards_are_ignored)
{
    char garbage[sizeof(struct notice)];
    memset(garbage, 0xff, sizeof garbage);
    scratch_file(PEER_FILE "garbage", garbage, sizeof garbage);
    assert_int_equal(mkfifo(scratch_path(PEER_FILE "pipe").text, 0600), 0);
    assert_int_equal(mkdir(scratch_path(PEER_FILE "folder").text, 0700), 0);
    assert_int_equal(symlink(peer.name, scratch_path(PEER_FILE "link").text), 0);
    assert_int_equal(look(), 1);
}

UNIT_TEST(an_abandoned_file_is_removed_and_a_live_owner_makes_it_again)
{
    publish(&peer, NOW - 100 * SECOND);
    assert_int_equal(look(), 0);
    assert_int_equal(access(scratch_path(peer.name).text, F_OK), -1);
    board_scan(&peer, NOW);
    publish(&peer, NOW);
    assert_int_equal(look(), 1);
}

UNIT_TEST(a_missing_folder_is_reported_and_survived)
{
    static struct board lost;
    assert_false(board_open(&lost, scratch_path("missing").text, first_gpu, 4));
    publish(&lost, NOW);
    board_scan(&lost, NOW);
    assert_int_equal(board_read(&lost, seen, NOW), 0);
}

UNIT_TEST(work_outside_every_turn_shows_an_unmanaged_process)
{
    assert_true(unmanaged_duty(0.30, 0.70, 0) == 0);
    assert_true(unmanaged_duty(0.38, 0.70, 0) == 0);
    assert_true(unmanaged_duty(1.00, 0.05, 0) == 0);
    assert_true(fabs(unmanaged_duty(1.00, 0.70, 0) - 1) < 0.01);
    assert_true(fabs(unmanaged_duty(0.65, 0.70, 0) - 0.5) < 0.01);
    assert_true(fabs(unmanaged_duty(1.00, 0.05, 1) - 1) < 0.01);
    assert_true(unmanaged_duty(0.95, 0.05, 1) == 0);
}

#define WITH_BOARDS(test) cmocka_unit_test_setup_teardown(test, open_both, remove_both)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_BOARDS(only_peers_on_the_same_gpu_are_seen),
        WITH_BOARDS(a_heartbeat_from_the_future_is_not_believed),
        WITH_BOARDS(a_file_that_shrinks_is_ignored),
        WITH_BOARDS(things_that_are_not_boards_are_ignored),
        WITH_BOARDS(an_abandoned_file_is_removed_and_a_live_owner_makes_it_again),
        WITH_BOARDS(a_missing_folder_is_reported_and_survived),
        cmocka_unit_test(work_outside_every_turn_shows_an_unmanaged_process),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
