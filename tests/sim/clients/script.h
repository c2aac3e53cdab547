/* Runs a test client's steps: each argument is one, such as "alloc plain 64". With no argument, or
 * at the argument "-", steps are read from standard input, a line each, until it closes.
 *
 * A step answers with one line: a result code, 0 for success, and then name=value pairs.
 * Sizes are in MiB. */
#pragma once

#include <stdint.h>

struct step {
    const char *name;
    int argument_count;
    int (*run)(char **arguments);
};

/* `steps` ends with an entry that has no name. Returns 1 if a step given as an argument failed. */
int run_script(const struct step *steps, char **arguments);

__attribute__((format(printf, 1, 2))) void report(const char *format, ...);
uint64_t number(const char *text);
uint64_t mebibytes(const char *text);
