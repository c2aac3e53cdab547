/* Puts one task into its step's slice, between fork and exec, while it is still root. */
#pragma once
#include "slurm/messages.h"

#include <slurm/spank.h>

/* Has the keeper set the step up, if no task has yet. Drains the node if that is at fault. Returns a socket
 * for task_enter_slice. */
int task_ask_keeper(int keeper, struct step_order *order, struct step_answer *answer, struct error *error);

int task_enter_slice(spank_t spank, int socket, const struct step_order *order, struct step_answer *answer,
                     struct error *error);
