/* bench-scrape EXPORTER: the time of one HTTP scrape of 1,000 living slices, each with a quota and a share.
 */
#include "base/clock.h"
#include "base/size.h"
#include "node/life/slice.h"
#include "yardstick/median.h"

#include <arpa/inet.h>
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { SLICES = 1000, GPUS = 8, SCRAPES = 101 };

static void make_slice(const char *folder, unsigned number, struct slice *slice)
{
    struct state_folder state = {0};
    struct slice_spec spec = {0};
    struct error error;
    snprintf(state.path, sizeof state.path, "%s", folder);
    snprintf(spec.name, sizeof spec.name, "training-%u", number);
    spec_put_gpu(&spec, &(struct gpu_uuid){{(uint8_t)(number % GPUS)}},
                 (struct limits){.memory = GIB, .compute = ONE_PERCENT}, &error);
    *slice = NO_SLICE;
    if (slice_open(slice, &(struct slice_request){.state = &state, .spec = &spec}, &error) < 0)
        errx(1, "%s", error.text);
}

static pid_t start_exporter(const char *program, uint16_t *port)
{
    int messages[2];
    char line[256] = "";
    pid_t child = pipe(messages) < 0 ? -1 : fork();
    if (child == 0) {
        dup2(messages[1], STDERR_FILENO);
        execl(program, program, "--listen", "127.0.0.1:0", NULL);
        err(1, "%s", program);
    }
    if (child < 0 || read(messages[0], line, sizeof line - 1) <= 0 || !strstr(line, "serving"))
        errx(1, "the exporter does not start: %s", line);
    *port = (uint16_t)strtoul(strrchr(line, ':') + 1, NULL, 10);
    return child;
}

static size_t scrape(uint16_t port)
{
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n";
    static char reply[8 << 20];
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    scoped_fd int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        write(fd, request, strlen(request)) < 0)
        err(1, "cannot ask the exporter");
    size_t length = 0;
    for (ssize_t count; (count = read(fd, reply + length, sizeof reply - length)) > 0;)
        length += (size_t)count;
    if (!memmem(reply, length, "training-999", strlen("training-999")))
        errx(1, "the reply lacks the last slice");
    return length;
}

int main(int argc, char **argv)
{
    static struct slice slices[SLICES];
    char state[] = "/dev/shm/gpuslice-bench-XXXXXX"; /* in memory, as /run is */
    struct rlimit files;
    if (argc != 2)
        errx(2, "usage: bench-scrape build/gpuslice-exporter");
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &files) < 0 || !mkdtemp(state) ||
        setenv(STATE_FOLDER_VARIABLE, state, 1) < 0)
        err(1, "cannot prepare");
    uint16_t port;
    pid_t exporter = start_exporter(argv[1], &port);
    for (unsigned i = 0; i < SLICES; i++)
        make_slice(state, i, &slices[i]);

    double times[SCRAPES];
    size_t bytes = 0;
    for (unsigned i = 0; i < SCRAPES; i++) {
        uint64_t start = clock_now();
        bytes = scrape(port);
        times[i] = (double)(clock_now() - start) / (double)MILLISECOND;
    }
    double middle = median(times, SCRAPES);
    printf("%d slices, %zu bytes, %d scrapes: fastest %.1f ms, median %.1f ms, slowest %.1f ms\n", SLICES,
           bytes, SCRAPES, times[0], middle, times[SCRAPES - 1]);
    kill(exporter, SIGTERM);
    waitpid(exporter, NULL, 0);
    for (unsigned i = 0; i < SLICES; i++)
        slice_end(&slices[i]);
    return rmdir(state) < 0;
}
