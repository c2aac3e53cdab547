#!/usr/bin/env bash
# container.sh ROOT LIBRARY SHARED_FOLDER... -- COMMAND...: runs COMMAND as HAMi's plugin would start it, with
# LIBRARY in /etc/ld.so.preload as libvgpu.so. The root, /tmp, /run and /dev/shm are private, and built on the
# empty folder ROOT. A SHARED_FOLDER is PATH or PATH:INSIDE.
set -euo pipefail
[[ $1 == --unshared ]] || exec unshare --mount --propagation private "$0" --unshared "$@"
root=$2 library=$3
shift 3

mount -n -t tmpfs -o mode=755 root "$root"
mkdir -p "$root"/{etc,tmp,run,vgpu}
chmod 1777 "$root/tmp"
for entry in /usr /bin /sbin /lib* /dev /proc /sys /etc/{alternatives,passwd,group,ld.so.cache}; do
    if [[ -L $entry ]]; then
        cp -P "$entry" "$root$entry"
    elif [[ -e $entry ]]; then
        if [[ -d $entry ]]; then mkdir "$root$entry"; else : >"$root$entry"; fi
        mount -n --rbind "$entry" "$root$entry"
    fi
done
mount -n -t tmpfs shm "$root/dev/shm"
while [[ $1 != -- ]]; do
    mkdir -p "$root${1#*:}"
    mount -n --bind "${1%:*}" "$root${1#*:}"
    shift
done
shift
cp "$library" "$root/vgpu/libvgpu.so"
echo /vgpu/libvgpu.so >"$root/etc/ld.so.preload"
exec env PATH="$PATH:/usr/sbin:/sbin" chroot "$root" "$@"
