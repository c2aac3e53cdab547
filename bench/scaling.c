/* bench-scaling: how the ledger's cost grows with a slice's processes and live allocations.
 * Every figure is also given as a ratio to the first row of its table, measured in the same run. */
#include "base/clock.h"
#include "base/size.h"
#include "slice/account.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
    BATCHES = 21,
    BATCH_SIZE = 20000,
    REFUSALS = 21,
    STARTS = 256,
    START_TRIALS = 9,
    MOST_PROCESSES = 1000
};
#define QUOTA TIB

static const struct gpu_uuid gpu = {{1}};
static char parent_folder[] = "/tmp/gpuslice-bench-XXXXXX";
static char folder[sizeof parent_folder + sizeof "/slice"];

struct member {
    struct account account;
    struct holder holder;
};

/* In nanoseconds. */
struct costs {
    double allocation, refusal;
};

static void renew_slice(void)
{
    struct ledger_header header = {.phase = PHASE_ADMITTED};
    struct error error;
    ledger_header_put_gpu(&header, &gpu, QUOTA, 0);
    ledger_remove(folder);
    if (ledger_create(folder, &header, false, &error) < 0)
        errx(1, "%s", error.text);
}

static void join(struct member *member)
{
    struct holder_identity identity = {.kind = HOLDER_PROCESS, .pid = getpid()};
    struct error error;
    if (account_open(&member->account, folder, &error) < 0 ||
        account_seat(&member->account, &identity, &member->holder, &error) < 0)
        errx(1, "%s", error.text);
}

static void leave(struct member *member)
{
    account_unseat(&member->account, &member->holder);
    account_close(&member->account);
}

static void allocate(struct member *member, uint64_t bytes, struct charge *charge)
{
    static uint64_t names;
    struct shortfall shortfall;
    struct error error;
    enum charge_result result =
        account_charge(&member->account, &member->holder, &gpu, bytes, charge, &shortfall, &error);
    if (result != (bytes > QUOTA ? CHARGE_OVER_QUOTA : CHARGE_GRANTED))
        errx(1, "a charge of %s had the wrong result", size_format(bytes).text);
    account_name(&member->account, charge, ++names);
}

static int compare(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, compare);
    return samples[count / 2];
}

/* Each step replaces a random live allocation, which scatters the free entries as a long job does. */
static struct costs measure(unsigned live)
{
    scoped_free struct charge *charges = calloc(live, sizeof *charges);
    double allocations[BATCHES], refusals[REFUSALS];
    struct member member;
    uint64_t chance = 1;
    if (!charges)
        err(1, "cannot hold %u charges", live);

    join(&member);
    for (unsigned i = 0; i < live; i++)
        allocate(&member, 2 * MIB, &charges[i]);
    for (unsigned batch = 0; batch < BATCHES; batch++) {
        uint64_t start = clock_now();
        for (unsigned i = 0; i < BATCH_SIZE; i++) {
            chance = chance * UINT64_C(6364136223846793005) + 1;
            struct charge *charge = &charges[(chance >> 32) % live];
            account_release(&member.account, charge);
            allocate(&member, 2 * MIB, charge);
        }
        allocations[batch] = (double)(clock_now() - start) / BATCH_SIZE;
    }
    for (unsigned i = 0; i < REFUSALS; i++) {
        struct charge refused;
        uint64_t start = clock_now();
        allocate(&member, 2 * QUOTA, &refused);
        refusals[i] = (double)(clock_now() - start);
    }
    leave(&member);
    return (struct costs){median(allocations, BATCHES), median(refusals, REFUSALS)};
}

static void idle(bool joins, int ready)
{
    struct member member;
    struct charge charge;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (joins) {
        join(&member);
        allocate(&member, 2 * MIB, &charge);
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
    printf("\n%12s %18s %7s %14s %7s\n", varied, "charge+refund, ns", "ratio", "refusal, us", "ratio");
}

static void print_row(unsigned count, struct costs costs, struct costs *baseline)
{
    if (baseline->allocation == 0)
        *baseline = costs;
    printf("%12u %18.0f %7.2f %14.0f %7.1f\n", count, costs.allocation,
           costs.allocation / baseline->allocation, costs.refusal / 1e3, costs.refusal / baseline->refusal);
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
    printf("Medians on %ld cores. A refusal looks for dead processes first.\n",
           sysconf(_SC_NPROCESSORS_ONLN));

    vary_starts();
    vary_processes();
    vary_objects();
    ledger_remove(folder);
    rmdir(parent_folder);
    return 0;
}
