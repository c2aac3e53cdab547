/* The costs are those of an H200: a launch takes 4 us, a sleep overshoots by 55 us, and the driver gives busy
 * processes about 2 ms each and loses a tenth of the time between them. */
#include "support/pace_model.h"

#include "base/scope.h"

#include <string.h>

#define TICK (5 * MICROSECOND)
#define SLEEP_OVERSHOOT (55 * MICROSECOND)
#define SYNCHRONISE (15 * MICROSECOND)
#define TIME_SLICE (2 * MILLISECOND)
#define CONTEXT_SWITCH (100 * MICROSECOND)
#define PREEMPTION (220 * MICROSECOND)
#define COLLECTIVE_FUNCTION 999

static struct model model;

static struct model_kernel equal_kernel(const struct load *load, unsigned index)
{
    bool collective = load->ends_in_collective && index + 1 == load->launches;
    return (struct model_kernel){load->cpu_ns, load->gpu_ns, collective ? COLLECTIVE_FUNCTION : 1};
}

struct load equal_kernels(const char *name, unsigned launches, uint64_t gpu_ns)
{
    return (struct load){name, launches, equal_kernel, .cpu_ns = 10 * MICROSECOND, .gpu_ns = gpu_ns};
}

/* About 40 ms a step. The CPU is twice as fast as the GPU overall, and slower in two stretches. */
static struct model_kernel training_kernel(const struct load *load, unsigned index)
{
    (void)load;
    static const uint64_t microseconds[] = {5, 20, 160, 10, 35, 5, 110, 15, 70};
    bool cpu_bound = index < 30 || (index >= 400 && index < 560);
    uint64_t cpu = index == 0 ? 350 : index == 480 ? 1000 : 20;
    unsigned kind = cpu_bound ? 0 : index % COUNT_OF(microseconds);
    return (struct model_kernel){cpu * MICROSECOND, microseconds[kind] * MICROSECOND,
                                 1 + kind * 8 + index % 8};
}

struct load training_load(void)
{
    return (struct load){.name = "training", .launches = 1000, .kernel = training_kernel};
}

/* A marker is how much work must be done to reach it. */
static void *mark(const struct pace_stream *stream)
{
    const struct model_process *process = stream->context;
    return (void *)(uintptr_t)process->submitted_ns;
}

static bool reached(const struct pace_stream *stream, void *marker)
{
    const struct model_process *process = stream->context;
    return process->done_ns >= (uintptr_t)marker;
}

static void recycle(const struct pace_stream *stream, void *marker)
{
    (void)stream;
    (void)marker;
}

static bool is_collective(const struct pace_launch *launch)
{
    return (uintptr_t)launch->function == COLLECTIVE_FUNCTION;
}

static const struct pace_device device = {mark, reached, recycle, is_collective};

struct model *model_reset(void)
{
    memset(&model, 0, sizeof model);
    model.now = model.measured_from = 1000 * SECOND;
    return &model;
}

struct model_process *model_add(struct load load, struct model_slice *slice)
{
    struct model_process *process = &model.processes[model.count++];
    process->load = load;
    process->slice = slice;
    process->step_began_at = model.now;
    process->policy.backlog.device = &device;
    process->policy.notice = (struct notice){.magic = NOTICE_MAGIC, .id = model.count};
    return process;
}

static struct policy *look_around(struct model_process *process)
{
    struct surroundings *around = &process->policy.around;
    around->share_count = 0;
    for (struct model_slice *slice = process->slice; slice; slice = slice->parent)
        around->shares[around->share_count++] =
            (struct pace_share){&slice->state, slice->percent, slice->burst};
    around->peer_count = 0;
    for (struct model_process *peer = model.processes; peer < model.processes + model.count; peer++) {
        if (peer != process && peer->slice && peer->gpu == process->gpu)
            around->peers[around->peer_count++] = peer->policy.notice;
    }
    return &process->policy;
}

static void finish_step(struct model_process *process)
{
    const struct load *load = &process->load;
    if (!load->never_waits && process->done_ns < process->submitted_ns)
        return;
    process->steps++;
    process->slowest_step = MAX(process->slowest_step, model.now - process->step_began_at);
    process->step_began_at = load->period ? process->step_began_at + load->period : model.now;
    process->next_launch = 0;
    process->wake_at = MAX(process->step_began_at, model.now) + SYNCHRONISE + load->kernel(load, 0).cpu_ns;
}

