#include "core/hami/monitor.h"

#include "base/clock.h"
#include "base/forks.h"
#include "base/log.h"
#include "base/thread.h"
#include "core/hami/mirror.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <time.h>

#define PUBLISH_EVERY (200 * MILLISECOND)
#define HOLD_POLL (10 * MILLISECOND)

static struct hami_job *published_job;
static _Atomic bool publisher_started, exiting;
static pthread_mutex_t publishing = PTHREAD_MUTEX_INITIALIZER;

/* One process a period does the work. It takes no lock for it, so a stopped one holds nobody up. */
static bool is_our_turn(struct cache_trailer *trailer)
{
    uint64_t last = trailer->published_at;
    uint64_t now = clock_now();
    return now - last >= PUBLISH_EVERY && atomic_compare_exchange_strong(&trailer->published_at, &last, now);
}

static void *publish(void *argument)
{
    struct hami_job *job = argument;
    prctl(PR_SET_NAME, "gpuslice-hami");
    while (!exiting) {
        clock_sleep(PUBLISH_EVERY);
        pthread_mutex_lock(&publishing);
        if (!exiting && is_our_turn(&job->cache.file->trailer)) {
            mirror_limits(job);
            mirror_usage(job, 0);
            hami_keep_record();
        }
        pthread_mutex_unlock(&publishing);
    }
    return NULL;
}

/* In this order, so that of several processes that exit together the last leaves the file empty. */
static void withdraw_at_exit(void)
{
    if (!publisher_started)
        return;
    exiting = true;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    pthread_mutex_lock(&publishing);
    mirror_usage(published_job, getpid());
    cache_leave(&published_job->cache);
    if (!cache_is_in_use(&published_job->cache))
        mirror_no_usage(published_job);
    pthread_mutex_unlock(&publishing);
}

static void forget_in_child(void)
{
    publisher_started = false;
    pthread_mutex_init(&publishing, NULL);
}

static void start_publisher(struct hami_job *job)
{
    if (!published_job) {
        published_job = job;
        pthread_atfork(NULL, NULL, forget_in_child);
        exit_handler_add(withdraw_at_exit);
    }
    int failure = thread_start_in_background(publish, job);
    if (failure && job->log_level >= HAMI_LOG_WARNINGS)
        log_line("cannot start a thread (%s): HAMi's monitor may show old figures", strerror(failure));
}

void hami_before_call(struct hami_job *job)
{
    mirror_limits(job);
    if (!publisher_started && !atomic_exchange(&publisher_started, true))
        start_publisher(job);
}

void hami_before_launch(struct hami_job *job)
{
    struct cache_file *file = job->cache.file;
    /* By exchange, so that a hold that arrives meanwhile is not overwritten. */
    for (int32_t seen; (seen = file->recent_kernel) != CACHE_JUST_LAUNCHED;) {
        if (seen < 0)
            clock_sleep(HOLD_POLL);
        else
            atomic_compare_exchange_strong(&file->recent_kernel, &seen, CACHE_JUST_LAUNCHED);
    }
    int64_t now = time(NULL);
    if (file->last_launch != now)
        file->last_launch = now;
}
