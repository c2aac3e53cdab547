#!/usr/bin/env bash
# pod.sh FOLDER HOSTNAME SECRET_PATH WRITABLE_PATH... -- COMMAND...: runs COMMAND in namespaces of its own, on a
# read-only root. FOLDER holds the pod's `etc`, its `opt` and its `secret`.
set -euo pipefail
[[ $1 == --unshared ]] ||
    exec unshare --mount --propagation private --uts --ipc --pid --kill-child --mount-proc "$0" --unshared "$@"
cd "$2"
echo "$3" >/proc/sys/kernel/hostname
secret=$4
shift 4

bind_here() {
    mount -n --no-canonicalize --bind -o ro "$1" "$2"
}

bind_here opt /opt
mount -n -t tmpfs -o mode=755 run /run
mount -n -t tmpfs -o mode=755 home /home
while [[ $1 != -- ]]; do
    mkdir -p "$1"
    mount -n -t tmpfs -o mode=2777 empty-dir "$1"
    shift
done
shift
mkdir "$secret"
bind_here secret "$secret"
bind_here etc /etc
mount -n -o remount,bind,ro /
cd /
exec "$@"
