#include "base/library.h"

#include "base/scope.h"

#include <stdio.h>
#include <string.h>

int find_library(char path[PATH_MAX], struct error *error)
{
    static const char *const places[] = {".", "../" GPUSLICE_LIBRARY_FOLDER};
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return error_errno(error, "cannot find this program in /proc, which must be mounted");
    *strrchr(program, '/') = 0;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char candidate[PATH_MAX + 128];
        snprintf(candidate, sizeof candidate, "%s/%s/libgpuslice.so", program, places[i]);
        if (realpath(candidate, path) && access(path, R_OK) == 0)
            return 0;
    }
    return error_set(error, ENOENT,
                     "libgpuslice.so is neither in %s nor in its ../" GPUSLICE_LIBRARY_FOLDER
                     "; build or install gpuslice again",
                     program);
}
