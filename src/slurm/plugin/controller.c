#include "slurm/plugin/controller.h"

#include "base/clock.h"

/* From 26.05 on, this keeps slurm_load_job taking a number. */
#define SLURM_BACKWARD_COMPAT
#include <slurm/slurm.h>
#include <stdio.h>
#include <string.h>

enum { ATTEMPTS = 3 };

static int slurm_failure(struct error *error, const char *what)
{
    return error_set(error, EIO, "cannot %s: %s", what, slurm_strerror(errno));
}

/* Slurm 23.11 changed the type of a host list. */
static void name_at(const char *nodes, uint32_t place, struct step_order *order)
{
    __auto_type list = slurm_hostlist_create(nodes);
    for (uint32_t i = 0; list && i <= place; i++) {
        scoped_free char *name = slurm_hostlist_shift(list);
        snprintf(order->node, sizeof order->node, "%s", name ?: "");
    }
    slurm_hostlist_destroy(list);
}

static int place_of(const char *nodes, const char *name)
{
    __auto_type list = slurm_hostlist_create(nodes);
    int place = list ? slurm_hostlist_find(list, name) : -1;
    slurm_hostlist_destroy(list);
    return place;
}

static int find_node(const job_info_t *job, uint32_t step, uint32_t place, struct step_order *order,
                     struct error *error)
{
    if (job->num_nodes == 1 || step == SLURM_EXTERN_CONT) {
        name_at(job->nodes, job->num_nodes == 1 ? 0 : place, order);
    } else if (step == SLURM_BATCH_SCRIPT || step == SLURM_INTERACTIVE_STEP) {
        name_at(job->batch_host, 0, order);
    } else {
        slurm_step_layout_t *layout = slurm_job_step_layout_get(
            &(slurm_step_id_t){.job_id = order->job, .step_het_comp = NO_VAL, .step_id = step});
        if (!layout)
            return slurm_failure(error, "get the step's nodes from the controller");
        name_at(layout->node_list, place, order);
        slurm_job_step_layout_free(layout);
    }
    return 0;
}

static int describe(const job_info_t *job, uint32_t step, uint32_t place, struct step_order *order,
                    struct error *error)
{
    bool has_shards = false;
    for (uint32_t i = 0; i < job->gres_detail_cnt; i++)
        has_shards |= job->gres_detail_str[i] && strstr(job->gres_detail_str[i], "shard");
    if (!job->nodes)
        return error_set(error, ESRCH, "the controller lists no nodes for the job");
    if (!has_shards)
        return 0;
    if (find_node(job, step, place, order, error) < 0)
        return -1;
    int index = place_of(job->nodes, order->node);
    if (index < 0 || (uint32_t)index >= job->gres_detail_cnt)
        return error_set(error, ESRCH, "the controller does not list '%s' among the job's nodes",
                         order->node);
    snprintf(order->job_name, sizeof order->job_name, "%s", job->name ?: "");
    if (snprintf(order->allocation, sizeof order->allocation, "%s", job->gres_detail_str[index] ?: "") >=
        (int)sizeof order->allocation)
        return error_set(error, E2BIG, "the list of the job's resources is too long");
    return 0;
}

static uint32_t id_of(const job_info_t *job)
{
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(25, 11, 0)
    return job->step_id.job_id;
#else
    return job->job_id;
#endif
}

int controller_describe_job(struct step_order *order, uint32_t step, uint32_t place, struct error *error)
{
    job_info_msg_t *reply = NULL;
    for (int attempt = 1; slurm_load_job(&reply, order->job, SHOW_ALL | SHOW_DETAIL) != SLURM_SUCCESS;
         attempt++) {
        if (attempt == ATTEMPTS)
            return slurm_failure(error, "get the job's allocation from the controller");
        clock_sleep(SECOND);
    }
    int result = error_set(error, ESRCH, "the controller does not know the job");
    /* The reply has the other members of an array or a heterogeneous job too. */
    for (uint32_t i = 0; i < reply->record_count; i++)
        if (id_of(&reply->job_array[i]) == order->job)
            result = describe(&reply->job_array[i], step, place, order, error);
    slurm_free_job_info_msg(reply);
    return result;
}

int controller_drain(char *node, char *reason, struct error *error)
{
    update_node_msg_t update;
    slurm_init_update_node_msg(&update);
    update.node_names = node;
    update.node_state = NODE_STATE_DRAIN;
    update.reason = reason;
    return slurm_update_node(&update) == SLURM_SUCCESS ? 0 : slurm_failure(error, "drain the node");
}
