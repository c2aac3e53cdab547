#!/bin/sh
# Stands before runc in the guest. The guest's /dev/nvidia* are device nodes with no driver behind them, and the
# simulator's are files. Each such node that a container was given becomes a mount of the matching file, so
# everything up to this point handles real nodes.
previous=
for word in "$@"; do
    if [ "$previous" = --bundle ]; then
        jq 'def is_gpu: .path | startswith("/dev/nvidia");
            (.linux.devices // []) as $nodes
            | .linux.devices = [$nodes[] | select(is_gpu | not)]
            | .mounts += [$nodes[] | select(is_gpu)
                | {destination: .path, source: ("/simulator" + .path[4:]), type: "bind", options: ["bind"]}]' \
            "$word/config.json" >"$word/simulated.json" && mv "$word/simulated.json" "$word/config.json"
    fi
    previous=$word
done
exec /usr/libexec/runc "$@"
