#!/usr/bin/env bash
# run.sh BUILD: boots a guest with this machine's Slurm, and runs scenario.sh in it. Only there may Slurm have
# a real cgroup tree, and Yama be switched.
set -euo pipefail

here=$(realpath "$(dirname "$0")")
build=$(realpath "$1")
files=$build/guest/slurm
PATH=$PATH:/usr/sbin
# shellcheck source=../libraries.sh
. "$here/../libraries.sh"

plugins=(/usr/lib/*/slurm-wlm/*.so)
mapfile -t programs < <(command -v munged slurmctld slurmd slurmstepd srun sbatch scancel squeue sinfo)
rm -rf "$files"
trap 'rm -rf "$files"' EXIT
mkdir -p "$files"/{etc/slurm,opt/gpuslice}
cp --parents --dereference -t "$files" "${programs[@]}" "${plugins[@]}" /usr/lib/*/libgcc_s.so.1
copy_libraries "$files" "$build" "${programs[@]}" "${plugins[@]}"
cp "$build"/{spank_gpuslice.so,gpuslice-slurm,libgpuslice.so} "$files/opt/gpuslice"
cp "$here"/*.conf "$files/etc/slurm"
chmod -R a+rX "$files"
"$here/../boot.sh" "$build" "$here/scenario.sh" "$files"
