#!/bin/sh
# Runs in the guest. Slurm tracks jobs with real cgroups, filters their devices and gives each a private /tmp.
set -u
# shellcheck source=../expect.sh
. /expect.sh

if [ ! -e /dev/nvidiactl ]; then
    exec gpuslice-sim --gpus 2 -- "$0"
fi
export PATH="$PATH:/usr/bin:/usr/sbin"
client=/build/gpu-client

start_slurm() {
    hostname localhost
    echo 127.0.0.1 localhost >/etc/hosts
    ip link set lo up
    # Slurm resolves no name on a machine whose only address is 127.0.0.1.
    ip address add 127.0.0.2/8 dev lo
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir -p /run/slurm /run/munge /var /etc/munge /sys/fs/cgroup/system.slice/slurmd.service
    for cgroup in /sys/fs/cgroup /sys/fs/cgroup/system.slice; do
        echo +cpuset +cpu +memory >$cgroup/cgroup.subtree_control
    done
    ln -s /run /var/run
    mknod /dev/gpu0 c 195 0
    mknod /dev/gpu1 c 195 1
    (umask 077 && head -c 64 /dev/urandom >/etc/munge/munge.key)
    munged --force --log-file=/run/munge/log --seed-file=/run/munge/seed
    slurmctld
    sh -c 'echo $$ >/sys/fs/cgroup/system.slice/slurmd.service/cgroup.procs; exec slurmd'
}

# eventually COMMAND...: until it prints nothing.
eventually() {
    for _ in $(seq 120); do
        [ -z "$("$@" 2>&1)" ] && return
        sleep 1
    done
    "$@"
}

node_is_not_ready() {
    sinfo -ho %T | grep -v idle
}

leftovers() {
    squeue -h
    ls -A /run/gpuslice
    find /sys/fs/cgroup -name 'job_*'
    grep -hx slice-keeper /proc/[0-9]*/comm 2>/dev/null
}

as_user() {
    su user -c "PATH=$PATH; cd /tmp; $1"
}

job_is_not_running() {
    gpuslice status | grep -q 'pid .* gpu-client' || echo not yet
}

# A shard is 20480 MiB, of which a context takes 518.
check_jobs() {
    expect "the $1 holds the step" "slurm-[0-9]*\.0 .* $1" as_user 'srun --gres=shard:1 gpuslice status'
    expect "two shards hold without the environment" '2 granted=39936 ' \
        as_user "srun --gres=shard:2 env -i LD_LIBRARY_PATH=/build/sim $client 'fill plain 1024 81920'"
    expect "the task is in Slurm's cgroup, and the keeper is not among the job's processes" \
        '^0::[^ ]*/step_0/user/task_0 .*/step_0/slurm ' \
        as_user "srun -Q --gres=shard:1 sh -c 'for pid in self \$(pidof slice-keeper); do cat /proc/\$pid/cgroup; done'"
    as_user "sbatch -Q -o /dev/null --gres=shard:2 --wrap \"srun $client 'launch 100 20' 'sleep 600'\""
    expect "a batch job starts its step" '^$' eventually job_is_not_running
    scancel --signal=KILL --user=user
    expect "a killed job leaves nothing, in cgroups or elsewhere" '^$' eventually leftovers
}

start_slurm
expect "the node comes up" '^$' eventually node_is_not_ready
for scope_and_enforcer in 0:supervisor 1:library; do
    echo "${scope_and_enforcer%:*}" >/proc/sys/kernel/yama/ptrace_scope
    check_jobs "${scope_and_enforcer#*:}"
done
expect "Slurm has had no trouble with its cgroups" '^$' grep -i 'error.*\(cgroup\|spank\|gpuslice\)' /run/slurm/slurmd.log

[ "$failures" = 0 ] || tail -n 40 /run/slurm/*.log
[ "$failures" = 0 ]
