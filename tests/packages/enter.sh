#!/usr/bin/env bash
# enter.sh ROOT COMMAND...: runs COMMAND with the folder ROOT as /, and nothing else of this machine's files.
# Every mount and process is in a namespace that ends with COMMAND.
set -euo pipefail
[[ $1 == --unshared ]] ||
    exec unshare --mount --propagation private --pid --fork --kill-child "$0" --unshared "$@"
root=$2
shift 2

mount -n --bind "$root" "$root"
cd "$root"
mount -n -t proc proc proc
mount -n -t sysfs -o ro sysfs sys
mount -n -t tmpfs -o mode=755 run run
mount -n -t tmpfs -o mode=755 dev dev
for node in null zero full random urandom tty fuse; do
    cp -a "/dev/$node" dev/
    chmod 666 "dev/$node" # as udev leaves them
done
mkdir -m 1777 dev/shm
mkdir dev/pts
mount -n -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

# Not chroot, inside which the kernel allows no user namespace.
pivot_root . mnt
umount -n --lazy /mnt
# This shell stays, as the namespace's init, to reap orphans.
env -i HOME=/root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    DEBIAN_FRONTEND=noninteractive ${http_proxy:+"http_proxy=$http_proxy"} "$@"
exit
