/* What `status` reports, gathered once for both of its forms. */
#pragma once
#include "base/error.h"

#include <jansson.h>

/* {"slices": [...], "shared_between_users": ..., "state_folder": ...}. Damaged ledgers are reported on
 * standard error and left out. */
json_t *survey_slices(struct error *error);
