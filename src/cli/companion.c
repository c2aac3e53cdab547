#include "cli/companion.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int find_companion(const char *name, char path[PATH_MAX], struct error *error)
{
    if (!realpath("/proc/self/exe", path))
        return error_errno(error, "cannot find this program in /proc, which must be mounted");
    char *last = strrchr(path, '/') + 1;
    snprintf(last, (size_t)(path + PATH_MAX - last), "%s", name);
    return access(path, X_OK) == 0 ? 0 : error_errno(error, "cannot run %s", path);
}
