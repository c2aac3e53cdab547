#include "base/conf.h"
#include "base/scope.h"
#include "support/unit.h"

#include <stdio.h>
#include <sys/stat.h>

static const struct conf_section schema[] = {
    {"", (const char *const[]){"name", NULL}},
    {"gpu", (const char *const[]){"memory", "compute", NULL}},
    {0},
};

struct transcript {
    char text[512];
};

static int transcribe(const struct conf_entry *entry, void *context, struct error *error)
{
    struct transcript *transcript = context;
    if (strcmp(entry->value, "wrong") == 0)
        return error_set(error, EINVAL, "the visitor objects");
    size_t length = strlen(transcript->text);
    snprintf(transcript->text + length, sizeof transcript->text - length, "%u[%s|%s]%s=%s;", entry->line,
             entry->section, entry->argument, entry->key, entry->value);
    return 0;
}

UNIT_TEST(the_habits_of_editors_are_tolerated)
{
    static const char text[] = "\xef\xbb\xbf# comment\r\n"
                               " NAME = \"a # b=c\" # comment\r\n"
                               "\r\n"
                               "[ GPU  GPU-1 ] # comment\r\n"
                               "Memory='8 GB'\r\n"
                               "compute =\n"
                               "[gpu]\n"
                               "memory\t=\tx#y";
    struct transcript transcript = {0};
    struct error error;
    struct scratch_path path = scratch_file("good.conf", text, strlen(text));
    assert_int_equal(conf_read(path.text, schema, transcribe, &transcript, &error), 0);
    assert_string_equal(transcript.text,
                        "2[|]name=a # b=c;5[gpu|GPU-1]memory=8 GB;6[gpu|GPU-1]compute=;8[gpu|]memory=x#y;");
}

UNIT_TEST(a_lone_carriage_return_ends_a_line_and_a_no_break_space_is_a_space)
{
    static const char text[] = "# comment\r[gpu\u00a0all]\rmemory\u00a0=\u00a08\u00a0G\u00a0# comment\r";
    struct transcript transcript = {0};
    struct error error;
    assert_int_equal(conf_parse("pasted.conf", text, strlen(text), schema, transcribe, &transcript, &error),
                     0);
    assert_string_equal(transcript.text, "3[gpu|all]memory=8 G;");
}

UNIT_TEST(a_mistake_is_named_with_its_line)
{
    static const char *const cases[][2] = {
        {"[gpu]\nmemroy = 1", "f:2: unknown key 'memroy'; did you mean 'memory'?"},
        {"\n\n[gpus]", "f:3: unknown section [gpus]; did you mean [gpu]?"},
        {"memory = 1", "f:1: 'memory' belongs in a [gpu] section"},
        {"[gpu]\nname = a", "f:2: 'name' belongs before the first section"},
        {"[gpu 0]\nmemory=1\n[gpu 1]\nmemory=1\n[gpu 0]\nMEMORY=2", "f:6: 'memory' is already set on line 2"},
        {"name", "f:1: expected 'key = value'"},
        {"= 1", "f:1: expected 'key = value'"},
        {"[gpu", "f:1: a section heading"},
        {"[]", "f:1: unknown section"},
        {"\nname = wrong", "f:2: the visitor objects"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct transcript transcript = {0};
        struct error error;
        const char *text = cases[i][0];
        assert_int_equal(conf_parse("f", text, strlen(text), schema, transcribe, &transcript, &error), -1);
        assert_contains(error.text, cases[i][1]);
    }
}

static struct error refusal_of(struct scratch_path path)
{
    struct transcript transcript = {0};
    struct error error;
    assert_int_equal(conf_read(path.text, schema, transcribe, &transcript, &error), -1);
    assert_contains(error.text, path.text);
    return error;
}

UNIT_TEST(only_small_regular_text_files_are_read)
{
    static char blank_lines[CONF_MAX_BYTES + 1];
    memset(blank_lines, '\n', sizeof blank_lines);
    assert_int_equal(mkfifo(scratch_path("fifo").text, 0600), 0);

    assert_int_equal(refusal_of(scratch_path("absent")).code, ENOENT);
    assert_int_equal(refusal_of(scratch_file("long", blank_lines, sizeof blank_lines)).code, EFBIG);
    struct error error = refusal_of(scratch_path("fifo"));
    assert_contains(error.text, "not a regular file");
    error = refusal_of(scratch_file("utf16", "n\0a\0", 4));
    assert_contains(error.text, "UTF-8");

    struct scratch_path longest = scratch_file("longest", blank_lines, CONF_MAX_BYTES);
    assert_int_equal(conf_read(longest.text, schema, transcribe, NULL, &error), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_habits_of_editors_are_tolerated),
        cmocka_unit_test(a_lone_carriage_return_ends_a_line_and_a_no_break_space_is_a_space),
        cmocka_unit_test(a_mistake_is_named_with_its_line),
        cmocka_unit_test(only_small_regular_text_files_are_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
