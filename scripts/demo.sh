#!/usr/bin/env bash
# demo.sh BUILD: two jobs share a GPU under different quotas. One is refused, and the other carries on.
set -euo pipefail

build=$(realpath "$1")

if [[ ${2:-} != --simulated ]]; then
    if [[ -c /dev/nvidiactl ]] && gpus=$(nvidia-smi -L 2>/dev/null); then
        echo "Running on a real GPU. ${gpus%%$'\n'*}"
    else
        echo "There is no NVIDIA GPU here, so this runs on a simulated one with 80 GiB."
        exec "$build/gpuslice-sim" -- "$0" "$build" --simulated
    fi
fi

pipes=$(mktemp -d)
declare -A to_job from_job
trap 'rm -r "$pipes"' EXIT

# start NAME QUOTA: the job is a CUDA program that takes one step for each line it is sent.
start() {
    local input output
    echo "\$ gpuslice run --name $1 --memory $2 --gpus 0 -- gpu-client &"
    mkfifo "$pipes/$1.in" "$pipes/$1.out"
    "$build/gpuslice" run --name "$1" --memory "$2" --gpus 0 -- "$build/gpu-client" \
        <"$pipes/$1.in" >"$pipes/$1.out" &
    exec {input}>"$pipes/$1.in" {output}<"$pipes/$1.out"
    to_job[$1]=$input from_job[$1]=$output
}

# ask NAME STEP EXPECTED_RESULT: leaves the job's answer in $details.
ask() {
    local result
    echo "$2" >&"${to_job[$1]}"
    read -r -t 60 result details <&"${from_job[$1]}" || result="no answer"
    if [[ $result != "$3" ]]; then
        echo "The demo failed: '$2' in the job $1 gave $result instead of $3." >&2
        exit 1
    fi
}

show_view() {
    ask "$1" view 0
    [[ $details =~ total=([0-9]+) ]]
    echo "$1: CUDA reports a GPU of ${BASH_REMATCH[1]} MiB"
}

allocate() {
    ask "$1" "alloc plain $2" 0
    echo "$1: allocates $2 MiB"
}

be_refused() {
    local cuda_error_out_of_memory=2
    ask "$1" "alloc plain $2" "$cuda_error_out_of_memory"
    echo "$1: asks for $2 MiB more, and gets CUDA's ordinary out-of-memory error"
}

trap '' PIPE
echo
start small 2G
start large 4G
echo
show_view small
show_view large
allocate small 1024
allocate large 1024
be_refused small 1024
allocate large 1024
allocate large 1024
echo
echo "\$ gpuslice status"
"$build/gpuslice" status

for input in "${to_job[@]}"; do
    exec {input}>&-
done
wait
