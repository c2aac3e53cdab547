#pragma once
#include "base/error.h"

#include <limits.h>

/* Looks beside this program, then where `make install` puts it. */
int find_library(char path[PATH_MAX], struct error *error);
