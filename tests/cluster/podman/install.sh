#!/usr/bin/env bash
# Installs podman and both of its runtimes. The sysroot is AlmaLinux 9's glibc, whose loader searches as UBI 9's does.
set -euo pipefail
cd "$(dirname "$0")/../../.."

scripts/install-packages.sh podman:podman runc:runc crun:crun uidmap:newuidmap busybox-static: python3-jsonschema:
scripts/fetch-conda-tools.sh el9 sysroot_linux-64=2.34
