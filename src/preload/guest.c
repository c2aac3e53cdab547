#include "preload/guest.h"

#include "base/log.h"
#include "hami/job.h"
#include "nvidia/handshake.h"
#include "pacer/pacer.h"

#include <stdio.h>

static const _Atomic uint32_t never_paced = 0, maybe_paced = 1;
static pthread_mutex_t waking = PTHREAD_MUTEX_INITIALIZER;
static struct account account;

_Atomic(enum guest_state) guest_state;
struct meter guest_meter;
struct hami_job *_Atomic guest_hami;
GUEST_THREAD_LOCAL bool guest_busy;
const _Atomic uint32_t *guest_paced = &never_paced;

/* Programs such as setproctitle overwrite the environment before they first use the GPU. */
static char inherited_folder[LEDGER_PATH_SIZE + 1];

static void before_fork(void)
{
    pthread_mutex_lock(&guest_meter.lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&guest_meter.lock);
}

static void in_child(void)
{
    meter_forked(&guest_meter, getpid());
    pthread_mutex_unlock(&guest_meter.lock);
}

static void reset_waking_in_child(void)
{
    waking = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void remember_slice(void)
{
    int saved_errno = errno;
    const char *folder = getenv(SLICE_VARIABLE);
    if (folder)
        snprintf(inherited_folder, sizeof inherited_folder, "%s", folder);
    hami_remember_environment();
    pthread_atfork(NULL, NULL, reset_waking_in_child);
    errno = saved_errno;
}

static enum guest_state refuse_gpu(const char *why)
{
    log_line("the GPU is refused to this process, since its limits cannot be held: %s", why);
    return GUEST_BROKEN;
}

/* A process that has changed user may not write the ledger, but its supervisor still charges it. */
static bool supervisor_suffices(const char *folder)
{
    struct error unused;
    char next[LEDGER_PATH_SIZE];
    snprintf(next, sizeof next, "%s", folder);
    for (int level = 0; next[0] && level < ACCOUNT_MAX_DEPTH; level++) {
        scoped_ledger struct ledger *ledger = ledger_copy(next, false, &unused);
        if (!ledger || ledger->header->paced)
            return false;
        memcpy(next, ledger->header->parent, sizeof next);
    }
    return true;
}

static int join_hami_job(bool supervised, struct error *error)
{
    static struct hami_job job;
    int result = hami_job_join(&job, &account, !supervised, error);
    if (result > 0) {
        pacer_meet_peers_in(hami_node_folder());
        guest_hami = &job;
    }
    return result;
}

static enum guest_state attach(void)
{
    struct handshake question = {.question = ASK_WHICH_SLICE};
    struct error error;
    bool supervised = handshake(&question) == 0;
    if (!supervised && errno == ENOSYS)
        return refuse_gpu("the slice's supervisor has been killed");
    if (!supervised && errno == HANDSHAKE_UNREADABLE)
        return refuse_gpu(
            "the supervisor may not read its memory (it is not dumpable); use --enforce library");

    const char *folder = supervised ? question.folder : inherited_folder[0] ? inherited_folder : NULL;
    if (account_open_own(&account, folder, &error) < 0)
        return supervised && supervisor_suffices(folder) ? GUEST_IDLE : refuse_gpu(error.text);
    if (join_hami_job(supervised, &error) < 0)
        return refuse_gpu(error.text);
    if (account.depth == 0)
        return GUEST_IDLE;

    meter_init(&guest_meter, &account, supervised ? METER_VIEW_ONLY : METER_IN_PROCESS, getpid());
    if (pthread_atfork(before_fork, in_parent, in_child) != 0)
        return refuse_gpu("out of memory");
    guest_paced = account.depth == 1 && !guest_hami ? &account.ledgers[0]->header->paced : &maybe_paced;
    return supervised ? GUEST_SUPERVISED : GUEST_CHARGING;
}

enum guest_state guest_wake(void)
{
    if (guest_state == GUEST_DORMANT) {
        pthread_mutex_lock(&waking);
        if (guest_state == GUEST_DORMANT)
            guest_state = attach();
        pthread_mutex_unlock(&waking);
    }
    return guest_state;
}

struct account *guest_account(void)
{
    enum guest_state state = guest_state;
    return state == GUEST_CHARGING || state == GUEST_SUPERVISED ? &account : NULL;
}
