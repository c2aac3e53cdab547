#include "core/slice/early.h"
#include "core/slice/summary.h"
#include "node/dmem/cards.h"
#include "node/life/change.h"
#include "node/life/notes.h"
#include "node/life/suspend.h"
#include "tools/cli/named_slice.h"
#include "tools/cli/verbs.h"
#include "tools/run/ceiling.h"
#include "tools/run/concurrent.h"

static const char usage[] =
    "Usage: gpuslice set NAME [--memory SIZE] [--compute PERCENT] [--burst|--no-burst] [--priority RANK]\n"
    "                         [--suspend-when-idle DURATION|off] [--user USER]\n"
    "Changes a running slice. A raise must fit on the card. A quota below what the slice\n"
    "holds takes nothing away, and refuses more.\n\n"
    "  --user USER        whose slice it is, for root\n"
    "  --memory SIZE      the new quota on each GPU: 8G, 512M, 25%, or 0=8G,1=4G\n"
    "  --compute PERCENT  the new share of each GPU's time: 30, 30% or 12.5\n"
    "  --burst            use idle GPU time beyond the share\n"
    "  --no-burst         keep to the share\n"
    "  --priority RANK    whose work goes first: high (needs a share), normal or low\n"
    "  --suspend-when-idle DURATION\n"
    "                     move to host memory after so long without using the GPU, or off\n\n"
    "Example: gpuslice set notebook --memory 16G --compute 50\n";

struct change {
    char *user, *memory, *compute, *burst, *no_burst, *priority, *idle;
    uint64_t idle_after;
    uint32_t share;
    enum priority rank;
    struct quotas quotas;
    struct inventory inventory;
    struct slice slice;
    struct account enclosing; /* copies of the slices around `slice` */
    struct account own;       /* the slices around this process */
};

static bool is_named(const struct quotas *quotas, const struct card *card)
{
    for (unsigned i = 0; i < quotas->named.count; i++)
        if (quotas->named.cards[i] == card)
            return true;
    return quotas->named.count == 0;
}

static int work_out_limits(const void *context, struct gpu_spec *gpu, struct error *error)
{
    const struct change *change = context;
    const struct card *card = inventory_find(&change->inventory, &gpu->uuid);
    struct ceiling ceiling = ceiling_of(&change->enclosing, &gpu->uuid);
    struct limits before = gpu->limits;
    struct limits *limits = &gpu->limits;
    if (!card)
        return error_set(error, ENODEV, "%s is not visible here", gpu_uuid_format(&gpu->uuid).text);
    limits->compute = change->share ?: before.compute;
    limits->burst = change->burst || (before.burst && !change->no_burst);
    limits->priority = change->priority ? change->rank : before.priority;
    if (ledger_is_early(change->slice.public) && limits->priority != PRIORITY_LOW)
        return error_set(error, EPERM,
                         "the slice started ahead of its turn, and stays low until the jobs that it passed "
                         "have started");
    bool resized = change->memory && is_named(&change->quotas, card);
    bool inside = account_includes(&change->own, change->slice.public->folder);
    if (resized && !inside && ceiling_of(&change->own, &gpu->uuid).promised.memory < ceiling.limits.memory)
        return error_set(error, EPERM,
                         "GPU %u's real size cannot be seen from this slice; run this outside it",
                         card->index);
    /* From inside, the card looks no larger than the quota, and that is not the reason to give. */
    int sized =
        resized ? quota_on_card(&change->quotas, card, ceiling.limits.memory, &limits->memory, error) : 0;
    if (inside && (limits->memory > before.memory || limits->burst > before.burst ||
                   priority_exceeds(limits->priority, before.priority) ||
                   (before.compute && limits->compute > before.compute)))
        return error_set(error, EPERM, "a job cannot raise the limits of its own slice; run this outside it");
    if (sized < 0 ||
        check_under_ceiling(ceiling, card, resized ? limits->memory : 0, change->share, error) < 0)
        return -1;
    if (change->burst && !limits->compute)
        return error_set(error, EINVAL, BURST_NEEDS_SHARE);
    return change->priority ? check_priority(ceiling, card, *limits, error) : 0;
}

