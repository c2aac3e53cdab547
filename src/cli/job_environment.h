/* What the command inherits. */
#pragma once
#include "cli/plan.h"

#include <limits.h>

/* Looks beside this program, then where `make install` puts it. */
int find_library(char path[PATH_MAX], struct error *error);

int export_slice(const struct plan *plan, struct ledger *slice, const char *library, struct error *error);
