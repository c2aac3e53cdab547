/* A terminal's signals and `kill` go straight to a process, so only it can leave the server in time. */
#include "enforce/preload/mps_client.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "core/slice/concurrent.h"
#include "enforce/preload/dlsym.h"
#include "enforce/preload/guest.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>

#define LONGEST_HOLD (500 * MILLISECOND) /* the server takes about 100 ms for a client */

static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE, SIGXCPU};
static struct mps_folder folder;
static struct mps_folder inherited; /* for a process that has not used the GPU itself */
static _Atomic pid_t client;        /* a forked child is none */

static int kernel_kill(pid_t pid, int signal)
{
    return (int)syscall(SYS_kill, pid, signal);
}

static int kernel_raise(int signal)
{
    return (int)syscall(SYS_tgkill, getpid(), syscall(SYS_gettid), signal);
}

static int (*next_kill)(pid_t, int) = kernel_kill;
static int (*next_raise)(int) = kernel_raise;

__attribute__((constructor)) static void resolve(void)
{
    int saved_errno = errno;
    next_kill = next_symbol("kill") ?: (void *)kernel_kill;
    next_raise = next_symbol("raise") ?: (void *)kernel_raise;
    if (secure_getenv(SLICE_VARIABLE))
        text_format(inherited.path, sizeof inherited.path, "%s", secure_getenv(MPS_PIPE_VARIABLE) ?: "");
    errno = saved_errno;
}

static bool is_handled_by(int signal, void (*handler)(int))
{
    struct sigaction current;
    return sigaction(signal, NULL, &current) == 0 && current.sa_handler == handler;
}

static void take_out(const struct mps_folder *server, pid_t pid)
{
    int saved_errno = errno;
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    mps_take_out(server->path, pid);
    pthread_setcancelstate(cancellation, NULL);
    errno = saved_errno;
}

/* Has the kernel send the signal again when the keeper answers, and once it has had its time. By system
 * calls, since an old C library has its timers in librt. */
static bool postpone(int signal, int keeper)
{
    int timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal};
    struct itimerspec once = {.it_value.tv_sec = MPS_TAKE_OUT_SECONDS};
    return syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0 &&
           syscall(SYS_timer_settime, timer, 0, &once, NULL) == 0 && fcntl(keeper, F_SETOWN, getpid()) == 0 &&
           fcntl(keeper, F_SETSIG, signal) == 0 && fcntl(keeper, F_SETFL, O_ASYNC | O_NONBLOCK) == 0;
}

/* Returns the signal to end by, or 0 to run on. The thread is held still at first, so that the job does not
 * see its calls fail. But it may have been interrupted with a lock of the driver's, without which the client
 * cannot answer the server. */
static int leave_for(int signal)
{
    static _Atomic pid_t leaver, postponer;
    static int first_signal, keeper;
    static uint64_t deadline;
    if (client != getpid())
        return signal;
    if (atomic_exchange(&leaver, client) != client) {
        first_signal = signal;
        deadline = clock_now() + MPS_TAKE_OUT_SECONDS * SECOND;
        keeper = mps_begin_take_out(folder.path, client);
        if (keeper < 0 || mps_keeper_answers_in(keeper, LONGEST_HOLD) || !postpone(signal, keeper))
            return signal;
        postponer = client;
    }
    /* A second signal must not hold up a second thread, which may be the one that answers the server. */
    if (postponer != client)
        return 0;
    return clock_now() >= deadline || mps_keeper_answers_in(keeper, 0) ? first_signal : 0;
}

/* It stands in for the default action. A handler that replaced it, and calls what it found, has handled the
 * signal. */
static void leave_and_end(int signal)
{
    int saved_errno = errno;
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    int ending = is_handled_by(signal, leave_and_end) ? leave_for(signal) : 0;
    if (ending) {
        sigaction(ending, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        kernel_kill(getpid(), ending);
    }
    pthread_setcancelstate(cancellation, NULL);
    errno = saved_errno;
}

void mps_client_begin(const struct account *account)
{
    folder = account_mps_folder(account);
    if (!folder.path[0])
        return;
    client = getpid();
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (is_handled_by(endings[i], SIG_DFL))
            sigaction(endings[i],
                      &(struct sigaction){.sa_handler = leave_and_end, .sa_flags = SA_ONSTACK | SA_RESTART},
                      NULL);
}

bool mps_client_is_astray(void)
{
    static _Atomic enum { UNKNOWN, SERVED, ASTRAY } verdict;
    if (!folder.path[0])
        return false;
    client = getpid(); /* the child of a process that had used only NVML */
    if (verdict == UNKNOWN) {
        const char *why =
            strcmp(getenv(MPS_PIPE_VARIABLE) ?: "", folder.path) != 0 ? MPS_PIPE_VARIABLE " has been changed"
            : !mps_daemon_of(folder.path) ? "MPS's daemon has ended, or is out of this process's reach"
                                          : NULL;
        verdict = why ? ASTRAY : SERVED;
        if (why)
            log_line("the GPU is refused to this process, since it would run without --concurrent: %s", why);
    }
    return verdict == ASTRAY;
}

/* Python after Ctrl-C, and many others, restore the default action and then signal themselves. */
static void before_signal_to_self(int signal)
{
    sigset_t blocked;
    bool is_fatal = signal == SIGKILL;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        is_fatal |= signal == endings[i] && !sigismember(&blocked, signal) && is_handled_by(signal, SIG_DFL);
    if (is_fatal && client == getpid())
        take_out(&folder, client);
}

EXPORTED int kill(pid_t pid, int signal)
{
    if (client && (pid == client || pid == 0 || pid == -getpgrp()))
        before_signal_to_self(signal);
    /* Launchers end their workers so, and no handler of the worker's can see it. */
    else if (signal == SIGKILL && pid > 0 && inherited.path[0])
        take_out(&inherited, pid);
    return next_kill(pid, signal);
}

EXPORTED int raise(int signal)
{
    if (client)
        before_signal_to_self(signal);
    return next_raise(signal);
}
