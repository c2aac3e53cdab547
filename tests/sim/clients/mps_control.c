/* A stand-in for nvidia-cuda-mps-control, after its manual page.
 *
 * A client is a process that has the folder in its environment and the driver open. What happens is added to
 * the file $MPS_STANDIN/journal, and files beside that make it misbehave: `broken`, `busy`, `fault` and
 * `locked`. A program there named `server` runs as the server. */
#include "base/process.h"

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define PIPES "CUDA_MPS_PIPE_DIRECTORY"
#define PID_FILE "nvidia-cuda-mps-control.pid"

static FILE *journal;
static pid_t server;

static const char *path_in(const char *variable, const char *name)
{
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv(variable) ?: "", name);
    return path;
}

static FILE *open_in(const char *variable, const char *name, const char *mode)
{
    FILE *file = fopen(path_in(variable, name), mode);
    if (!file)
        err(1, "%s", name);
    return file;
}

static bool is_told(const char *misbehaviour)
{
    return access(path_in("MPS_STANDIN", misbehaviour), F_OK) == 0;
}

static bool is_found(const char *link, void *unused)
{
    (void)unused;
    return *link;
}

static bool is_client(pid_t pid)
{
    char entry[256];
    snprintf(entry, sizeof entry, PIPES "=%s", getenv(PIPES) ?: "");
    return pid != server && process_has_variable(pid, entry) &&
           process_search_files(pid, "/dev/nvidiactl", is_found, NULL);
}

static bool list_if_client(pid_t pid, void *asker)
{
    if (is_client(pid))
        dprintf(*(int *)asker, "%d\n", pid);
    return false;
}

static void start_server(void)
{
    if (is_told("broken")) {
        FILE *log = open_in("CUDA_MPS_LOG_DIRECTORY", "server.log", "we");
        fputs("Start\nFailed to start : operation not supported\nExiting\n", log);
        fclose(log);
    } else if ((server = fork()) > 0) {
        fprintf(journal, "server %d\n", server);
    } else {
        execl(path_in("MPS_STANDIN", "server"), "server", NULL);
        execlp("sleep", "sleep", "infinity", NULL);
        _exit(1);
    }
}

static void terminate_client(char *pids, int asker)
{
    pid_t named = (pid_t)strtol(pids, &pids, 10);
    pid_t client = (pid_t)strtol(pids, NULL, 10);
    usleep(50000); /* A signal that does not wait for the answer shows. */
    /* A real client cannot answer while one of its threads is in the middle of some calls. */
    if (is_told("locked"))
        fclose(open_in("MPS_STANDIN", "asked", "we"));
    while (is_told("locked") && is_client(client))
        usleep(10000);
    bool is_right = named == server && is_client(client);
    fprintf(journal, "%s %d\n", is_right ? "terminated" : "too late for", client);
    fflush(journal);
    dprintf(asker, "%d\n", !is_right);
}

static void obey(char *line, int asker)
{
    const char *command = strsep(&line, " \n");
    if (strcmp(command, "start_server") == 0 && !server) {
        start_server();
    } else if (strcmp(command, "get_server_list") == 0 && server) {
        dprintf(asker, "%d\n", server);
    } else if (strcmp(command, "get_server_status") == 0) {
        dprintf(asker, "%s\n", is_told("fault") ? "FAULT" : "ACTIVE");
    } else if (strcmp(command, "get_client_list") == 0) {
        process_search(list_if_client, &asker);
    } else if (strcmp(command, "terminate_client") == 0 && line) {
        terminate_client(line, asker);
    } else if (strcmp(command, "quit") == 0) {
        if (server && kill(server, SIGTERM) == 0)
            waitpid(server, NULL, 0);
        unlink(path_in(PIPES, PID_FILE));
        fputs("quit\n", journal);
        exit(0);
    }
}

static _Noreturn void be_daemon(int listener)
{
    setsid();
    signal(SIGPIPE, SIG_IGN);
    journal = open_in("MPS_STANDIN", "journal", "ae");
    fprintf(journal, "daemon %d", getpid());
    for (char **setting = environ; *setting; setting++)
        if (strncmp(*setting, "CUDA_", strlen("CUDA_")) == 0)
            fprintf(journal, " %s", *setting);
    fputc('\n', journal);
    fflush(journal);
    FILE *pid_file = open_in(PIPES, PID_FILE, "we");
    fprintf(pid_file, "%d\n", getpid());
    fclose(pid_file);
    for (;;) {
        char line[256] = "";
        int asker = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (asker < 0)
            err(1, "accept");
        if (read(asker, line, sizeof line - 1) > 0)
            obey(line, asker);
        fflush(journal);
        close(asker);
    }
}

static void pass_on(int from, int to)
{
    char text[4096];
    for (ssize_t length; (length = read(from, text, sizeof text)) > 0;)
        if (write(to, text, (size_t)length) != length)
            err(1, "write");
}

int main(int argc, char **argv)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int control = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    snprintf(address.sun_path, sizeof address.sun_path, "%.107s", path_in(PIPES, "control"));
    if (argc == 2 && strcmp(argv[1], "-d") == 0) {
        unlink(address.sun_path);
        if (bind(control, (struct sockaddr *)&address, sizeof address) < 0 || listen(control, SOMAXCONN) < 0)
            err(1, "cannot listen");
        if (fork() == 0)
            be_daemon(control);
        return 0;
    }
    if (unlink(path_in("MPS_STANDIN", "busy")) == 0)
        errx(1, "Cannot send command to MPS control daemon process");
    if (connect(control, (struct sockaddr *)&address, sizeof address) < 0)
        errx(1, "Cannot find MPS control daemon process");
    pass_on(STDIN_FILENO, control);
    pass_on(control, STDOUT_FILENO);
    return 0;
}
