/* What the plugin asks of Slurm's controller. The job's environment is its user's to forge. */
#pragma once
#include "slurm/messages.h"

/* Fills in the allocation and the job's name, for the order's job and node. */
int controller_describe_job(struct step_order *order, struct error *error);

/* Fills in the node's shards, in releases where those can change while slurmd runs. */
int controller_count_shards(struct step_order *order, struct error *error);

int controller_drain(char *node, char *reason, struct error *error);
