/* Long options. getopt_long would accept abbreviations, which a later flag could make ambiguous. */
#pragma once
#include "base/error.h"

#include <stdbool.h>

/* As with env. */
enum { EXIT_OUR_FAILURE = 125 };

enum option_kind { OPTION_SWITCH, OPTION_VALUE, OPTION_VALUE_IF_ATTACHED };

struct option {
    const char *name; /* with its dashes */
    enum option_kind kind;
    char **value; /* stays NULL if the option is absent; "" for one given without a value */
};

/* Reads options up to "--" or the first other word, and returns the rest. Returns NULL after printing
 * an error, the version or `usage`, and then sets `*status`. `options` ends with a NULL name.
 * `usage` starts "Usage: PROGRAM". The shells' completions read its lines "  --option VALUE  meaning". */
char **options_read(char **arguments, const struct option *options, const char *usage, int *status);

/* For a command that takes nothing but options: another word is refused, with `advice`. Returns false where
 * options_read would return NULL. */
bool options_read_all(char **arguments, const struct option *options, const char *usage, const char *advice,
                      int *status);

/* The status that a program ends with, once its work has returned 0 or -1. Logs the failure, and counts lost
 * output as one. */
int exit_status_of(int result, struct error *error);
