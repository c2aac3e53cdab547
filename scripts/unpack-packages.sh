#!/usr/bin/env bash
# unpack-packages.sh PACKAGE:PROGRAM...: unpacks the distribution's package into build/tools, unless the program is
# here already. It is for tests that need a server, which installing the package would start.
set -euo pipefail

tools=$(realpath -m "$(dirname "$0")/../build/tools")
PATH=$PATH:/usr/sbin:$tools/usr/bin:$tools/usr/sbin:/usr/lib/cni:$tools/usr/lib/cni

downloads=$(mktemp -d)
trap 'rm -rf "$downloads"' EXIT
chmod 755 "$downloads"
cd "$downloads"

for need in "$@"; do
    package=${need%:*}
    command -v "${need#*:}" >/dev/null && continue
    echo "Unpacking $package into $tools"
    mkdir -p "$tools"
    if apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"; then
        dpkg-deb --extract "$package"_*.deb "$tools"
    else
        echo "Cannot download $package, so the tests that need it will be skipped" >&2
    fi
done
