/* The programs that are built and installed beside gpuslice. */
#pragma once
#include "base/error.h"

#include <limits.h>

int find_companion(const char *name, char path[PATH_MAX], struct error *error);
