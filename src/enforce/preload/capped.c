#include "enforce/preload/capped.h"

#include "base/clock.h"
#include "base/forks.h"
#include "base/log.h"
#include "base/thread.h"
#include "core/slice/course.h"
#include "core/slice/history_files.h"
#include "core/slice/locks.h"
#include "core/users/cap.h"
#include "core/users/cap_ledger.h"
#include "core/users/files.h"
#include "core/users/process_slice.h"
#include "enforce/preload/guest.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define THREAD_NAME "gpuslice-cap"
#define LOOK_FOR_KEEPER (2 * SECOND)
#define LOOK_FOR_EDITS (500 * MILLISECOND)
enum { STACK_SIZE = 64 * KIB };

struct command {
    char *words[5], *environment[3];
    bool is_awaited;
    char *stacks;
};

static struct ledger *own_slice;

/* These two run in this process's memory while the calling thread waits, as after vfork. */
__attribute__((no_sanitize("address"))) static int execute(void *context)
{
    const struct command *command = context;
    setsid();
    return execve(USERS_PROGRAM_LINK, command->words, command->environment);
}

__attribute__((no_sanitize("address"))) static int start_and_disown(void *context)
{
    const struct command *command = context;
    pid_t pid = clone(execute, command->stacks + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD, context);
    if (pid > 0 && command->is_awaited)
        syscall(SYS_wait4, pid, NULL, 0, NULL);
    return 0;
}

/* Its whole NAME=VALUE entry in the environment, or NULL. */
static char *variable(const char *name)
{
    char *value = secure_getenv(name);
    return value ? value - strlen(name) - 1 : NULL;
}

/* Through a child that sends no signal when it ends, so that the host's wait() and SIGCHLD see nothing. */
static void run_command(char *verb, struct ledger *ledger, bool is_awaited)
{
    scoped_free char *stacks = malloc(2 * (size_t)STACK_SIZE);
    char *libraries = variable("LD_LIBRARY_PATH");
    char *history = variable(HISTORY_FOLDER_VARIABLE);
    struct command command = {{"gpuslice", "users", verb, ledger->folder, NULL},
                              {libraries ?: history, libraries ? history : NULL, NULL},
                              is_awaited,
                              stacks};
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child =
        stacks ? clone(start_and_disown, stacks + 2 * (size_t)STACK_SIZE, CLONE_VM | CLONE_VFORK, &command)
               : -1;
    if (child > 0)
        waitpid(child, NULL, (int)__WCLONE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int capped_join(struct account *account, struct error *error)
{
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    if (cap_join(account, error) < 0)
        return -1;
    account->sees_past_cap = strcmp(name, MEASURING_PROCESS_NAME) == 0;
    struct ledger *cap = account_cap(account);
    if (!cap || account->sees_past_cap || !cap_lacks_capacities(cap->header))
        return 0;
    run_command("measure", cap, true);
    /* One card that is lost or forbidden must not cost the others. */
    FOR_EACH_GPU (gpu, cap->header)
        if (cap->header->cap.capacities[gpu - cap->header->gpus])
            return 0;
    return error_set(error, ENODEV,
                     "the cap in " USERS_FILE " is a percentage, and " USERS_PROGRAM_LINK
                     " could not measure the cards");
}

/* Without a keeper, no edit of users.conf would arrive, and a suspended process would wait for ever. */
static void *replace_lost_keepers(void *unused)
{
    prctl(PR_SET_NAME, THREAD_NAME);
    for (;;) {
        clock_sleep(LOOK_FOR_KEEPER);
        scoped_fd int fd = ledger_open_part(own_slice->folder, PROCESS_KEEPER_FILE, O_RDONLY | O_CREAT);
        if (fd >= 0 && !lock_is_held(fd, 0, 0) && users_are_enabled())
            run_command("keep", own_slice, false);
    }
    return unused;
}

static void note_exit(int status, void *unused)
{
    (void)unused;
    if (own_slice->header->first_pid != getpid())
        return;
    course_note_ending(&own_slice->header->course, W_EXITCODE(status & UINT8_MAX, 0));
    course_sample(own_slice->header);
}

static bool lacks_keeper(const struct account *account)
{
    return account_cap(account) && ledger_kind(account->ledgers[0])->lifetime == LIVES_BY_LIBRARY;
}

void capped_follow_edits(struct meter *meter)
{
    struct ledger *cap = account_cap(meter->account);
    if (lacks_keeper(meter->account) && cap->owner == geteuid() && cap_follow_files(cap->header) &&
        !meter->account->sees_past_cap && cap_lacks_capacities(cap->header))
        run_command("measure", cap, true);
}

/* For a process that has no slice of its own. */
static void *follow_edits_without_keeper(void *unused)
{
    prctl(PR_SET_NAME, THREAD_NAME);
    guest_enter();
    for (;;) {
        clock_sleep(LOOK_FOR_EDITS);
        pthread_mutex_lock(&guest_meter.lock);
        capped_follow_edits(&guest_meter);
        pthread_mutex_unlock(&guest_meter.lock);
    }
    return unused;
}

static void open_own_slice(void)
{
    struct error why;
    if (guest_meter.role != METER_IN_PROCESS || !lacks_keeper(guest_meter.account))
        return;
    pthread_mutex_lock(&guest_meter.lock);
    capped_follow_edits(&guest_meter);
    own_slice = process_slice_open(guest_meter.account, &why);
    pthread_mutex_unlock(&guest_meter.lock);
    if (!own_slice) {
        if (why.code && !account_only_watches(guest_meter.account))
            log_line(
                "warning: this process is held to its user's cap, but cannot be suspended or recorded: %s",
                why.text);
        thread_start_in_background(follow_edits_without_keeper, NULL);
        return;
    }
    course_sample(own_slice->header);
    exit_status_handler_add(note_exit);
    run_command("keep", own_slice, false);
    thread_start_in_background(replace_lost_keepers, NULL);
}

/* A child that is forked after this stays in its parent's slice, with the memory that it inherits. */
void capped_arrive(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_own_slice);
}

/* AddressSanitizer ends a program in which any library comes before its own, as a preloaded one must. */
EXPORTED const char *sanitizer_options(void) __asm__("__asan_default_options");

__attribute__((no_sanitize("address"))) const char *sanitizer_options(void)
{
    return "verify_asan_link_order=0";
}
