/* Plays Slurm's cgroup/v2 plugin, which accepts only a real cgroup file system: it has a script, its one
 * argument, put each slurmstepd into the stand-in tree. */
#include <slurm/spank.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma GCC visibility push(default)
SPANK_PLUGIN(step_cgroups, 1)

int slurm_spank_init(spank_t spank, int count, char **arguments)
{
    uint32_t job;
    uint32_t step;
    if (spank_context() != S_CTX_REMOTE)
        return 0;
    if (count != 1 || spank_get_item(spank, S_JOB_ID, &job) || spank_get_item(spank, S_JOB_STEPID, &step))
        return -1;
    char cgroup[64];
    char pid[16];
    pid_t child;
    int status = -1;
    snprintf(cgroup, sizeof cgroup, "/slurmstepd.scope/job_%u/step_%u/slurm", job, step);
    snprintf(pid, sizeof pid, "%d", getpid());
    if (posix_spawn(&child, arguments[0], NULL, NULL, (char *[]){arguments[0], cgroup, pid, NULL}, environ) ==
        0)
        waitpid(child, &status, 0);
    return status ? -1 : 0;
}
#pragma GCC visibility pop
