#!/bin/sh
# Runs in the guest. Under Yama's scope 1 only an ancestor may read a process's memory, and the supervisor
# must stay one for every process of the job. The job and its supervisor belong to an ordinary user.
set -u

if [ "$(id -u)" = 0 ]; then
    echo 1 >/proc/sys/kernel/yama/ptrace_scope
    exec gpuslice-sim -- su user -c "PATH=$PATH $0"
fi

# shellcheck source=expect.sh
. /expect.sh

supervised() {
    gpuslice run --enforce supervisor --memory 2G -- "$@"
}

read_a_sibling() {
    sleep 60 >/dev/null 2>&1 &
    head -c 1 "/proc/$!/mem"
    kill $!
}

# Beside a context of about 520 MiB, five steps of 256 MiB fit in 2 GiB.
fill='fill plain 256 4096'
held='2 granted=1280 '
client=/build/gpu-client

expect "Yama keeps siblings apart" 'Permission denied' read_a_sibling
expect "without a slice, nothing is refused" '0 granted=4096 ' $client "$fill"
expect "a plain job is held" "$held" supervised $client "$fill"
expect "a grandchild is held" "$held" supervised sh -c "($client '$fill'; true); true"
expect "a job under env -i is held, and sees its quota" "total=2048 .*$held" \
    supervised env -i LD_LIBRARY_PATH=/build/sim $client view "$fill"
expect "a daemonized child is held after the command has ended" "$held" \
    supervised $client daemonize 'sleep 2' "$fill"
expect "a daemonized child under env -i is held" "$held" \
    supervised env -i LD_LIBRARY_PATH=/build/sim $client daemonize 'sleep 2' "$fill"
expect "a static program is held" '^0 id=[0-9]+ .*81 id=' \
    supervised env -i /build/raw-client 'alloc plain 1536' 'alloc plain 1024'

[ "$failures" = 0 ]
