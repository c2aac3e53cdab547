/* The costs are those of an H200: a sleep overshoots by 55 us, and the driver gives busy processes about 2 ms
 * each and loses a tenth of the time between them. */
#include "support/pace_model.h"

#include "base/scope.h"

#include <math.h>
#include <string.h>

#define TICK (5 * MICROSECOND)
#define SLEEP_OVERSHOOT (55 * MICROSECOND)
#define SYNCHRONISE (15 * MICROSECOND)
#define SUBMISSION (10 * MICROSECOND)
#define DRIVER_SLICE (2 * MILLISECOND)
#define CONTEXT_SWITCH (100 * MICROSECOND)
#define PREEMPTION (220 * MICROSECOND)
#define COLLECTIVE_FUNCTION 999

static struct model model;

static struct model_kernel equal_kernel(const struct load *load, unsigned index)
{
    bool collective = load->ends_in_collective && index + 1 == load->launches;
    return (struct model_kernel){load->cpu_ns, load->gpu_ns, collective ? COLLECTIVE_FUNCTION : 1,
                                 .stream = index % MAX(load->streams, 1)};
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
                                 1 + kind * 8 + index % 8, .stream = 0};
}

struct load training_load(void)
{
    return (struct load){.name = "training", .launches = 1000, .kernel = training_kernel};
}

static struct model_kernel transformer_kernel(const struct load *load, unsigned index)
{
    static const uint64_t microseconds[] = {25, 150, 10, 50, 200, 60, 200, 5, 40, 10, 400, 20};
    unsigned kind = index % COUNT_OF(microseconds);
    return (struct model_kernel){load->cpu_ns, microseconds[kind] * MICROSECOND, 1 + kind, .stream = 0};
}

struct load large_training_load(void)
{
    return (struct load){"large training", 1000, transformer_kernel, .cpu_ns = 20 * MICROSECOND};
}

static struct model_kernel token_kernel(const struct load *load, unsigned index)
{
    return (struct model_kernel){40 * MICROSECOND, (index % 8 == 0 ? 10 : 5) * MICROSECOND, 1 + index % 8,
                                 .stream = index % MAX(load->streams, 1)};
}

struct load launch_bound_load(void)
{
    return (struct load){.name = "launch-bound", .launches = 200, .kernel = token_kernel};
}

static struct model_kernel recurrent_kernel(const struct load *load, unsigned index)
{
    unsigned layer = index / 2 % load->streams;
    bool is_product = index % 2 == 0;
    uint64_t cpu = index % 200 == 0 ? 700 : 5;
    return (struct model_kernel){cpu * MICROSECOND, (is_product ? 15 : 5) * MICROSECOND, 1 + is_product,
                                 layer, is_product && layer > 0 ? 1U << (layer - 1) : 0};
}

struct load recurrent_load(void)
{
    return (struct load){.name = "recurrent", .launches = 800, .kernel = recurrent_kernel, .streams = 2};
}

static struct model_entry *entry_at(struct model_stream *stream, uint64_t place)
{
    return &stream->entries[place % COUNT_OF(stream->entries)];
}

static void enqueue(struct model_stream *stream, struct model_entry entry)
{
    entry.visible_at = model.now + SUBMISSION;
    *entry_at(stream, stream->tail++) = entry;
}

static void *mark(const struct pace_stream *stream, uint64_t *recorded_at)
{
    struct model_process *process = (struct model_process *)stream->context;
    uint64_t *marker = process->spare_count > 0 ? process->spare_markers[--process->spare_count]
                                                : &process->marker_times[process->markers_made++];
    *marker = 0;
    *recorded_at = model.now;
    process->markers++;
    if (model.device.marker_ns > 0)
        enqueue(stream->handle, (struct model_entry){.left_ns = model.device.marker_ns, .is_free = true});
    enqueue(stream->handle, (struct model_entry){.marker = marker});
    return marker;
}

static bool reached(struct pace_context *context, void *marker)
{
    (void)context;
    return *(uint64_t *)marker != 0;
}

