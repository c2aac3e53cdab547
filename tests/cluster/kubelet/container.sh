#!/usr/bin/env bash
# container.sh ROOT HOST=INSIDE=MODE... -- PROGRAM: runs PROGRAM as user 4001 on the empty folder ROOT, which gets
# the program, its libraries and those mounts.
set -euo pipefail
[[ $1 == --unshared ]] || exec unshare --mount --propagation private "$0" --unshared "$@"
root=$2 program=${*: -1}
shift 2
# shellcheck source=../../guest/libraries.sh
. "$(dirname "$0")/../../guest/libraries.sh"

mount -n -t tmpfs -o mode=755 root "$root"
copy_libraries "$root" "$root" "$program" "$(dirname "$program")/libgpuslice.so"
cp "$program" "$root/program"
mkdir "$root/proc"
mount -n --rbind /proc "$root/proc"
while [[ $1 != -- ]]; do
    IFS='=' read -r host inside mode <<<"$1"
    if [[ -d $host ]]; then mkdir -p "$root$inside"; else install -D /dev/null "$root$inside"; fi
    mount -n --bind -o "$mode" "$host" "$root$inside"
    shift
done
exec env -i "$(PATH=$PATH:/usr/sbin command -v chroot)" --userspec=4001:4001 "$root" /program
