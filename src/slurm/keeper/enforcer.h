/* What holds a step's limits. */
#pragma once
#include "slurm/keeper/step.h"

/* Chooses for the planned levels, and writes their dmem limits if it can use those. Needs root. */
int choose_enforcers(struct step *step, struct step_answer *answer);
