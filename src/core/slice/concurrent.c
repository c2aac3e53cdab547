#include "core/slice/concurrent.h"

#include "base/clock.h"
#include "base/text.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#define KEEPER_SOCKET "/keeper"

struct mps_folder account_mps_folder(const struct account *account)
{
    struct mps_folder folder = {""};
    for (unsigned level = 0; level < account->depth && !folder.path[0]; level++)
        memcpy(folder.path, account->ledgers[level]->header->mps_folder, sizeof folder.path - 1);
    return folder;
}

pid_t mps_daemon_of(const char *folder)
{
    char text[32];
    uint64_t pid;
    if (file_read(ledger_part_path(folder, "nvidia-cuda-mps-control.pid").text, text, sizeof text) < 0 ||
        !text_to_u64(text_trim(text), 10, &pid, NULL) || pid == 0 || pid > INT32_MAX)
        return 0;
    return kill((pid_t)pid, 0) == 0 ? (pid_t)pid : 0;
}

struct sockaddr_un mps_keeper_address(const char *folder)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strnlen(folder, MPS_FOLDER_SIZE);
    memcpy(address.sun_path, folder, length);
    memcpy(address.sun_path + length, KEEPER_SOCKET, sizeof KEEPER_SOCKET);
    return address;
}

int mps_keeper_connect(const char *folder)
{
    struct sockaddr_un address = mps_keeper_address(folder);
    scoped_fd int keeper = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return keeper < 0 || connect(keeper, (struct sockaddr *)&address, sizeof address) < 0 ? -1
                                                                                          : take_fd(&keeper);
}

static bool send_request(int keeper, pid_t request)
{
    return send(keeper, &request, sizeof request, MSG_NOSIGNAL) == sizeof request;
}

bool mps_keeper_answers_in(int keeper, uint64_t patience)
{
    uint64_t deadline = clock_now() + patience;
    do {
        int milliseconds = (int)((time_since(clock_now(), deadline) + MILLISECOND - 1) / MILLISECOND);
        if (poll(&(struct pollfd){keeper, POLLIN, 0}, 1, milliseconds) > 0)
            return true;
    } while (clock_now() < deadline);
    return false;
}

bool mps_keeper_ask(int keeper, pid_t request, int seconds, struct error *answer)
{
    return send_request(keeper, request) && mps_keeper_answers_in(keeper, (uint64_t)seconds * SECOND) &&
           recv(keeper, answer, sizeof *answer, 0) == sizeof *answer;
}

int mps_begin_take_out(const char *folder, pid_t client)
{
    struct ucred peer;
    scoped_fd int keeper = mps_keeper_connect(folder);
    /* From a PID namespace that cannot see the keeper, the number would name another process. */
    if (keeper < 0 || getsockopt(keeper, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 ||
        !peer.pid)
        return -1;
    return send_request(keeper, client) ? take_fd(&keeper) : -1;
}

void mps_take_out(const char *folder, pid_t client)
{
    scoped_fd int keeper = mps_begin_take_out(folder, client);
    if (keeper >= 0)
        mps_keeper_answers_in(keeper, MPS_TAKE_OUT_SECONDS * SECOND);
}
