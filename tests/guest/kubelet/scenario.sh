#!/bin/sh
# Runs in the guest: deploy/kubernetes on a node with one card of 80 GiB, which it cuts into eight slices.
set -u
[ -e /dev/nvidiactl ] || exec gpuslice-sim -- "$0"
# shellcheck source=cluster.sh
. /cluster.sh

context=518
granted='^0( |$)' refused='^2$'
pods=namespaces/default/pods

# create_pod NAME SLICES [FILTER]: its container runs gpu-client as an ordinary user, with no environment.
create_pod() {
    mkdir -p "/talk/$1"
    mkfifo "/talk/$1/steps"
    : >"/talk/$1/replies"
    chmod -R a+rwX "/talk/$1"
    sed "s/NAME/$1/; s/SLICES/$2/" /pod.json | jq "${3:-.}" >/tmp/pod.json
    wget -qO /dev/null --header 'Content-Type: application/json' --post-file /tmp/pod.json "$proxy/api/v1/$pods" ||
        fail "the API server refuses pod $1"
}

# is_running NAME RESTARTS
is_running() {
    ask "$pods/$1" ".status.containerStatuses[0] | .state.running and .restartCount == $2"
}

is_unschedulable() {
    ask "$pods/$1" '.status.phase == "Pending" and (.status.conditions[0].message | test("Insufficient gpuslice"))'
}

# offers COUNT [PROFILE]
offers() {
    ask nodes/node ".status.allocatable[\"gpuslice.local/slice-${2:-10g}\"] == \"$1\""
}

# expect POD STEP PATTERN: the client's answer matches.
expect() {
    : >"/talk/$1/replies"
    echo "$2" | timeout 60 tee "/talk/$1/steps" >/dev/null
    wait_until "$1 answers '$2'" grep -q . "/talk/$1/replies"
    grep -qE "$3" "/talk/$1/replies" || fail "$1 answers '$2' with '$(cat "/talk/$1/replies")', not '$3'"
    say "ok: $1: $2 -> $(cat "/talk/$1/replies")"
}

# fills POD MIB: it sees that much, gets all of it, and no more.
fills() {
    expect "$1" view "^0 .*total=$2( |$)"
    expect "$1" "alloc plain $(($2 - context + 2))" "$refused"
    expect "$1" "alloc plain $(($2 - context))" "$granted"
    expect "$1" 'alloc plain 2' "$refused"
}

# Each gives back what it holds and takes it again, so the ledger is written as well as read.
both_are_held() {
    for pair in small:20480 large:51200; do
        is_running "${pair%:*}" 0 >/dev/null || fail "${pair%:*} did not keep running"
        expect "${pair%:*}" 'alloc plain 2' "$refused"
        expect "${pair%:*}" free-all "$granted"
        fills "${pair%:*}" "${pair#*:}"
    done
    await "the extra pod is still pending" is_unschedulable extra
}

scrape() {
    address=$(ask namespaces/gpuslice/pods '.items[0].status.podIP') &&
        wget -qO /tmp/metrics "http://$address:9478/metrics"
}

# exports METRIC POD MIB
exports() {
    scrape && grep -E "^$1\{.*namespace=\"default\",pod=\"$2\",container=\"main\".*\} $(($3 << 20))$" /tmp/metrics
}

has_slices() {
    [ "$(find /run/gpuslice -maxdepth 2 -name ledger | wc -l)" = "$1" ]
}

has_registered() {
    [ "$(cat /var/log/pods/gpuslice_*/device-plugin/*.log | grep -c 'registered gpuslice')" -ge "$1" ]
}

plugin_pod_is_not() {
    ask namespaces/gpuslice/pods ".items | length == 1 and .[0].metadata.name != \"$1\" and
        all(.[0].status.containerStatuses[]; .ready)"
}

start_cluster
kubectl apply --validate=strict -f /gpuslice.yaml || fail "the API server refuses deploy/kubernetes"
await "the node offers eight slices" offers 8

create_pod small 2
create_pod large 5
await "a pod runs on two slices" is_running small 0
await "a pod runs on five slices" is_running large 0
create_pod extra 2 '.spec.initContainers = [.spec.containers[0] | .name = "first"
    | .command[3] = "gpu-client view >/talk/first" | .resources.limits[] = "1"]'
await "the extra pod is pending for want of slices" is_unschedulable extra
fills small 20480
fills large 51200
await "the exporter labels the first pod" exports gpuslice_memory_used_bytes small 20480
await "the exporter labels the second pod" exports gpuslice_memory_quota_bytes large 51200
kubectl -n gpuslice exec daemonset/gpuslice -- gpuslice status | tee /tmp/status
grep -q default/large/main /tmp/status || fail "status does not show the second pod"

say "restarting the kubelet"
kill "$(cat /run/kubelet.pid)"
wait "$(cat /run/kubelet.pid)"
start_kubelet
await "the plugin has registered with the new kubelet" has_registered 2
await "the node offers eight slices" offers 8
both_are_held

say "replacing the plugin's pod"
old=$(ask namespaces/gpuslice/pods '.items[0].metadata.name')
kubectl delete pod --namespace gpuslice "$old"
say "the old pod has gone"
await "a new pod runs the plugin" plugin_pod_is_not "$old"
await "the new plugin has registered" has_registered 1
await "the node offers eight slices" offers 8
both_are_held
await "the new exporter labels the first pod" exports gpuslice_memory_used_bytes small 20480

say "ending a container, and then its pod"
echo no-such-step >/talk/small/steps
await "the container has restarted" is_running small 1
fills small 20480
kubectl delete pod small
await "the extra pod runs" is_running extra 0
grep -q 'total=10240' /talk/extra/first || fail "its init container saw: $(cat /talk/extra/first)"
fills extra 20480
await "only the slices of the two running containers are left" has_slices 2

say "losing the card"
rm /dev/nvidia0
await "the node offers nothing" offers 0
mknod -m 666 /dev/nvidia0 c 195 0
await "the node offers eight slices again" offers 8
is_running large 0 >/dev/null || fail "large did not keep running"
expect large 'alloc plain 2' "$refused"

say "cutting the card anew, while a pod holds 50 GiB of the old slices"
kubectl delete pod extra
kubectl apply --validate=strict -f /mixed.yaml || fail "the API server refuses the overlay"
await "the node offers only the large slice that still fits" offers 1 20g
await "the node offers only the small slices that still fit" offers 2 5g
create_pod mixed 1 '.spec.containers[0].resources.limits = {"gpuslice.local/slice-20g": 1, "gpuslice.local/slice-5g": 1}'
await "a pod runs on slices of two profiles" is_running mixed 0
fills mixed 25600
await "the exporter shows their sum" exports gpuslice_memory_quota_bytes mixed 25600
expect large 'alloc plain 2' "$refused"
kubectl delete pod large
await "the node offers all large slices" offers 3 20g
kubectl -n gpuslice logs daemonset/gpuslice
