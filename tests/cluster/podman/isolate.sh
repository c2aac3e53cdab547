#!/usr/bin/env bash
# isolate.sh COMMAND...: runs COMMAND where podman can change nothing of this machine. It has no network, its
# own processes, /run, /var/lib and /var/log, a copy-on-write /etc, and cgroups that are read-only.
set -euo pipefail
[[ $1 == --unshared ]] || exec unshare --mount --net --pid --fork --kill-child --mount-proc "$0" --unshared "$@"
shift

for folder in /run /var/lib /var/cache /var/log; do
    mount -n -t tmpfs -o mode=755 private "$folder"
done
mount -n -t tmpfs private /var/tmp
mount -n -t tmpfs private /dev/shm
mkdir -p /run/etc/{upper,work}
mount -n -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work overlay /etc
rm -rf /etc/{cdi,gpuslice,hccn.conf,containers/*.conf}
findmnt -n -l -R -o TARGET /sys/fs/cgroup | while read -r folder; do
    mount -n -o remount,bind,ro "$folder"
done
# crun refuses a mixture of both versions.
unified=$(findmnt -n -f -t cgroup2 -o TARGET || true)
[[ -z $unified ]] || mount -n --bind "$unified" /sys/fs/cgroup
# The first process of the namespace must reap the orphans, which bash does.
"$@"
exit
