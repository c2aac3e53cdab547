/* Serves the device nodes through FUSE. Locks and mappings are left to the kernel. */
#define FUSE_USE_VERSION 35

#include "kernel/kernel.h"
#include "kernel/nodes.h"

#include <err.h>
#include <errno.h>
#include <fuse_lowlevel.h>
#include <string.h>
#include <unistd.h>

enum { FIRST_INODE = FUSE_ROOT_ID + 1, FOR_EVER = 1000000000 };

static struct fuse_session *session;

unsigned node_count(void)
{
    return FIRST_GPU_NODE + machine.gpu_count;
}

void node_name(unsigned node, char *name, size_t size)
{
    if (node >= FIRST_GPU_NODE)
        snprintf(name, size, "nvidia%u", node - FIRST_GPU_NODE);
    else
        snprintf(name, size, "%s", node == CONTROL_NODE ? "nvidiactl" : "nvidia-uvm");
}

static struct stat attributes(fuse_ino_t inode)
{
    mode_t mode = inode == FUSE_ROOT_ID ? S_IFDIR | 0755 : S_IFREG | 0666;
    /* In a user namespace, a file with an unmapped owner cannot be opened for writing. */
    return (struct stat){
        .st_ino = inode, .st_mode = mode, .st_nlink = 1, .st_uid = geteuid(), .st_gid = getegid()};
}

static void on_init(void *unused, struct fuse_conn_info *connection)
{
    (void)unused;
    /* Releases are background requests. Unthrottled, they stay ahead of later allocations. */
    connection->max_background = UINT16_MAX;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *wanted)
{
    (void)parent;
    for (unsigned node = 0; node < node_count(); node++) {
        char name[32];
        node_name(node, name, sizeof name);
        if (strcmp(name, wanted) == 0) {
            struct fuse_entry_param entry = {.ino = FIRST_INODE + node,
                                             .attr = attributes(FIRST_INODE + node),
                                             .attr_timeout = FOR_EVER,
                                             .entry_timeout = FOR_EVER};
            fuse_reply_entry(request, &entry);
            return;
        }
    }
    fuse_reply_err(request, ENOENT);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    (void)info;
    struct stat status = attributes(inode);
    fuse_reply_attr(request, &status, FOR_EVER);
}

/* The kernel writes times back when a shared mapping ends. */
static void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat *wanted, int fields,
                       struct fuse_file_info *info)
{
    (void)wanted;
    (void)fields;
    on_getattr(request, inode, info);
}

static struct open_file *file_of(const struct fuse_file_info *info)
{
    struct open_file *file = NULL;
    memcpy((void *)&file, &info->fh, sizeof info->fh);
    return file;
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    (void)inode;
    info->fh = (uintptr_t)file_open(process_of_thread(fuse_req_ctx(request)->pid));
    if (fuse_reply_open(request, info) != 0)
        file_release(file_of(info));
}

static void on_release(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    (void)inode;
    file_release(file_of(info));
    fuse_reply_err(request, 0);
}

static void end_stall(fuse_req_t request, void *unused)
{
    (void)unused;
    fuse_reply_err(request, EINTR);
}

static void on_ioctl(fuse_req_t request, fuse_ino_t inode, unsigned code, void *remote,
                     struct fuse_file_info *info, unsigned flags, const void *input, size_t input_size,
                     size_t output_size)
{
    static uint64_t argument[(_IOC_SIZEMASK + 1) / sizeof(uint64_t)];
    struct caller caller = {fuse_req_ctx(request)->pid, file_of(info)};
    int error = ENOTTY;
    (void)flags;
    memset(argument, 0, output_size);
    if (input_size > 0)
        memcpy(argument, input, input_size);

    if (inode == FIRST_INODE + CONTROL_NODE)
        error = serve_rm_call(&caller, code, argument);
    else if (inode == FIRST_INODE + UVM_NODE)
        error = serve_uvm_call(&caller, code, remote);

    if (error == CALL_STALLS && !fuse_req_interrupted(request))
        fuse_req_interrupt_func(request, end_stall, NULL);
    else if (error)
        fuse_reply_err(request, error == CALL_STALLS ? EINTR : error);
    else
        fuse_reply_ioctl(request, 0, argument, output_size);
}

void server_start(int fuse_fd)
{
    static const struct fuse_lowlevel_ops operations = {.init = on_init,
                                                        .lookup = on_lookup,
                                                        .getattr = on_getattr,
                                                        .setattr = on_setattr,
                                                        .open = on_open,
                                                        .release = on_release,
                                                        .ioctl = on_ioctl};
    char *program[] = {program_invocation_short_name, NULL};
    struct fuse_args arguments = FUSE_ARGS_INIT(1, program);
    char mounted[32];
    snprintf(mounted, sizeof mounted, "/dev/fd/%d", fuse_fd);
    session = fuse_session_new(&arguments, &operations, sizeof operations, NULL);
    fuse_opt_free_args(&arguments);
    if (!session || fuse_session_mount(session, mounted) != 0)
        errx(125, "cannot start a FUSE session; libfuse 3.3 or later is needed");
}

void server_answer_one(void)
{
    static struct fuse_buf buffer;
    if (fuse_session_receive_buf(session, &buffer) > 0)
        fuse_session_process_buf(session, &buffer);
}