static bool admitted(struct model_process *process)
{
    uint64_t wait = process->slice ? policy_admit(look_around(process), model.now) : POLICY_ADMITTED;
    if (process->blocked_since == 0)
        process->blocked_since = model.now;
    process->longest_block = MAX(process->longest_block, model.now - process->blocked_since);
    if (wait == POLICY_ADMITTED)
        process->blocked_since = 0;
    else
        process->wake_at = model.now + (wait > 0 ? wait + SLEEP_OVERSHOOT : 0);
    return wait == POLICY_ADMITTED;
}

static void launch_next(struct model_process *process)
{
    const struct load *load = &process->load;
    unsigned index = process->next_launch++;
    bool last = process->next_launch == load->launches;
    struct model_kernel kernel = load->kernel(load, index);
    if ((load->first_awaits_last && index == 0) || (load->ends_in_collective && last))
        process->gate_ns = process->submitted_ns + 1;
    if (load->first_awaits_last && last)
        process->gate_ns = 0;
    process->submitted_ns += kernel.gpu_ns;
    process->wake_at = model.now + (last ? 0 : load->kernel(load, index + 1).cpu_ns);
    if (!process->slice)
        return;
    struct pace_launch launch = {{.context = process}, (void *)(uintptr_t)kernel.function, 1, false};
    policy_launched(&process->policy, &launch, model.now);
    if (process->watch_at == 0)
        process->watch_at = model.now + SLEEP_OVERSHOOT;
}

static void run_cpu(struct model_process *process)
{
    if (process->lying) {
        process->policy.notice.phase = TURN_RUNNING;
        process->policy.notice.heartbeat = model.now;
    }
    if (process->stopped || process->lying)
        return;
    if (process->watch_at != 0 && model.now >= process->watch_at) {
        uint64_t wait = policy_watch(look_around(process), model.now);
        process->watch_at = wait == POLICY_ASLEEP ? 0 : model.now + wait + 2 * TICK;
    }
    if (model.now < process->wake_at)
        return;
    if (process->next_launch == process->load.launches)
        finish_step(process);
    else if (admitted(process))
        launch_next(process);
}

static void meet_in_collective(void)
{
    for (unsigned i = 0; i < model.count; i++) {
        const struct model_process *rank = &model.processes[i];
        if (!rank->load.ends_in_collective || rank->gate_ns == 0 || rank->done_ns != rank->gate_ns)
            return;
    }
    for (unsigned i = 0; i < model.count; i++)
        model.processes[i].gate_ns = 0;
}

static bool has_work(unsigned index, unsigned gpu)
{
    const struct model_process *process = &model.processes[index];
    return process->gpu == gpu && process->done_ns < process->submitted_ns;
}

static void run_gpu(unsigned index)
{
    struct model_gpu *gpu = &model.gpus[index];
    bool busy = has_work(gpu->owner, index);
    for (unsigned i = 1; i < model.count && (!busy || model.now >= gpu->slice_ends_at); i++) {
        unsigned other = (gpu->owner + i) % model.count;
        if (has_work(other, index)) {
            gpu->owner = other;
            gpu->switching_until = model.now + (busy ? PREEMPTION : CONTEXT_SWITCH);
            gpu->slice_ends_at = gpu->switching_until + TIME_SLICE;
            break;
        }
    }
    struct model_process *process = &model.processes[gpu->owner];
    if (process->gpu != index || model.now < gpu->switching_until)
        return;
    uint64_t work =
        MIN(TICK, (process->gate_ns ? process->gate_ns : process->submitted_ns) - process->done_ns);
    process->done_ns += work;
    process->window_ns[(model.now - model.measured_from) / MODEL_WINDOW % MODEL_WINDOWS] += work;
}

void model_run(uint64_t duration)
{
    for (uint64_t end = model.now + duration; model.now < end; model.now += TICK) {
        for (unsigned i = 0; i < model.count; i++)
            run_cpu(&model.processes[i]);
        meet_in_collective();
        for (unsigned i = 0; i < COUNT_OF(model.gpus); i++)
            run_gpu(i);
    }
}

void model_measure(uint64_t duration)
{
    model.measured_from = model.now;
    for (struct model_process *process = model.processes; process < model.processes + model.count;
         process++) {
        memset(process->window_ns, 0, sizeof process->window_ns);
        process->steps = process->slowest_step = process->longest_block = 0;
    }
    model_run(duration);
}

double model_percent(const struct model_process *process, double bare_rate)
{
    uint64_t work = 0;
    for (unsigned i = 0; i < MODEL_WINDOWS; i++)
        work += process->window_ns[i];
    return 100 * (double)work / (double)(model.now - model.measured_from) / bare_rate;
}

double model_bare_rate(struct load load)
{
    model_reset();
    const struct model_process *process = model_add(load, NULL);
    model_measure(2 * SECOND);
    double rate = model_percent(process, 1) / 100;
    model_reset();
    return rate;
}
