#!/usr/bin/env bash
# Unpacks the distribution's prometheus and promtool into build/tools, for the exporter's tests.
# Installing the package would start a server. Without the programs, those tests are skipped.
set -euo pipefail

tools=$(realpath -m "$(dirname "$0")/../build/tools")
PATH=$PATH:$tools/usr/bin
command -v prometheus >/dev/null && command -v promtool >/dev/null && exit 0

downloads=$(mktemp -d)
trap 'rm -rf "$downloads"' EXIT
chmod 755 "$downloads"
cd "$downloads"

echo "Unpacking prometheus into $tools"
mkdir -p "$tools"
# Newer releases have promtool in a package of its own.
for package in prometheus promtool; do
    command -v "$package" >/dev/null && continue
    if apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"; then
        dpkg-deb --extract "$package"_*.deb "$tools"
    else
        echo "Cannot download $package, so the tests that need it will be skipped" >&2
    fi
done