/* The GPU's clock is a little fast. */
static bool elapsed(struct pace_context *context, void *from, void *to, int64_t *nanoseconds)
{
    (void)context;
    *nanoseconds = (int64_t)(*(uint64_t *)to - *(uint64_t *)from);
    *nanoseconds += *nanoseconds / 10000;
    return true;
}

static void recycle(struct pace_context *context, void *marker)
{
    struct model_process *process = (struct model_process *)context;
    process->spare_markers[process->spare_count++] = marker;
}

static enum stream_order order(const struct pace_stream *stream)
{
    const struct model_process *process = (struct model_process *)stream->context;
    if (!process->load.streams_block)
        return STREAM_INDEPENDENT;
    return stream->handle == process->streams ? STREAM_DEFAULT : STREAM_BLOCKING;
}

struct model *model_reset(void)
{
    memset(&model, 0, sizeof model);
    model.now = model.measured_from = 1000 * SECOND;
    model.device = (struct pace_device){mark, reached, elapsed, recycle, order, .marker_ns = 0};
    return &model;
}

struct model_process *model_add(struct load load, struct model_slice *slice)
{
    struct model_process *process = &model.processes[model.count++];
    process->load = load;
    process->slice = slice;
    process->step_began_at = model.now;
    process->watch_at = POLICY_ASLEEP;
    process->policy.backlog.device = &model.device;
    process->policy.backlog.prices.dice = model.count;
    process->policy.turn.notice =
        (struct notice){.magic = NOTICE_MAGIC, .id = model.count, .slice = (uintptr_t)slice};
    return process;
}

static struct policy *look_around(struct model_process *process)
{
    struct entitlement *entitlement = &process->policy.entitlement;
    struct peers *peers = &process->policy.peers;
    entitlement->level_count = 0;
    entitlement->priority = process->slice->priority;
    for (struct model_slice *slice = process->slice; slice; slice = slice->parent)
        entitlement->levels[entitlement->level_count++] = (struct pace_share){
            &slice->state, (uint32_t)(slice->percent * ONE_PERCENT), slice->burst, slice->is_cap};
    peers->count = 0;
    for (struct model_process *peer = model.processes; peer < model.processes + model.count; peer++) {
        if (peer == process || !peer->slice || peer->gpu != process->gpu)
            continue;
        struct notice *notice = &peers->notices[peers->count++];
        *notice = (struct notice){0};
        memcpy(notice, &peer->policy.turn.notice,
               peer->old || process->old ? SHORTEST_NOTICE : sizeof *notice);
    }
    return &process->policy;
}

/* Markers aside. */
static bool has_own_work(struct model_process *process)
{
    for (struct model_stream *stream = process->streams; stream < process->streams + MODEL_STREAMS;
         stream++) {
        for (uint64_t place = stream->head; place < stream->tail; place++) {
            if (!entry_at(stream, place)->marker)
                return true;
        }
    }
    return false;
}

static uint64_t time_to_next_step(struct model_process *process)
{
    uint64_t period = process->load.period;
    process->dice = process->dice * UINT64_C(6364136223846793005) + 1442695040888963407;
    double chance = (double)((process->dice >> 40) + 1) / (1 << 24);
    return process->load.arrives_at_random ? (uint64_t)((double)period * (0.45 - 0.55 * log(chance)))
                                           : period;
}

static void finish_step(struct model_process *process)
{
    const struct load *load = &process->load;
    process->step_ns[process->steps++ % MODEL_STEPS] = model.now - process->step_began_at;
    process->step_began_at = load->period ? process->step_began_at + time_to_next_step(process) : model.now;
    process->next_launch = 0;
    process->wake_at = MAX(process->step_began_at, model.now) + load->kernel(load, 0).cpu_ns;
}

static bool admitted(struct model_process *process, const struct pace_launch *launch)
{
    bool is_clear = policy_is_clear(&process->policy, launch, model.now);
    uint64_t wait = is_clear ? POLICY_ADMITTED : policy_admit(look_around(process), launch, model.now);
    process->reviews += !is_clear;
    if (process->blocked_since == 0)
        process->blocked_since = model.now;
    uint64_t *longest = launch->being_timed ? &process->longest_timed_block : &process->longest_block;
    *longest = MAX(*longest, model.now - process->blocked_since);
    process->naps += wait != POLICY_ADMITTED;
    if (wait == POLICY_ADMITTED)
        process->blocked_since = 0;
    else
        process->wake_at = model.now + (wait > 0 ? wait + SLEEP_OVERSHOOT : 0);
    return wait == POLICY_ADMITTED;
}

