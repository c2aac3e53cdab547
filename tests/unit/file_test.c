#include "base/file.h"
#include "base/scope.h"
#include "support/unit.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

UNIT_TEST(a_file_is_the_same_by_path_and_by_descriptor)
{
    struct scratch_path path = scratch_file("file", "hello", 5);
    scoped_fd int fd = open(path.text, O_RDONLY);
    struct file_info by_path, by_fd;
    assert_int_equal(file_info_at(path.text, &by_path), 0);
    assert_int_equal(file_info_of(fd, &by_fd), 0);
    assert_true(file_id_equal(by_path.id, by_fd.id));
    assert_true(S_ISREG(by_fd.mode));
    assert_int_equal(by_fd.size, 5);
    assert_int_equal(by_fd.owner, geteuid());

    assert_int_equal(file_info_at(scratch_path("absent").text, &by_path), -1);
    assert_int_equal(errno, ENOENT);
}

UNIT_TEST(reading_truncates_and_terminates)
{
    char text[4];
    assert_int_equal(file_read(scratch_file("file", "hello", 5).text, text, sizeof text), 3);
    assert_string_equal(text, "hel");
    assert_int_equal(file_read(scratch_path("").text, text, sizeof text), -1);
    assert_int_equal(errno, EISDIR);
}

UNIT_TEST(a_descriptor_closes_with_its_scope_unless_taken)
{
    int closed, taken;
    {
        scoped_fd int first = open("/dev/null", O_RDONLY);
        scoped_fd int second = open("/dev/null", O_RDONLY);
        closed = first;
        taken = take_fd(&second);
    }
    assert_int_equal(fcntl(closed, F_GETFD), -1);
    assert_int_equal(close(taken), 0);
}

UNIT_TEST(a_forked_child_draws_other_numbers)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    random_u64();
    pid_t child = fork();
    uint64_t own = random_u64(), childs = 0;
    if (child == 0)
        _exit(write(ends[1], &own, sizeof own) < 0);
    assert_int_equal(read(ends[0], &childs, sizeof childs), sizeof childs);
    assert_int_not_equal(own, childs);
    waitpid(child, NULL, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_is_the_same_by_path_and_by_descriptor),
        cmocka_unit_test(reading_truncates_and_terminates),
        cmocka_unit_test(a_descriptor_closes_with_its_scope_unless_taken),
        cmocka_unit_test(a_forked_child_draws_other_numbers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