static int read_quotas(struct change *change, struct error *error)
{
    const struct card_list *named = &change->quotas.named;
    if (quotas_parse(&change->inventory, change->memory, &change->quotas, error) < 0)
        return -1;
    for (unsigned i = 0; i < named->count; i++)
        if (!spec_gpu(&change->slice.spec, &named->cards[i]->memory.uuid))
            return error_set(error, EINVAL, "GPU %u is not in this slice, and cannot be added",
                             named->cards[i]->index);
    return 0;
}

static int check_idle_time(const struct change *change, struct error *error)
{
    uint64_t before = change->slice.spec.idle_after;
    if (before && (!change->idle_after || change->idle_after > before) &&
        account_includes(&change->own, change->slice.public->folder))
        return error_set(error, EPERM, "a job cannot lengthen its own slice's; run this outside it");
    if (change->idle_after && change->inventory.cards[0].vendor != VENDOR_NVIDIA)
        return error_set(error, ENOTSUP, "it works only on NVIDIA's cards");
    return change->idle_after ? slice_check_idle_suspension(&change->slice, error) : 0;
}

static int read_values(struct change *change, struct error *error)
{
    bool changes_limits =
        change->memory || change->compute || change->burst || change->no_burst || change->priority;
    if (!changes_limits && !change->idle)
        return error_set(error, EINVAL,
                         "nothing to change; give --memory, --compute, --burst, --no-burst, --priority or "
                         "--suspend-when-idle");
    if (change->burst && change->no_burst)
        return error_set(error, EINVAL, "give --burst or --no-burst, not both");
    if (change->compute && share_parse(change->compute, &change->share, error) < 0)
        return error_wrap(error, "--compute");
    if (change->priority && priority_parse(change->priority, &change->rank, error) < 0)
        return error_wrap(error, "--priority");
    if (change->idle && idle_time_parse(change->idle, &change->idle_after, error) < 0)
        return error_wrap(error, "--suspend-when-idle");
    return 0;
}

static int change_slice(struct change *change, const char *name, struct error *error)
{
    const struct slice_spec *spec = &change->slice.spec;
    bool supervised;
    if (read_values(change, error) < 0)
        return -1;
    if (attach_to_named(&change->slice, name, change->user, error) < 0 ||
        account_copy(&change->enclosing, spec->parent, error) < 0 ||
        open_enclosing(&change->own, &supervised, error) < 0 ||
        cards_of_one_vendor(gpu_uuid_format(&spec->gpus[0].uuid).text, &change->inventory, error) < 0)
        return -1;
    if (change->compute && change->inventory.cards[0].vendor != VENDOR_NVIDIA)
        return error_set(error, ENOTSUP, "--compute works only on NVIDIA's cards");
    if (change->compute && spec->is_concurrent)
        return error_set(error, EINVAL, "slice '%s' cannot be given a share: " CONCURRENT_HAS_NO_SHARE,
                         spec->name);
    if (change->priority && change->rank != PRIORITY_NORMAL && ledger_is_of_0_1_0(change->slice.public))
        return error_set(error, ENOTSUP, "slice '%s' was started by 0.1.0, which knows no priorities",
                         spec->name);
    if (change->memory && read_quotas(change, error) < 0)
        return error_wrap(error, "--memory");
    if (change->idle && check_idle_time(change, error) < 0)
        return error_wrap(error, "--suspend-when-idle");
    if (slice_change(&change->slice, &change->inventory, work_out_limits, change, error) < 0)
        return -1;
    if (change->idle)
        slice_set_idle_after(&change->slice, change->idle_after);
    return 0;
}

int verb_set(char **arguments)
{
    static struct change change;
    const struct option options[] = {{"--user", OPTION_VALUE, &change.user},
                                     {"--memory", OPTION_VALUE, &change.memory},
                                     {"--compute", OPTION_VALUE, &change.compute},
                                     {"--burst", OPTION_SWITCH, &change.burst},
                                     {"--no-burst", OPTION_SWITCH, &change.no_burst},
                                     {"--priority", OPTION_VALUE, &change.priority},
                                     {"--suspend-when-idle", OPTION_VALUE, &change.idle},
                                     {0}};
    struct error error;
    int status;
    const char *name = options_read_around_name(arguments, options, usage, &status);
    if (!name)
        return status;
    return change_slice(&change, name, &error) < 0 ? fail(&error) : 0;
}
