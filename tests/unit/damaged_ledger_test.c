/* Another user, another version or a full disk may have written the ledger. */
#include "support/slices.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define HEADER_FIELD(field) offsetof(struct ledger_header, field)

static void overwrite(const char *folder, size_t offset, const void *bytes, size_t size)
{
    scoped_fd int fd = ledger_open_part(folder, "ledger", O_WRONLY);
    assert_int_equal(pwrite(fd, bytes, size, (off_t)offset), size);
}

static void overwrite_with_garbage(const char *folder, size_t offset, size_t size, uint64_t *chance)
{
    scoped_free uint8_t *garbage = malloc(size);
    for (size_t i = 0; garbage && i < size; i++)
        garbage[i] = (uint8_t)chance_below(chance, 256);
    overwrite(folder, offset, garbage, size);
}

static void assert_refused(const char *folder, const char *cause)
{
    struct error errors[3];
    assert_null(ledger_open(folder, &errors[0]));
    assert_null(ledger_copy(folder, false, &errors[1]));
    assert_null(ledger_copy(folder, true, &errors[2]));
    for (size_t i = 0; i < COUNT_OF(errors); i++) {
        assert_contains(errors[i].text, folder);
        assert_contains(errors[i].text, cause);
        assert_null(strchr(errors[i].text, '\n'));
    }
}

UNIT_TEST(a_truncated_ledger_is_refused)
{
    static const off_t lengths[] = {sizeof(struct ledger_file) - 1, LEDGER_HEADER_SIZE, 100, 8, 0};
    struct scratch_path slice = slice_make(GIB, NULL);
    scoped_fd int fd = ledger_open_part(slice.text, "ledger", O_WRONLY);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        assert_int_equal(ftruncate(fd, lengths[i]), 0);
        assert_refused(slice.text, "truncated");
    }
}

UNIT_TEST(a_foreign_file_is_refused)
{
    uint64_t chance = test_seed();
    struct scratch_path slice = slice_make(GIB, NULL);
    overwrite(slice.text, HEADER_FIELD(version), &(uint32_t){99}, sizeof(uint32_t));
    assert_refused(slice.text, "format version 99");
    overwrite_with_garbage(slice.text, 0, LEDGER_HEADER_SIZE, &chance);
    assert_refused(slice.text, "not a gpuslice ledger");
}

UNIT_TEST(a_fifo_or_a_link_in_its_place_is_refused)
{
    struct scratch_path folder = scratch_path("odd"), ledger = scratch_path("odd/ledger");
    assert_int_equal(mkdir(folder.text, 0700), 0);
    assert_int_equal(mkfifo(ledger.text, 0600), 0);
    assert_refused(folder.text, "not a gpuslice ledger");

    char target[LEDGER_PATH_SIZE];
    snprintf(target, sizeof target, "%s/ledger", slice_make(GIB, NULL).text);
    assert_int_equal(unlink(ledger.text), 0);
    assert_int_equal(symlink(target, ledger.text), 0);
    assert_refused(folder.text, "cannot open");
}

UNIT_TEST(impossible_header_values_are_refused)
{
    static const struct {
        size_t offset, size;
    } fields[] = {
        {HEADER_FIELD(holders_used), 4},
        {HEADER_FIELD(holdings_used), 4},
        {HEADER_FIELD(phase), 4},
        {HEADER_FIELD(name), LEDGER_NAME_SIZE},
        {HEADER_FIELD(parent), LEDGER_PATH_SIZE},
    };
    uint8_t ones[LEDGER_PATH_SIZE];
    memset(ones, 0xff, sizeof ones);
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        struct scratch_path slice = slice_make(GIB, NULL);
        overwrite(slice.text, fields[i].offset, ones, fields[i].size);
        assert_refused(slice.text, "damaged");
    }
}

UNIT_TEST(a_slice_that_encloses_itself_is_refused)
{
    struct scratch_path slice = slice_make(GIB, NULL);
    overwrite(slice.text, HEADER_FIELD(parent), slice.text, strlen(slice.text));
    struct account account;
    struct error error;
    assert_int_equal(account_open(&account, slice.text, &error), -1);
    assert_contains(error.text, "nest at most");
}

UNIT_TEST(garbage_in_the_tables_never_lifts_the_quota)
{
    uint64_t chance = test_seed();
    for (int round = 0; round < 50; round++) {
        struct scratch_path slice = slice_make(GIB, NULL);
        struct member member;
        struct charge charge;
        struct error error;
        assert_succeeds(member_join(&member, slice.text, &error), error);
        assert_int_equal(member_charge(&member, MIB, &charge), CHARGE_GRANTED);

        overwrite_with_garbage(slice.text, offsetof(struct ledger_file, holders), LEDGER_PAGE, &chance);
        overwrite_with_garbage(slice.text, offsetof(struct ledger_file, holdings), LEDGER_PAGE, &chance);
        overwrite_with_garbage(slice.text, HEADER_FIELD(holdings_cursor), sizeof(uint32_t), &chance);
        account_release(&member.account, &charge);
        assert_int_not_equal(member_charge(&member, MIB, &charge), CHARGE_FAILED);
        assert_int_equal(member_charge(&member, GIB + 1, &charge), CHARGE_OVER_QUOTA);
        member_leave(&member);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_truncated_ledger_is_refused),
        cmocka_unit_test(a_foreign_file_is_refused),
        cmocka_unit_test(a_fifo_or_a_link_in_its_place_is_refused),
        cmocka_unit_test(impossible_header_values_are_refused),
        cmocka_unit_test(a_slice_that_encloses_itself_is_refused),
        cmocka_unit_test(garbage_in_the_tables_never_lifts_the_quota),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
