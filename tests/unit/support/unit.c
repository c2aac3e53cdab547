#include "support/unit.h"

#include "base/scope.h"
#include "base/text.h"

#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>

static char folder[] = "/tmp/gpuslice-unit-XXXXXX";
static pid_t folder_owner;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position)
{
    (void)status, (void)kind, (void)position;
    return remove(path);
}

static void remove_folder(void)
{
    if (getpid() == folder_owner)
        nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

struct scratch_path scratch_path(const char *name)
{
    if (!folder_owner) {
        assert_non_null(mkdtemp(folder));
        folder_owner = getpid();
        atexit(remove_folder);
    }
    struct scratch_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

struct scratch_path scratch_file(const char *name, const void *content, size_t length)
{
    struct scratch_path path = scratch_path(name);
    scoped_fd int fd = open(path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    assert_int_equal(write(fd, content, length), length);
    return path;
}

uint64_t test_seed(void)
{
    uint64_t seed = 1;
    const char *text = getenv("GPUSLICE_TEST_SEED");
    if (text)
        assert_true(text_to_u64(text, 10, &seed, NULL));
    print_message("GPUSLICE_TEST_SEED=%" PRIu64 "\n", seed);
    return seed;
}

/* SplitMix64. */
uint64_t chance_below(uint64_t *state, uint64_t bound)
{
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return (value ^ value >> 31) % bound;
}
