#include "cdi/image.h"

#include "doctor/binary.h"

#include <fcntl.h>
#include <stdio.h>

#ifdef __aarch64__
#define GLIBC_LOADER "/lib/ld-linux-aarch64.so.1"
#define MUSL_LOADER "/lib/ld-musl-aarch64.so.1"
#else
#define GLIBC_LOADER "/lib64/ld-linux-x86-64.so.2"
#define MUSL_LOADER "/lib/ld-musl-x86_64.so.1"
#endif

enum { DEEPEST_INTERPRETER = 4 };

static struct path_text path_of_descriptor(int fd)
{
    struct path_text path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

/* Alpine's gcompat puts a loader of that name there, which hands over to musl's. */
static bool loader_reads_preload_file(const char *root)
{
    scoped_fd int fd = root_open(root, GLIBC_LOADER, O_PATH);
    return fd >= 0 && binary_contains(path_of_descriptor(fd).text, "/etc/ld.so.preload");
}

static struct path_text find_program(const struct bundle *bundle, const char *word)
{
    const char *folder =
        json_string_value(json_object_get(json_object_get(bundle->config, "process"), "cwd"));
    if (strchr(word, '/'))
        return path_join(word[0] == '/' || !folder ? "" : folder, word);
    scoped_free char *folders = strdup(bundle_variable(bundle, "PATH") ?: "");
    for (char *rest = folders; rest;) {
        struct path_text path = path_join(strsep(&rest, ":"), word);
        if (root_has(bundle->rootfs.text, path.text))
            return path;
    }
    return (struct path_text){""};
}

/* A script counts as its interpreter. */
static bool is_built_for_musl(const char *root, struct path_text program)
{
    for (int depth = 0; depth < DEEPEST_INTERPRETER; depth++) {
        char start[256];
        scoped_fd int fd = root_open(root, program.text, O_PATH);
        if (fd >= 0 && binary_kind_of(path_of_descriptor(fd).text) == BINARY_MUSL)
            return true;
        if (sscanf(root_read(root, "", program.text, start, sizeof start), "#! %255s", program.text) != 1)
            return false;
    }
    return false;
}

static int refuse(const char *why, struct error *error)
{
    return error_set(error, ENOEXEC,
                     "%s, so it cannot load gpuslice's library and the slice would not hold; use an image "
                     "based on glibc, such as Debian, Ubuntu or UBI",
                     why);
}

/* A static first program is let through: it is mostly an init, and cannot load CUDA itself. */
int image_check(const struct bundle *bundle, struct error *error)
{
    const char *root = bundle->rootfs.text;
    if (!loader_reads_preload_file(root))
        return refuse(root_has(root, MUSL_LOADER) ? "the image is based on musl"
                                                  : "the image has no glibc loader at " GLIBC_LOADER,
                      error);
    if (is_built_for_musl(root, find_program(bundle, bundle_argument(bundle, 0) ?: "")))
        return refuse("the container's command is built for musl", error);
    return 0;
}
