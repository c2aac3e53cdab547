#include "base/error.h"
#include "support/unit.h"

#include <errno.h>

UNIT_TEST(context_gathers_in_front_of_the_cause)
{
    struct error error;
    errno = ENOENT;
    assert_int_equal(error_errno(&error, "cannot open %s", "x"), -1);
    assert_int_equal(error_wrap(&error, "slice %d", 7), -1);
    assert_string_equal(error.text, "slice 7: cannot open x: No such file or directory");
    assert_int_equal(error.code, ENOENT);
    assert_int_equal(errno, ENOENT);
}

UNIT_TEST(an_error_may_quote_itself)
{
    struct error error;
    assert_int_equal(error_set(&error, EINVAL, "bad"), -1);
    error_set(&error, 0, "very %s; try again", error.text);
    assert_string_equal(error.text, "very bad; try again");
    assert_int_equal(error.code, 0);
}

UNIT_TEST(a_long_context_does_not_push_out_the_cause)
{
    struct error error;
    error_set(&error, 0, "the cause");
    error_wrap(&error, "%2000s", "path");
    assert_int_equal(strlen(error.text), sizeof error.text - 1);
    assert_contains(error.text, ": the cause");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(context_gathers_in_front_of_the_cause),
        cmocka_unit_test(an_error_may_quote_itself),
        cmocka_unit_test(a_long_context_does_not_push_out_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
