#!/usr/bin/env bash
# preloaded.sh LIBRARY COMMAND...: runs COMMAND with LIBRARY in /etc/ld.so.preload, as in one of HAMi's pods.
# Its /etc is a copy and its /dev/shm is empty, both in a mount namespace of its own. Needs root.
set -euo pipefail
[[ $1 == --unshared ]] || exec unshare --mount --propagation private "$0" --unshared "$@"
library=$2
shift 2

mount -n -t tmpfs shm /dev/shm
cp -a /etc /dev/shm/etc
cp "$library" /dev/shm/etc/libvgpu.so
echo /etc/libvgpu.so >/dev/shm/etc/ld.so.preload.new
# Renamed, not written: in the copy, a link of that name would still lead to the machine's file.
mv -T /dev/shm/etc/ld.so.preload.new /dev/shm/etc/ld.so.preload
mount -n --bind /dev/shm/etc /etc
exec "$@"
