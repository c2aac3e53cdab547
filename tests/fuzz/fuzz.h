/* Shared by the libFuzzer targets. */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert, it survives NDEBUG. */
#define require(condition)                                                                                   \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            fprintf(stderr, "%s:%d: required: %s\n", __FILE__, __LINE__, #condition);                        \
            abort();                                                                                         \
        }                                                                                                    \
    } while (0)

/* What is left of the fuzzer's bytes. */
struct input {
    const uint8_t *data;
    size_t size;
};

/* The next bytes, up to 8, as a little-endian number. Zeros follow the end. */
static inline uint64_t input_take(struct input *input, size_t bytes)
{
    uint64_t value = 0;
    bytes = MIN(bytes, input->size);
    memcpy(&value, input->data, bytes);
    input->data += bytes;
    input->size -= bytes;
    return value;
}

/* Replaces the program's one ledger with an empty one, which has `limit` on test GPUs 0 and 1.
 * Returns its folder. */
const char *scratch_ledger_renew(uint64_t limit);
