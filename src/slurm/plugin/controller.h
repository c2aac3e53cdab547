/* What the plugin asks of Slurm's controller. The job's environment is its user's to forge. */
#pragma once
#include "slurm/messages.h"

/* Fills in the order's node, allocation and job name. `step` is Slurm's number for it, and `place` is this
 * node's position among the step's. */
int controller_describe_job(struct step_order *order, uint32_t step, uint32_t place, struct error *error);

int controller_drain(char *node, char *reason, struct error *error);
