#include "clients/script.h"

#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <unistd.h>

enum { MOST_WORDS = 8 };

static char details[1024];
static volatile sig_atomic_t signals_caught;

void report(const char *format, ...)
{
    size_t length = strlen(details);
    va_list values;
    va_start(values, format);
    vsnprintf(details + length, sizeof details - length, format, values);
    va_end(values);
}

uint64_t number(const char *text)
{
    char *end = NULL;
    uint64_t value = strtoull(text, &end, 0);
    if (end == text || *end)
        errx(2, "'%s' is not a number", text);
    return value;
}

uint64_t mebibytes(const char *text)
{
    char *end = NULL;
    double value = strtod(text, &end);
    if (end == text || *end || value < 0)
        errx(2, "'%s' is not a size in MiB", text);
    return (uint64_t)(value * (1 << 20));
}

static int tell_pid(char **arguments)
{
    (void)arguments;
    report(" pid=%d", getpid());
    return 0;
}

static int sleep_seconds(char **arguments)
{
    return (int)sleep((unsigned)number(arguments[0]));
}

/* The child only keeps what it inherited, until it is killed. */
static int fork_idle_child(char **arguments)
{
    (void)arguments;
    pid_t child = fork();
    if (child == 0) {
        close_range(0, 2, 0);
        alarm(600);
        pause();
    }
    report(" pid=%d", child);
    return child < 0 ? errno : 0;
}

/* The script goes on in an orphan with a session of its own. */
static int daemonize(char **arguments)
{
    return daemon(1, 1) == 0 ? tell_pid(arguments) : errno;
}

/* The script goes on, from standard input, in a fresh image of this program. */
static int start_afresh(char **arguments)
{
    (void)arguments;
    execl("/proc/self/exe", program_invocation_name, "pid", "-", NULL);
    return errno;
}

/* As programs do that take every descriptor for their own. */
static int close_descriptors(char **arguments)
{
    (void)arguments;
    return close_range(3, ~0U, 0);
}

static int forbid_inspection(char **arguments)
{
    (void)arguments;
    return prctl(PR_SET_DUMPABLE, 0);
}

static void count_signal(int signal_number)
{
    (void)signal_number;
    signals_caught++;
}

/* A signal every so many microseconds; 0 ends the storm. */
static int storm(char **arguments)
{
    struct timeval period = {.tv_usec = (suseconds_t)number(arguments[0])};
    struct sigaction action = {.sa_handler = count_signal, .sa_flags = SA_RESTART};
    sigaction(SIGALRM, &action, NULL);
    report(" signals=%d", (int)signals_caught);
    return setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
}

static const struct step process_steps[] = {
    {"pid", 0, tell_pid},
    {"sleep", 1, sleep_seconds},
    {"fork", 0, fork_idle_child},
    {"daemonize", 0, daemonize},
    {"undumpable", 0, forbid_inspection},
    {"storm", 1, storm},
    {"exec", 0, start_afresh},
    {"close-descriptors", 0, close_descriptors},
    {NULL, 0, NULL},
};

static const struct step *find_step(const struct step *steps, const char *name)
{
    while (steps->name && strcmp(steps->name, name) != 0)
        steps++;
    return steps->name ? steps : NULL;
}

static int run_step(const struct step *steps, char *line)
{
    char *words[MOST_WORDS];
    int count = 0;
    for (char *word = strtok(line, " \n"); word && count < MOST_WORDS; word = strtok(NULL, " \n"))
        words[count++] = word;
    if (count == 0)
        return 0;
    const struct step *step = find_step(steps, words[0]) ?: find_step(process_steps, words[0]);
    if (!step || step->argument_count != count - 1)
        errx(2, "there is no step '%s' with %d arguments", words[0], count - 1);
    details[0] = '\0';
    int result = step->run(words + 1);
    printf("%d%s\n", result, details);
    fflush(stdout);
    return result;
}

static void run_input(const struct step *steps)
{
    char line[512];
    while (fgets(line, sizeof line, stdin))
        run_step(steps, line);
}

int run_script(const struct step *steps, char **arguments)
{
    bool failed = false;
    if (!*arguments)
        run_input(steps);
    for (; *arguments; arguments++) {
        if (strcmp(*arguments, "-") == 0)
            run_input(steps);
        else if (run_step(steps, *arguments) != 0)
            failed = true;
    }
    return failed;
}
