#!/bin/sh
# No unit is enabled or started: that is the administrator's choice.
set -e
[ "$1" = configure ] || exit 0

# The tmpfiles rule does this at each boot. An administrator's own rule or folder stands.
if [ "$DPKG_MAINTSCRIPT_PACKAGE" = gpuslice ] && [ ! -e /run/gpuslice ]; then
    if command -v systemd-tmpfiles >/dev/null; then
        systemd-tmpfiles --create gpuslice.conf || true
    else
        install -d -m 1777 /run/gpuslice
    fi
fi

if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    systemctl try-restart @unit@ || true
fi
