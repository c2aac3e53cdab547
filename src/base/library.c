#include "base/library.h"

#include "base/scope.h"

#include <stdio.h>
#include <string.h>

/* Not realpath: once an upgrade has replaced this program, the link ends in " (deleted)". */
static int find_own_folder(char folder[PATH_MAX], struct error *error)
{
    ssize_t length = readlink("/proc/self/exe", folder, PATH_MAX - 1);
    char *last = length > 0 ? memrchr(folder, '/', (size_t)length) : NULL;
    if (!last)
        return error_errno(error, "cannot find this program in /proc, which must be mounted");
    *last = 0;
    return 0;
}

int find_library(char path[PATH_MAX], struct error *error)
{
    static const char *const places[] = {".", GPUSLICE_LIBRARY_FOLDER};
    char folder[PATH_MAX];
    if (find_own_folder(folder, error) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char candidate[2 * PATH_MAX];
        snprintf(candidate, sizeof candidate, "%s/%s/libgpuslice.so", folder, places[i]);
        if (realpath(candidate, path) && access(path, R_OK) == 0)
            return 0;
    }
    return error_set(error, ENOENT,
                     "libgpuslice.so is neither in %s nor in its " GPUSLICE_LIBRARY_FOLDER
                     "; build or install gpuslice again",
                     folder);
}

int find_companion(const char *name, char path[PATH_MAX], struct error *error)
{
    if (find_own_folder(path, error) < 0)
        return -1;
    size_t length = strlen(path);
    snprintf(path + length, PATH_MAX - length, "/%s", name);
    return access(path, X_OK) == 0 ? 0 : error_errno(error, "cannot run %s", path);
}
