#!/usr/bin/env bash
# Runs in a clean root that has the repository at /srv/gpuslice.git. An ordinary user with git, make and sudo
# clones it, and types the README's first commands. After `sudo make install`, the build is still the user's.
set -euo pipefail

apt-get -qq update
apt-get -qq install -y --no-install-recommends git make sudo >/dev/null
useradd --create-home --shell /bin/bash newcomer
echo 'newcomer ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/newcomer
chown -R newcomer /srv/gpuslice.git

# shellcheck disable=SC2016
runuser --login --whitelist-environment=http_proxy newcomer --command '
    set -e
    git clone --quiet file:///srv/gpuslice.git
    cd gpuslice
    make demo
    make test
    sudo make install >/dev/null
    build/gpuslice-sim -- /usr/local/bin/gpuslice doctor
    touch CMakeLists.txt src/base/text.h
    make >/dev/null
    make clean
    test -z "$(git status --porcelain)"'
