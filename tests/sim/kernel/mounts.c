/* Builds a private /dev that holds the usual devices and the simulated ones. */
#include "kernel/nodes.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define FUSE_FOLDER "/dev/.gpuslice-sim"

static void require(int result, const char *step, const char *remedy)
{
    if (result < 0)
        errx(125, "cannot %s (%s); %s", step, strerror(errno), remedy);
}

static void require_mounting(int result, const char *step)
{
    require(result, step,
            "run as root, allow unprivileged user namespaces, or give the container "
            "--cap-add SYS_ADMIN");
}

static void write_setting(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    require_mounting(fd < 0 ? fd : (int)write(fd, text, strlen(text)), "set up a user namespace");
    close(fd);
}

static void enter_namespaces(void)
{
    char users[40];
    char groups[40];
    snprintf(users, sizeof users, "%u %u 1", geteuid(), geteuid());
    snprintf(groups, sizeof groups, "%u %u 1", getegid(), getegid());
    if (unshare(CLONE_NEWNS) != 0) {
        require_mounting(unshare(CLONE_NEWUSER | CLONE_NEWNS), "create a mount namespace");
        write_setting("/proc/self/setgroups", "deny");
        write_setting("/proc/self/uid_map", users);
        write_setting("/proc/self/gid_map", groups);
    }
    require_mounting(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make mounts private");
}

static void bind_into_dev(const char *folder, const char *name)
{
    char source[96];
    char target[64];
    struct stat status;
    snprintf(source, sizeof source, "%s/%s", folder, name);
    snprintf(target, sizeof target, "/dev/%s", name);
    if (stat(source, &status) != 0)
        return;
    require_mounting(S_ISDIR(status.st_mode) ? mkdir(target, 0755) : mknod(target, S_IFREG, 0),
                     "fill the private /dev");
    require_mounting(mount(source, target, NULL, MS_BIND | MS_REC, NULL), "fill the private /dev");
}

static void replace_dev(void)
{
    static const char *const kept[] = {"null", "zero", "full", "random", "urandom",
                                       "tty",  "fuse", "kvm",  "shm",    "mqueue"};
    static const char *const links[][2] = {{"/proc/self/fd", "/dev/fd"},
                                           {"fd/0", "/dev/stdin"},
                                           {"fd/1", "/dev/stdout"},
                                           {"fd/2", "/dev/stderr"},
                                           {"pts/ptmx", "/dev/ptmx"}};
    char original[32];
    int fd = open("/dev", O_PATH | O_CLOEXEC);
    snprintf(original, sizeof original, "/proc/self/fd/%d", fd);
    require_mounting(mount("dev", "/dev", "tmpfs", MS_NOSUID, "mode=755"), "mount a private /dev");
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++)
        bind_into_dev(original, kept[i]);
    for (size_t i = 0; i < sizeof links / sizeof *links; i++)
        require_mounting(symlink(links[i][0], links[i][1]), "fill the private /dev");
    mkdir("/dev/pts", 0755);
    require_mounting(mount("devpts", "/dev/pts", "devpts", 0, "newinstance,ptmxmode=666"), "mount /dev/pts");
    close(fd);
}

int mount_private_dev(void)
{
    enter_namespaces();
    /* Not blocking, because a killed caller withdraws its request after poll has reported it. */
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK);
    require(fd, "open /dev/fuse",
            "run 'modprobe fuse' and make it writable, or give the container --device /dev/fuse");
    replace_dev();

    char options[128];
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=%u,group_id=%u,allow_other", fd,
             geteuid(), getegid());
    mkdir(FUSE_FOLDER, 0755);
    require_mounting(mount("gpuslice-sim", FUSE_FOLDER, "fuse", MS_NOSUID | MS_NODEV, options),
                     "mount a FUSE file system");
    return fd;
}

void bind_nodes(void)
{
    for (unsigned node = 0; node < node_count(); node++) {
        char name[32];
        node_name(node, name, sizeof name);
        bind_into_dev(FUSE_FOLDER, name);
    }
}
