#include "core/pacer/pacer.h"

#include "base/file.h"
#include "base/forks.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/thread.h"
#include "core/pacer/board.h"
#include "core/pacer/policy.h"
#include "core/pacer/unmanaged.h"

#include <libgen.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

#define SCAN_EVERY (100 * MILLISECOND)
#define SAMPLE_EVERY (100 * MILLISECOND)
#define SAMPLES 10
#define LOCK_SPINS 4000

_Static_assert(ACCOUNT_MAX_DEPTH <= MAX_LEVELS, "every level of a slice needs a share");

struct pacer {
    struct pacer *next;
    struct gpu_uuid uuid;
    struct ledger_gpu *levels[ACCOUNT_MAX_DEPTH];
    unsigned depth;
    const struct ledger_gpu *cap; /* the level that is a user's cap, or NULL */
    const struct ledger *outermost;

    pthread_mutex_t sampling; /* held across calls to NVML */
    atomic_flag lock;         /* guards all that follows */
    bool started;
    bool sampler_started;
    uint64_t watcher_due_at;
    _Atomic uint32_t alarms; /* the watcher sleeps on this */
    uint64_t scanned_at;
    struct board board;
    struct policy policy;
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct pacer *_Atomic pacers;
static _Atomic int marker_holds;
static _Atomic bool exiting;
static const char *meeting_folder;

#define FOR_EACH_PACER(pacer) for (struct pacer * (pacer) = pacers; (pacer); (pacer) = (pacer)->next)

static bool try_lock(struct pacer *pacer)
{
    return !atomic_flag_test_and_set_explicit(&pacer->lock, memory_order_acquire);
}

__attribute__((noinline)) static bool lock_by(struct pacer *pacer, uint64_t deadline)
{
    for (unsigned tries = 1; !try_lock(pacer); tries++) {
        if (tries > LOCK_SPINS && clock_now() > deadline)
            return false;
        if (tries > LOCK_SPINS)
            clock_nap_uncancelled(tries < 2 * LOCK_SPINS ? POLL : SLOW_POLL);
    }
    return true;
}

/* Not a mutex, which would add a third to what the pacer costs a launch. It is mostly held for microseconds.
 */
static void lock(struct pacer *pacer)
{
    if (!try_lock(pacer))
        lock_by(pacer, UINT64_MAX);
}

static void unlock(struct pacer *pacer)
{
    atomic_flag_clear_explicit(&pacer->lock, memory_order_release);
}

/* Tells the peers and the watcher what has changed. */
static void publish_and_unlock(struct pacer *pacer, uint64_t now)
{
    const struct policy *policy = &pacer->policy;
    board_publish(&pacer->board, &policy->turn.notice);
    bool wake = policy_needs_watcher(policy, pacer->watcher_due_at, now);
    if (wake) {
        pacer->watcher_due_at = now;
        pacer->alarms++;
    }
    unlock(pacer);
    if (wake)
        syscall(SYS_futex, &pacer->alarms, FUTEX_WAKE_PRIVATE, 1);
}

static void read_limits(struct pacer *pacer)
{
    struct entitlement *entitlement = &pacer->policy.entitlement;
    bool low = false, high = false;
    for (unsigned i = 0; i < pacer->depth; i++) {
        struct ledger_gpu *gpu = pacer->levels[i];
        uint32_t ppm = ledger_compute_ppm(gpu);
        entitlement->levels[i] =
            (struct pace_share){&gpu->pace, ppm, ppm != 0 && gpu->burst, gpu == pacer->cap};
        low |= ledger_priority(gpu) == PRIORITY_LOW;
        /* Only the outermost share has been admitted against the card. */
        high = ppm != 0 && gpu != pacer->cap ? ledger_priority(gpu) == PRIORITY_HIGH : high;
    }
    entitlement->level_count = pacer->depth;
    entitlement->priority = low ? PRIORITY_LOW : high ? PRIORITY_HIGH : PRIORITY_NORMAL;
}

/* Brings the policy's surroundings up to date, and returns the time. */
static uint64_t look_around(struct pacer *pacer, uint64_t scan_every)
{
    struct peers *peers = &pacer->policy.peers;
    uint64_t now = clock_now();
    read_limits(pacer);
    if (now - pacer->scanned_at >= scan_every) {
        board_scan(&pacer->board, now);
        pacer->scanned_at = now;
    }
    peers->count = board_read(&pacer->board, peers->notices, now);
    return clock_now();
}

static void *watch(void *argument)
{
    struct pacer *pacer = argument;
    prctl(PR_SET_NAME, "gpuslice-pacer");
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    for (lock(pacer); !exiting; lock(pacer)) {
        uint64_t now = clock_now();
        uint64_t wait = policy_leaves_alone(&pacer->policy, now);
        if (wait == 0) {
            now = look_around(pacer, SCAN_EVERY / 2);
            wait = policy_watch(&pacer->policy, now);
            board_publish(&pacer->board, &pacer->policy.turn.notice);
        }
        uint32_t alarms = pacer->alarms;
        pacer->watcher_due_at = wait == POLICY_ASLEEP ? wait : now + wait;
        unlock(pacer);
        struct timespec timeout = {.tv_nsec = (long)wait};
        syscall(SYS_futex, &pacer->alarms, FUTEX_WAIT_PRIVATE, alarms,
                wait == POLICY_ASLEEP ? NULL : &timeout);
    }
    unlock(pacer);
    return NULL;
}

static uint64_t unclaimed_so_far(struct pacer *pacer)
{
    lock(pacer);
    uint64_t unclaimed = pacer->policy.unclaimed_ns;
    unlock(pacer);
    return unclaimed;
}

static double mean_utilisation(struct pacer *pacer, const struct utilisation_source *source)
{
    double sum = 0;
    for (unsigned i = 0; i < SAMPLES; i++) {
        clock_sleep(SAMPLE_EVERY);
        pthread_mutex_lock(&pacer->sampling);
        sum += exiting ? 0 : utilisation_read(source);
        pthread_mutex_unlock(&pacer->sampling);
    }
    return sum / SAMPLES;
}

/* NVML can take milliseconds to answer, so it has a thread apart from the watcher. */
static void *sample(void *argument)
{
    struct pacer *pacer = argument;
    struct utilisation_source source = {0};
    const struct utilisation_source none = {0};
    prctl(PR_SET_NAME, "gpuslice-nvml");
    pthread_mutex_lock(&pacer->sampling);
    if (!exiting)
        utilisation_open(&source, &pacer->uuid);
    pthread_mutex_unlock(&pacer->sampling);

    for (bool active = true; source.query && !exiting;) {
        uint64_t began_at = clock_now();
        uint64_t before = unclaimed_so_far(pacer);
        double utilisation = mean_utilisation(pacer, active ? &source : &none);
        uint64_t unclaimed = unclaimed_so_far(pacer) - before;
        uint64_t now = clock_now();
        active = unclaimed > 0;

        lock(pacer);
        double *duty = &pacer->policy.peers.unmanaged_duty;
        *duty = unmanaged_duty(utilisation, (double)unclaimed / (double)(now - began_at), *duty);
        for (unsigned i = 0; *duty > 0 && i < pacer->depth; i++)
            pacer->levels[i]->pace.unmanaged_seen_at = now;
        unlock(pacer);
    }
    return NULL;
}

static void start_thread(struct pacer *pacer, void *(*run)(void *))
{
    int failure = thread_start_in_background(run, pacer);
    if (failure)
        log_line("cannot start a thread (%s): the job may get less than its compute share",
                 strerror(failure));
}

static bool is_paced(const struct pacer *pacer)
{
    for (unsigned i = 0; i < pacer->depth; i++)
        if (limits_need_pacer(ledger_limits(pacer->levels[i])))
            return true;
    return false;
}

static void start(struct pacer *pacer)
{
    const struct ledger *outermost = pacer->outermost;
    const char *name = outermost->header->name;
    struct notice *notice = &pacer->policy.turn.notice;
    char own_folder[LEDGER_PATH_SIZE];
    pacer->started = true;
    notice->magic = NOTICE_MAGIC;
    notice->id = pacer->policy.backlog.prices.dice = random_u64();
    notice->slice = hash_bytes(HASH_START, name, strnlen(name, LEDGER_NAME_SIZE));
    snprintf(own_folder, sizeof own_folder, "%s", outermost->folder);
    const char *folder = meeting_folder ? meeting_folder : dirname(own_folder);
    if (!board_open(&pacer->board, folder, pacer->uuid.bytes, notice->id) && is_paced(pacer))
        log_line("cannot make a file in %s (%s): other slices may get less than their compute shares", folder,
                 strerror(errno));
    start_thread(pacer, watch);
}

/* Keeps the threads out of a driver that is about to be torn down. The wait is bounded because the
 * exiting thread may itself hold a lock, if it exits from a signal handler. */
static void stop_at_exit(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    exiting = true;
    FOR_EACH_PACER (pacer) {
        if (pthread_mutex_timedlock(&pacer->sampling, &deadline) == 0)
            pthread_mutex_unlock(&pacer->sampling);
        if (!lock_by(pacer, clock_now() + SECOND))
            continue;
        if (pacer->started) {
            policy_exit(&pacer->policy, clock_now());
            board_remove(&pacer->board);
        }
        unlock(pacer);
    }
}

/* The child has none of the threads, and cannot use the parent's contexts. */
static void forget_in_child(void)
{
    FOR_EACH_PACER (pacer) {
        board_close(&pacer->board);
    }
    pacers = NULL;
    marker_holds = 0;
    pthread_mutex_init(&list_lock, NULL);
}

static struct pacer *add_pacer(struct account *account, const struct gpu_uuid *uuid,
                               const struct pace_device *device)
{
    static bool handlers_set;
    struct pacer *pacer = calloc(1, sizeof *pacer);
    if (!pacer)
        return NULL;
    pacer->uuid = *uuid;
    for (unsigned i = 0; i < account->depth; i++) {
        struct ledger_gpu *gpu = ledger_gpu(account->ledgers[i], uuid);
        if (gpu)
            pacer->levels[pacer->depth++] = gpu;
        if (ledger_kind(account->ledgers[i])->is_cap)
            pacer->cap = gpu;
    }
    pacer->outermost = account->ledgers[account->depth - 1];
    pacer->policy.backlog.device = device;
    pthread_mutex_init(&pacer->sampling, NULL);
    if (!handlers_set)
        handlers_set =
            pthread_atfork(NULL, NULL, forget_in_child) == 0 && exit_handler_add(stop_at_exit) == 0;
    pacer->next = pacers;
    pacers = pacer;
    return pacer;
}

void pacer_meet_peers_in(const char *folder)
{
    meeting_folder = folder;
}

struct pacer *pacer_for(struct account *account, const struct gpu_uuid *uuid,
                        const struct pace_device *device)
{
    pthread_mutex_lock(&list_lock);
    struct pacer *pacer = pacers;
    while (pacer && memcmp(&pacer->uuid, uuid, sizeof *uuid) != 0)
        pacer = pacer->next;
    if (!pacer)
        pacer = add_pacer(account, uuid, device);
    pthread_mutex_unlock(&list_lock);
    return pacer;
}

static uint64_t ask(struct pacer *pacer, const struct pace_launch *launch)
{
    if (!pacer->started)
        start(pacer);
    if (!pacer->sampler_started && pacer->policy.unclaimed_ns > SAMPLE_EVERY) {
        pacer->sampler_started = true;
        start_thread(pacer, sample);
    }
    return policy_admit(&pacer->policy, launch, look_around(pacer, SCAN_EVERY));
}

/* Under the lock, so that the launch is either flushed by a capture that begins, or knows of it. */
static struct lane *add_launch(struct pacer *pacer, struct pace_launch *launch, uint64_t now)
{
    launch->mark_in_call |= marker_holds > 0;
    return policy_launch(&pacer->policy, launch, now);
}

/* Unlocks. It reads files with the lock held, and those calls are cancellation points. */
__attribute__((noinline)) static struct lane *admit_slowly(struct pacer *pacer, struct pace_launch *launch)
{
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    for (uint64_t wait; !exiting && (wait = ask(pacer, launch)) != POLICY_ADMITTED;) {
        publish_and_unlock(pacer, clock_now());
        bool interrupted = wait > 0 && !clock_nap(wait);
        lock(pacer);
        if (interrupted)
            policy_interrupted(&pacer->policy);
    }
    uint64_t now = clock_now();
    struct lane *lane = exiting ? NULL : add_launch(pacer, launch, now);
    publish_and_unlock(pacer, now);
    pthread_setcancelstate(cancellation, NULL);
    return lane;
}

struct lane *pacer_admit(struct pacer *pacer, struct pace_launch *launch)
{
    if (exiting)
        return NULL;
    lock(pacer);
    uint64_t now = clock_now();
    if (!policy_is_clear(&pacer->policy, launch, now))
        return admit_slowly(pacer, launch);
    uint64_t phase = pacer->policy.turn.notice.phase;
    struct lane *lane = add_launch(pacer, launch, now);
    if (phase != pacer->policy.turn.notice.phase)
        publish_and_unlock(pacer, now);
    else
        unlock(pacer);
    return lane;
}

void pacer_launched(struct pacer *pacer, struct lane *lane, bool taken)
{
    lock(pacer);
    backlog_launched(&pacer->policy.backlog, lane, taken, clock_now());
    unlock(pacer);
}

void pacer_delay(struct pacer *pacer, const struct pace_stream *stream)
{
    lock(pacer);
    if (!exiting)
        backlog_delay(&pacer->policy.backlog, stream);
    unlock(pacer);
}

void pacer_record(struct pacer *pacer, const struct pace_stream *stream, const void *event)
{
    lock(pacer);
    backlog_record(&pacer->policy.backlog, stream, event);
    unlock(pacer);
}

void pacer_await(struct pacer *pacer, const struct pace_stream *stream, const void *event,
                 bool may_follow_transfer)
{
    lock(pacer);
    if (!exiting)
        backlog_await(&pacer->policy.backlog, stream, event, may_follow_transfer);
    unlock(pacer);
}

void pacer_flush(void)
{
    FOR_EACH_PACER (pacer) {
        lock(pacer);
        if (!exiting)
            backlog_close(&pacer->policy.backlog, UINT64_MAX);
        unlock(pacer);
    }
}

void pacer_hold_markers(void)
{
    marker_holds++;
    pacer_flush();
}

/* A capture may have been begun by a call that is newer than gpuslice. */
void pacer_release_markers(void)
{
    for (int holds = marker_holds;
         holds > 0 && !atomic_compare_exchange_weak(&marker_holds, &holds, holds - 1);)
        continue;
}

bool pacer_holds_markers(void)
{
    return marker_holds > 0;
}

void pacer_poll(struct pacer *pacer)
{
    lock(pacer);
    if (!exiting)
        backlog_poll(&pacer->policy.backlog, clock_now());
    unlock(pacer);
}

void pacer_forget_context(struct pacer *pacer, struct pace_context *context)
{
    lock(pacer);
    if (!exiting)
        backlog_forget_context(&pacer->policy.backlog, context, clock_now());
    unlock(pacer);
}
