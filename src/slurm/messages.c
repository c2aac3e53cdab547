#include "slurm/messages.h"

#include <string.h>
#include <sys/socket.h>

struct parcel {
    char byte;
    struct iovec data;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
};

static void prepare(struct parcel *parcel)
{
    *parcel = (struct parcel){.data = {&parcel->byte, 1},
                              .message = {.msg_iov = &parcel->data,
                                          .msg_iovlen = 1,
                                          .msg_control = parcel->control,
                                          .msg_controllen = sizeof parcel->control}};
}

int send_descriptor(int socket, int fd)
{
    struct parcel parcel;
    prepare(&parcel);
    struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);
    *header =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    return TEMP_FAILURE_RETRY(sendmsg(socket, &parcel.message, MSG_NOSIGNAL)) == 1 ? 0 : -1;
}

int receive_descriptor(int socket)
{
    struct parcel parcel;
    int fd = -1;
    prepare(&parcel);
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &parcel.message, MSG_CMSG_CLOEXEC)) == 1 &&
        CMSG_FIRSTHDR(&parcel.message))
        memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&parcel.message)), sizeof fd);
    return fd;
}
