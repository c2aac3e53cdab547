/* Finds gpuslice's other files from the running program, so that an installation can be moved. */
#pragma once
#include "base/error.h"

#include <limits.h>

/* Beside this program, or in the library folder of its installation. */
int find_library(char path[PATH_MAX], struct error *error);

/* The program of that name beside this one. */
int find_companion(const char *name, char path[PATH_MAX], struct error *error);
