/* What the processes of a concurrent slice know of its MPS server: the folder that they meet in. */
#pragma once
#include "core/slice/account.h"

#include <sys/un.h>

#define MPS_PIPE_VARIABLE "CUDA_MPS_PIPE_DIRECTORY"

struct mps_folder {
    char path[MPS_FOLDER_SIZE];
};

/* That of the innermost concurrent slice; else the path is empty. */
struct mps_folder account_mps_folder(const struct account *account);

/* NVIDIA's control daemon, or 0 if it is not running. */
pid_t mps_daemon_of(const char *folder);

/* The server's keeper listens here. A request is a client's pid, or one of these. The answer is an error,
 * whose code is 0 on success. */
struct sockaddr_un mps_keeper_address(const char *folder);
enum { MPS_BE_READY = 0, MPS_END_IF_UNUSED = -1 };

enum { MPS_TAKE_OUT_SECONDS = 10 };

/* All that follow are safe in a signal handler. */
int mps_keeper_connect(const char *folder);

/* Ends a client's work on the GPU. Until then, its death could hang the server's other clients. */
void mps_take_out(const char *folder, pid_t client);

/* The same without the wait. Returns the connection to the keeper, or -1. */
int mps_begin_take_out(const char *folder, pid_t client);

/* The answer stays unread. A keeper that has ended counts as one. */
bool mps_keeper_answers_in(int keeper, uint64_t patience);

/* False if no answer comes in time. */
bool mps_keeper_ask(int keeper, pid_t request, int seconds, struct error *answer);
