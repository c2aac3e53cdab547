/* gpuslice-sim: runs a command against simulated NVIDIA GPUs, serving them until it ends. */
#include "kernel/kernel.h"
#include "kernel/nodes.h"

#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

struct machine machine = {.gpu_count = 1};
struct faults faults;

static const char usage[] =
    "usage: gpuslice-sim [OPTION...] -- COMMAND...\n"
    "Runs COMMAND against simulated NVIDIA GPUs, each with 80 GiB to allocate.\n\n"
    "  --gpus N            how many (default 1)\n"
    "  --fastest-last      CUDA's default order is the reverse of PCI order\n"
    "  --mig INDEX         that GPU is in MIG mode\n"
    "  --unknown-driver    CUDA allocates through a class that no real driver has\n"
    "  --nvml-unsupported  NVML answers \"not supported\" about memory and processes\n"
    "  --refuse MIB        allocations of exactly this size find no memory\n"
    "  --fail MIB          ... fail with EIO\n"
    "  --stall MIB         ... hang in the driver until a signal comes\n";

static uint32_t parse_number(const char *text, uint32_t least, uint32_t most)
{
    char *end = NULL;
    unsigned long value = strtoul(text, &end, 10);
    if (end == text || *end || value < least || value > most)
        errx(125, "'%s' is not a number from %u to %u; see --help", text, least, most);
    return (uint32_t)value;
}

static void apply_option(int option)
{
    switch (option) {
    case 'g':
        machine.gpu_count = parse_number(optarg, 1, MOST_GPUS);
        break;
    case 'm':
        machine.mig_mask |= 1U << parse_number(optarg, 0, MOST_GPUS - 1);
        break;
    case 'o':
        machine.fastest_last = true;
        break;
    case 'u':
        machine.unknown_driver = true;
        break;
    case 'n':
        machine.nvml_unsupported = true;
        break;
    case 'r':
        faults.refused_size = parse_number(optarg, 1, UINT32_MAX) * MIB;
        break;
    case 'f':
        faults.failing_size = parse_number(optarg, 1, UINT32_MAX) * MIB;
        break;
    case 's':
        faults.stalled_size = parse_number(optarg, 1, UINT32_MAX) * MIB;
        break;
    case 'h':
        fputs(usage, stdout);
        exit(0);
    default:
        exit(125);
    }
}

static char **parse_arguments(int count, char **arguments)
{
    static const struct option options[] = {
        {"gpus", required_argument, NULL, 'g'},
        {"mig", required_argument, NULL, 'm'},
        {"fastest-last", no_argument, NULL, 'o'},
        {"unknown-driver", no_argument, NULL, 'u'},
        {"nvml-unsupported", no_argument, NULL, 'n'},
        {"refuse", required_argument, NULL, 'r'},
        {"fail", required_argument, NULL, 'f'},
        {"stall", required_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {NULL, 0, NULL, 0},
    };
    for (int option = 0; (option = getopt_long(count, arguments, "+h", options, NULL)) != -1;)
        apply_option(option);
    if (optind == count)
        errx(125, "no command was given; see --help");
    return arguments + optind;
}

static void prepend_stand_ins(const char *variable)
{
    char self[PATH_MAX];
    char *value = NULL;
    const char *before = getenv(variable) ?: "";
    if (!realpath("/proc/self/exe", self) ||
        asprintf(&value, "%s/sim%s%s", dirname(self), *before ? ":" : "", before) < 0 ||
        setenv(variable, value, 1) != 0)
        err(125, "cannot set %s", variable);
    free(value);
}

static _Noreturn void become_command(char **command, const sigset_t *mask)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    bind_nodes();
    prepend_stand_ins("LD_LIBRARY_PATH");
    prepend_stand_ins("PATH");
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(command[0], command);
    int status = errno == ENOENT ? 127 : 126;
    warn("cannot run %s", command[0]);
    _exit(status);
}

static int serve_until_exit(pid_t command, int fuse_fd, int signal_fd)
{
    struct pollfd sources[] = {{fuse_fd, POLLIN, 0}, {signal_fd, POLLIN, 0}};
    for (;;) {
        struct signalfd_siginfo received;
        int status = 0;
        if (poll(sources, 2, -1) < 0)
            continue;
        if (sources[0].revents)
            server_answer_one();
        if (!sources[1].revents || read(signal_fd, &received, sizeof received) < 0)
            continue;
        if (received.ssi_signo == SIGCHLD) {
            if (waitpid(command, &status, WNOHANG) == command)
                return status;
        } else if (received.ssi_code != SI_KERNEL) { /* the terminal signals the command itself */
            kill(command, (int)received.ssi_signo);
        }
    }
}

static void die_of(int signal_number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, signal_number);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(signal_number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(signal_number);
}

int main(int count, char **arguments)
{
    char **command = parse_arguments(count, arguments);
    int fuse_fd = mount_private_dev();
    server_start(fuse_fd);

    sigset_t relayed;
    sigset_t original;
    sigfillset(&relayed);
    sigdelset(&relayed, SIGTSTP);
    sigdelset(&relayed, SIGTTIN);
    sigdelset(&relayed, SIGTTOU);
    sigprocmask(SIG_BLOCK, &relayed, &original);
    int signal_fd = signalfd(-1, &relayed, SFD_CLOEXEC);
    pid_t child = signal_fd < 0 ? -1 : fork();
    if (child < 0)
        err(125, "cannot start %s", command[0]);
    if (child == 0) {
        close(fuse_fd);
        become_command(command, &original);
    }

    int status = serve_until_exit(child, fuse_fd, signal_fd);
    if (WIFSIGNALED(status))
        die_of(WTERMSIG(status));
    return WEXITSTATUS(status);
}
