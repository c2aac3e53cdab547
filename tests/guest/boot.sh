#!/usr/bin/env bash
# boot.sh BUILD SCRIPT: runs SCRIPT as root in a QEMU guest, for tests that need kernel settings of their own.
# The guest has Debian's kernel, busybox and the build's programs in /build. It has no disk and no network.
set -euo pipefail

build=$(realpath "$1") script=$2
guest=$build/guest root=$build/guest/root

fetch_kernel() {
    local package
    package=$(apt-cache depends linux-image-cloud-amd64 2>/dev/null |
        awk '/Depends: linux-image-[0-9]/ { print $2 }') || true
    if [[ -z $package ]]; then
        echo "apt does not know linux-image-cloud-amd64: this needs Debian, after apt-get update." >&2
        exit 1
    fi
    echo "Downloading $package into $guest, without installing it"
    (cd "$guest" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package")
    dpkg-deb --extract "$guest/$package"_*.deb "$guest/package"
    find "$guest/package" -name 'fuse.ko*' -exec cp -t "$guest" {} +
    cp "$guest"/package/boot/vmlinuz-* "$guest/vmlinuz"
    rm -r "$guest/package" "$guest/$package"_*.deb
}

copy_libraries_of() {
    { ldd "$@" 2>/dev/null || true; } | awk '/^\t/ { print $(NF - 1) }' | grep '^/' | grep -vF "$build/" |
        sort -u | xargs cp --parents --dereference -t "$root"
}

make_root() {
    rm -rf "$root"
    mkdir -p "$root"/{bin,build,dev,etc,proc,run,sys,tmp}
    cp "$(command -v busybox)" "$root/bin/"
    find "$guest" -maxdepth 1 -name 'fuse.ko*' -exec cp -t "$root" {} +
    cp "$script" "$root/test"
    cp "$(dirname "$0")/init.sh" "$root/init"
    (cd "$build" && find . -maxdepth 2 \( -type l -o -type f -executable \) ! -path './guest/*' \
        -exec cp --parents --no-dereference -t "$root/build" {} +)
    mapfile -t programs < <(find "$root/build" -type f -printf "$build/%P\n")
    copy_libraries_of "${programs[@]}"
    chmod -R a+rX "$root"
    (cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$guest/initrd"
}

if [[ $(uname -m) != x86_64 ]]; then
    echo "Skipped: the guest is x86-64, and this machine is $(uname -m)."
    exit 77
fi
mkdir -p "$guest"
[[ -s $guest/vmlinuz ]] || fetch_kernel
make_root

timeout 300 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 1024 -nic none -display none -monitor none \
    -serial stdio -no-reboot -kernel "$guest/vmlinuz" -initrd "$guest/initrd" \
    -append 'console=ttyS0 quiet loglevel=0 panic=-1' </dev/null | tr -d '\r' | tee "$guest/console.log"
grep -qx 'guest: exit status 0' "$guest/console.log"