static void stop_spinning(struct model_process *process)
{
    for (size_t i = 0; i < COUNT_OF(process->streams->entries); i++)
        process->streams->entries[i].spins = false;
}

static void leave_call(struct model_process *process)
{
    if (process->in_call)
        backlog_launched(&process->policy.backlog, process->in_call, true, model.now);
    process->in_call = NULL;
}

static void await_streams(struct model_process *process, const struct pace_stream *waiter, unsigned streams)
{
    struct backlog *backlog = &process->policy.backlog;
    for (; streams; streams &= streams - 1) {
        struct model_stream *other = &process->streams[__builtin_ctz(streams)];
        if (!process->load.streams_block) {
            backlog_record(backlog, &(struct pace_stream){waiter->context, other, NULL}, other);
            backlog_await(backlog, waiter, other, process->load.transfer_ns > 0);
        }
        enqueue(waiter->handle, (struct model_entry){.awaited = other, .awaited_place = other->tail});
    }
}

static void launch_next(struct model_process *process)
{
    const struct load *load = &process->load;
    unsigned index = process->next_launch;
    bool last = index + 1 == load->launches;
    struct model_kernel kernel = load->kernel(load, index);
    struct model_stream *stream = &process->streams[kernel.stream];
    struct pace_launch launch = {
        .stream = {&process->context, stream},
        .kind = kernel.function == COLLECTIVE_FUNCTION ? LAUNCH_COLLECTIVE : LAUNCH_WORK,
        .function = (void *)(uintptr_t)kernel.function,
        .size = 1,
        .synced_at = process->synced_at,
        .being_timed = load->is_timed && index > 0,
    };
    if (stream->tail - stream->head >= MODEL_QUEUE || (process->slice && !admitted(process, &launch)))
        return;
    if (index == 0 && load->transfer_ns > 0) {
        struct model_stream *carrier = &process->streams[load->transfer_stream];
        backlog_delay(&process->policy.backlog, &(struct pace_stream){&process->context, carrier, NULL});
        enqueue(carrier, (struct model_entry){.left_ns = load->transfer_ns, .is_free = true});
        kernel.awaits |= carrier == stream ? 0 : 1U << load->transfer_stream;
    }
    await_streams(process, &launch.stream, kernel.awaits);
    if (process->slice) {
        process->in_call = policy_launch(&process->policy, &launch, model.now);
        if (policy_needs_watcher(&process->policy, process->watch_at, model.now))
            process->watch_at = model.now + SLEEP_OVERSHOOT;
    }
    bool spins = (load->first_awaits_last && index == 0) || (load->ends_in_collective && last);
    enqueue(stream, (struct model_entry){.left_ns = kernel.gpu_ns, .spins = spins});
    if (load->first_awaits_last && last)
        stop_spinning(process);
    if (!load->launches_block)
        leave_call(process);
    process->next_launch++;
    process->synchronising = load->waits_for_each || load->launches_block || (last && !load->never_waits);
    if (!process->synchronising && !last)
        process->wake_at = model.now + load->kernel(load, index + 1).cpu_ns;
}

static void run_watcher(struct model_process *process)
{
    uint64_t wait = policy_leaves_alone(&process->policy, model.now);
    process->watcher_wakes++;
    if (wait == 0)
        wait = policy_watch(look_around(process), model.now);
    process->watch_at = wait == POLICY_ASLEEP ? wait : model.now + wait + 2 * TICK;
}

