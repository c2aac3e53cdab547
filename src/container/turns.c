#include "container/turns.h"

#include "base/clock.h"
#include "core/slice/summary.h"
#include "node/inventory/root.h"
#include "node/life/registry.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

/* A page for each of 4,096 processes. */
#define BOUNDS "size=16m,nr_inodes=4097,mode=1777"
#define LOCK_PATIENCE SECOND
/* Older headers lack these: OPEN_TREE_CLONE and MOVE_MOUNT_F_EMPTY_PATH. */
enum { AS_A_COPY = 1, FROM_DESCRIPTOR = 4 };

static struct path_text path_of(const struct state_folder *state)
{
    return path_join(state->path, TURNS_FOLDER);
}

static bool is_bounded(const struct state_folder *state)
{
    struct stat outer, inner;
    return stat(state->path, &outer) == 0 && lstat(path_of(state).text, &inner) == 0 &&
           outer.st_dev != inner.st_dev;
}

static int copy_of_mount(const char *path)
{
    return (int)syscall(SYS_open_tree, AT_FDCWD, path, AS_A_COPY | O_CLOEXEC | AT_SYMLINK_NOFOLLOW);
}

/* Of a line of mountinfo: a whole file system, or a bind mount that passes mounts back, as a pod's may. */
static bool is_seen_by_host(const char *mount, const char *device)
{
    const char *root = strstr(mount, device);
    return root && !strstr(mount, " master:") &&
           (strncmp(root + strlen(device), "/ ", 2) == 0 || strstr(mount, " shared:"));
}

static bool passes_mounts_on(const char *mount, const char *device)
{
    return strstr(mount, device) && strstr(mount, " shared:");
}

static bool has_mount_that(const struct state_folder *state, bool (*suits)(const char *, const char *))
{
    struct stat folder;
    char device[32];
    scoped_free char *line = NULL;
    size_t size = 0;
    if (stat(state->path, &folder) < 0)
        return false;
    snprintf(device, sizeof device, " %u:%u ", major(folder.st_dev), minor(folder.st_dev));
    FILE *mounts = fopen("/proc/self/mountinfo", "re");
    bool found = false;
    while (mounts && !found && getline(&line, &size, mounts) > 0)
        found = suits(line, device);
    if (mounts)
        fclose(mounts);
    return found;
}

/* In a user namespace, or under a mount that does not lead back to the host's, its jobs would not see it. */
static bool can_mount_for_all(const struct state_folder *state)
{
    struct stat root;
    if (geteuid() != 0 || !state_folder_is_shared(state->path) || stat("/", &root) < 0 || root.st_uid != 0)
        return false;
    scoped_fd int can_be_packed = copy_of_mount(state->path);
    return can_be_packed >= 0 && has_mount_that(state, is_seen_by_host);
}

/* Any user can hold this lock, so it is not waited for long. */
static int lock_state(const struct state_folder *state)
{
    int fd = open(state->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (uint64_t began = clock_now();
         flock(fd, LOCK_EX | LOCK_NB) < 0 && clock_now() - began < LOCK_PATIENCE;)
        clock_sleep(MILLISECOND);
    return fd;
}

/* Whether a slice would miss a change of the mount. Neither a rootless engine's hook nor 0.1.0's mounts
 * anything, so their containers may have the bare folder. Slurm's steps have mount namespaces of their own.
 */
static bool would_strand_a_slice(const struct state_folder *state, bool only_with_bare_folder)
{
    bool steps_follow = has_mount_that(state, passes_mounts_on);
    struct error unused;
    scoped_registry struct registry registry;
    bool found = registry_read(&registry, state, REGISTRY_HEADERS, NULL, &unused) < 0;
    for (size_t i = 0; i < registry.count; i++) {
        const struct ledger *slice = registry.slices[i];
        found |= !steps_follow && spec_of(slice).origin == ORIGIN_SLURM;
        found |= ledger_kind(slice)->lifetime == LIVES_BY_CONTAINER &&
                 (!only_with_bare_folder || slice->owner != 0 || ledger_is_of_0_1_0(slice));
    }
    return found;
}

/* Anyone may have made it first. Root takes it over, so that it cannot be swapped for a link later. */
int turns_folder_make(const struct state_folder *state, struct error *error)
{
    struct path_text path = path_of(state);
    struct stat status;
    unlink(path.text); /* a file or link of that name would keep every container from starting */
    mkdir(path.text, 0700);
    scoped_fd int fd = open(path.text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0 || (geteuid() == 0 && fchown(fd, 0, 0) < 0 && errno != EPERM) ||
        ((status.st_mode & 07777) != 01777 && fchmod(fd, 01777) < 0))
        return error_errno(error, "cannot make %s a folder that all may write", path.text);
    if (!can_mount_for_all(state))
        return 0;
    scoped_fd int lock = lock_state(state);
    /* Jobs that could not see each other's turns would be worse than a folder without bounds. */
    if (!is_bounded(state) && !would_strand_a_slice(state, true) &&
        mount("gpuslice", path.text, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, BOUNDS) < 0)
        return error_errno(error, "cannot mount a file system on %s", path.text);
    return 0;
}

void turns_folder_tidy(const struct state_folder *state)
{
    if (!is_bounded(state) || !can_mount_for_all(state))
        return;
    scoped_fd int lock = lock_state(state);
    if (!would_strand_a_slice(state, false))
        umount2(path_of(state).text, MNT_DETACH | UMOUNT_NOFOLLOW);
}

int turns_folder_pack(const struct state_folder *state)
{
    return is_bounded(state) ? copy_of_mount(path_of(state).text) : -1;
}

int turns_folder_unpack(const struct state_folder *state, int packed, struct error *error)
{
    struct path_text path = path_of(state);
    struct stat ours, theirs;
    if (packed < 0 ||
        (fstat(packed, &ours) == 0 && stat(path.text, &theirs) == 0 && ours.st_dev == theirs.st_dev) ||
        syscall(SYS_move_mount, packed, "", AT_FDCWD, path.text, FROM_DESCRIPTOR) == 0)
        return 0;
    return error_errno(error, "cannot bring %s into the container's mount namespace", path.text);
}
