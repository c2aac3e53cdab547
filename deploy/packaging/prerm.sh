#!/bin/sh
# An upgrade stops nothing, and /run/gpuslice always stays: it holds the running jobs' ledgers.
set -e
[ "$1" = remove ] || exit 0

if [ "$DPKG_MAINTSCRIPT_PACKAGE" = gpuslice ] && gpuslice status --json 2>/dev/null | grep -q '"enforcer"'; then
    echo "gpuslice: slices are running, and programs that they start from now on cannot load the library" >&2
fi

if [ -d /run/systemd/system ]; then
    systemctl disable --now @unit@ || true
fi