static void run_cpu(struct model_process *process)
{
    struct notice *notice = &process->policy.turn.notice;
    const struct load *load = &process->load;
    if (process->lying) {
        notice->phase = TURN_RUNNING;
        notice->rank = (uint8_t)process->lying;
        notice->heartbeat = model.now;
    }
    if (process->stopped || process->lying)
        return;
    if (model.now >= process->watch_at)
        run_watcher(process);
    if (model.now < process->wake_at || (process->synchronising && has_own_work(process)))
        return;
    if (process->synchronising) {
        leave_call(process);
        process->synchronising = false;
        process->synced_at = load->launches_block ? 0 : model.now;
        process->wake_at = model.now + SYNCHRONISE;
        if (process->next_launch < load->launches)
            process->wake_at += load->kernel(load, process->next_launch).cpu_ns;
    } else if (process->next_launch == load->launches) {
        finish_step(process);
    } else {
        launch_next(process);
    }
}

static struct model_entry *first_visible(struct model_stream *stream)
{
    struct model_entry *entry = entry_at(stream, stream->head);
    return stream->head < stream->tail && entry->visible_at <= model.now ? entry : NULL;
}

static void meet_in_collective(void)
{
    for (unsigned i = 0; i < model.count; i++) {
        struct model_process *rank = &model.processes[i];
        const struct model_entry *entry = rank->load.ends_in_collective ? first_visible(rank->streams) : NULL;
        if (!entry || !entry->spins)
            return;
    }
    for (unsigned i = 0; i < model.count; i++)
        stop_spinning(&model.processes[i]);
}

static bool has_work(unsigned index, unsigned gpu)
{
    struct model_process *process = &model.processes[index];
    for (unsigned i = 0; i < MAX(process->load.streams, 1) && process->gpu == gpu; i++) {
        if (first_visible(&process->streams[i]))
            return true;
    }
    return false;
}

static void pass_markers_and_waits(struct model_stream *stream)
{
    for (struct model_entry *entry; (entry = first_visible(stream)); stream->head++) {
        if (entry->marker)
            *entry->marker = model.now;
        else if (!entry->awaited || entry->awaited->head < entry->awaited_place)
            return;
    }
}

/* Returns whether the stream has worked the GPU during this tick. */
static bool run_stream(struct model_stream *stream)
{
    struct model_entry *entry = first_visible(stream);
    if (!entry || entry->awaited || entry->spins)
        return false;
    entry->left_ns -= MIN(entry->left_ns, TICK);
    stream->head += entry->left_ns == 0;
    return !entry->is_free;
}

static void run_gpu(unsigned index)
{
    struct model_gpu *gpu = &model.gpus[index];
    if (model.now < gpu->switching_until)
        return;
    bool busy = has_work(gpu->owner, index);
    for (unsigned i = 1; i < model.count && (!busy || model.now >= gpu->slice_ends_at); i++) {
        unsigned other = (gpu->owner + i) % model.count;
        if (has_work(other, index)) {
            gpu->owner = other;
            gpu->switching_until = model.now + (busy ? PREEMPTION : CONTEXT_SWITCH);
            gpu->slice_ends_at = gpu->switching_until + DRIVER_SLICE;
            return;
        }
    }
    struct model_process *process = &model.processes[gpu->owner];
    bool worked = false;
    for (unsigned i = 0; i < MAX(process->load.streams, 1) && busy; i++)
        pass_markers_and_waits(&process->streams[i]);
    for (unsigned i = 0; i < MAX(process->load.streams, 1) && busy; i++)
        worked |= run_stream(&process->streams[i]);
    process->window_ns[(model.now - model.measured_from) / MODEL_WINDOW % MODEL_WINDOWS] += worked ? TICK : 0;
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
        process->steps = process->markers = process->naps = process->longest_block =
            process->longest_timed_block = 0;
        process->reviews = process->watcher_wakes = 0;
    }
    model_run(duration);
}

void model_settle_and_measure(void)
{
    model_run(2500 * MILLISECOND);
    model_measure(4 * SECOND);
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

uint64_t model_slow_step(struct model_process *process)
{
    size_t count = MIN(process->steps, MODEL_STEPS);
    qsort(process->step_ns, count, sizeof *process->step_ns, ascending);
    return count > 0 ? process->step_ns[count * 99 / 100] : UINT64_MAX;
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
    model_measure(SECOND);
    double rate = model_percent(process, 1) / 100;
    model_reset();
    return rate;
}
