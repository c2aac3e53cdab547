/* Starts gpuslice-slurm, which is installed beside the plugin. */
#pragma once
#include "slurm/messages.h"

/* libgpuslice.so, which is in the plugin's folder or the one above. */
int helper_find_library(char path[LEDGER_PATH_SIZE], struct error *error);

/* Has the node surveyed for the slurmd that calls this, and passes on each line of the outcome. */
int helper_survey(char *config, void (*say)(const char *line), struct error *error);

/* Returns the socket to a new keeper, which is no descendant of the caller, so that Slurm's signals to the
 * job miss it. It ends when the socket is shut down. */
int helper_start_keeper(const struct step_order *order, struct error *error);
