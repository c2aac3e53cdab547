/* bench-scaling: how the cost of metering grows with a slice's processes and live allocations.
 * The driver is a stand-in that takes no time, so what is measured is the meter and the ledger.
 * Every figure is also given as a ratio to the first row of its table, measured in the same run. */
#include "base/clock.h"
#include "base/size.h"
#include "support/fake_process.h"
#include "yardstick/median.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    BATCHES = 60,
    BATCH_SIZE = 20000,
    REFUSALS = 21,
    STARTS = 256,
    START_TRIALS = 9,
    MOST_PROCESSES = 1000
};
enum { CLIENT = 1, FIRST_HANDLE = 0x100 };
#define QUOTA TIB

static char parent_folder[] = "/tmp/gpuslice-bench-XXXXXX";
static char folder[sizeof parent_folder + sizeof "/slice"];

struct member {
    struct account account;
    struct meter meter;
    struct fake_process process;
};

/* In nanoseconds. */
struct costs {
    double newest, random, refusal;
};

static void renew_slice(void)
{
    struct ledger_header header = {.phase = PHASE_ADMITTED};
    struct gpu_uuid gpu = test_gpu(0);
    struct error error;
    ledger_header_put_gpu(&header, &gpu, (struct limits){.memory = QUOTA});
    ledger_remove(folder);
    if (ledger_create(folder, &header, LEDGER_FOR_OWNER, &error) < 0)
        errx(1, "%s", error.text);
}

static void join(struct member *member)
{
    struct error error;
    if (account_open(&member->account, folder, &error) < 0)
        errx(1, "%s", error.text);
    meter_init(&member->meter, &member->account, METER_IN_PROCESS, getpid());
    fake_process_init(&member->process, &member->meter);
    fake_open_gpu(&member->process, CLIENT, 0);
}

static void leave(struct member *member)
{
    meter_destroy(&member->meter);
    account_close(&member->account);
}

static void allocate(struct member *member, unsigned index, uint64_t bytes)
{
    uint32_t status =
        fake_allocate(&member->process, FORM_USUAL, CLIENT, FAKE_DEVICE, FIRST_HANDLE + index, bytes);
    if (status != (bytes > QUOTA ? RM_NO_MEMORY : RM_OK))
        errx(1, "an allocation of %s had the wrong result", size_format(bytes).text);
}

/* Frees one of the first `among` allocations and makes it again. Over many of them, this scatters the
 * ledger's free entries and misses the processor's caches. */
static double cost_of_replacing(struct member *member, unsigned among)
{
    uint64_t fastest = UINT64_MAX;
    uint64_t chance = 1;
    for (unsigned batch = 0; batch < BATCHES; batch++) {
        uint64_t start = clock_now();
        for (unsigned i = 0; i < BATCH_SIZE; i++) {
            chance = chance * UINT64_C(6364136223846793005) + 1;
            unsigned index = (unsigned)(chance >> 32) % among;
            fake_free(&member->process, CLIENT, FIRST_HANDLE + index);
            allocate(member, index, 2 * MIB);
        }
        uint64_t elapsed = clock_now() - start;
        fastest = MIN(fastest, elapsed);
    }
    return (double)fastest / BATCH_SIZE;
}

static struct costs measure(unsigned live)
{
    double refusals[REFUSALS];
    struct member member;
    struct costs costs;

    join(&member);
    for (unsigned index = live; index > 0; index--)
        allocate(&member, index - 1, 2 * MIB);
    costs.newest = cost_of_replacing(&member, 1);
    costs.random = cost_of_replacing(&member, live);
    for (unsigned i = 0; i < REFUSALS; i++) {
        uint64_t start = clock_now();
        allocate(&member, live, 2 * QUOTA);
        refusals[i] = (double)(clock_now() - start);
    }
    costs.refusal = median(refusals, REFUSALS);
    leave(&member);
    return costs;
}

static void idle(bool joins, int ready)
{
    struct member member;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (joins) {
        join(&member);
        allocate(&member, 0, 2 * MIB);
    }
    close(ready);
    for (;;)
        pause();
}

/* Returns once all are ready. */
static void start_processes(pid_t *processes, unsigned count, bool joining)
{
    int ready[2];
    char byte;
    fflush(stdout);
    if (pipe(ready) < 0)
        err(1, "cannot make a pipe");
    for (unsigned i = 0; i < count; i++) {
        processes[i] = fork();
        if (processes[i] < 0)
            err(1, "cannot start process %u", i);
        if (processes[i] == 0)
            idle(joining, ready[1]);
    }
    close(ready[1]);
    if (read(ready[0], &byte, 1) != 0)
        err(1, "cannot wait for the processes");
    close(ready[0]);
}

static void end_processes(const pid_t *processes, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        int status = 0;
        kill(processes[i], SIGKILL);
        if (waitpid(processes[i], &status, 0) < 0 || !WIFSIGNALED(status))
            errx(1, "a process could not join the slice");
    }
}

static void print_heading(const char *varied)
{
    printf("\n%12s %18s %7s %18s %7s %14s %7s\n", varied, "newest, ns", "ratio", "random, ns", "ratio",
           "refusal, us", "ratio");
}

static void print_row(unsigned count, struct costs costs, struct costs *baseline)
{
    if (baseline->newest == 0)
        *baseline = costs;
    printf("%12u %18.0f %7.2f %18.0f %7.2f %14.0f %7.1f\n", count, costs.newest,
           costs.newest / baseline->newest, costs.random, costs.random / baseline->random,
           costs.refusal / 1e3, costs.refusal / baseline->refusal);
}

static void vary_processes(void)
{
    static pid_t others[MOST_PROCESSES];
    struct costs baseline = {0};
    print_heading("processes");
    for (unsigned count = 1; count <= MOST_PROCESSES; count *= 10) {
        renew_slice();
        start_processes(others, count - 1, true);
        print_row(count, measure(100), &baseline);
        end_processes(others, count - 1);
    }
}

static void vary_objects(void)
{
    struct costs baseline = {0};
    print_heading("live objects");
    for (unsigned count = 100; count <= 100000; count *= 10) {
        renew_slice();
        print_row(count, measure(count), &baseline);
    }
}

static double milliseconds_to_start(unsigned count, bool joining)
{
    pid_t processes[STARTS];
    double trials[START_TRIALS];
    for (unsigned trial = 0; trial < START_TRIALS; trial++) {
        renew_slice();
        uint64_t start = clock_now();
        start_processes(processes, count, joining);
        trials[trial] = (double)(clock_now() - start) / 1e6;
        end_processes(processes, count);
    }
    return median(trials, START_TRIALS);
}

static void vary_starts(void)
{
    printf("\n%12s %18s %18s %7s\n", "started", "fork alone, ms", "with a charge, ms", "ratio");
    for (unsigned count = STARTS / 16; count <= STARTS; count *= 4) {
        double bare = milliseconds_to_start(count, false);
        double joining = milliseconds_to_start(count, true);
        printf("%12u %18.1f %18.1f %7.2f\n", count, bare, joining, joining / bare);
    }
}

int main(void)
{
    if (!mkdtemp(parent_folder))
        err(1, "cannot make %s", parent_folder);
    snprintf(folder, sizeof folder, "%s/slice", parent_folder);
    printf("%ld cores. Starts and refusals are medians. A refusal looks for dead processes first.\n",
           sysconf(_SC_NPROCESSORS_ONLN));

    vary_starts();
    printf("\nFreeing the newest allocation or a random one, and making it again (fastest batch):\n");
    vary_processes();
    vary_objects();
    ledger_remove(folder);
    rmdir(parent_folder);
    return 0;
}
