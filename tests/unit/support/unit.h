/* What every unit test needs: cmocka, a few assertions, a scratch folder and seeded chance. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define UNIT_TEST(name) static void name(void **state __attribute__((unused)))

#define assert_contains(text, part)                                                                          \
    do {                                                                                                     \
        if (!strstr((text), (part)))                                                                         \
            fail_msg("\"%s\" does not contain \"%s\"", (text), (part));                                      \
    } while (0)

struct scratch_path {
    char text[256];
};

/* A path in a folder that is made on first use and removed when the test program ends. */
struct scratch_path scratch_path(const char *name);

/* Writes a file in the scratch folder. */
struct scratch_path scratch_file(const char *name, const void *content, size_t length);

/* GPUSLICE_TEST_SEED, or a fixed number. Printed, so that a failure can be repeated. */
uint64_t test_seed(void);

/* The next number below `bound` in the sequence that started from the first value of `state`. */
uint64_t chance_below(uint64_t *state, uint64_t bound);
