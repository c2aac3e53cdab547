# shellcheck shell=sh
# Runs in the guest: starts the cluster, and talks to it. Everything is emulated, so patience is long.
export PATH=/usr/local/bin:/bin KUBECONFIG=/etc/kubernetes/kubeconfig HOME=/root
unset LD_LIBRARY_PATH
node_address=10.0.2.15
proxy=http://127.0.0.1:8001

say() {
    echo "[$(cut -d . -f 1 /proc/uptime) s] $*"
}

fail() {
    say "FAILED: $*"
    timeout 60 kubectl get pods,events --all-namespaces
    tail -n 15 /var/log/*.log /var/log/pods/*/*/*.log | cut -c 1-400
    exit 1
}

# wait_until DESCRIPTION COMMAND...
wait_until() {
    description=$1
    shift
    deadline=$(($(date +%s) + 600))
    until "$@" >/var/log/await.log 2>&1; do
        [ "$(date +%s)" -lt "$deadline" ] || fail "it never came true that $description"
        for server in /run/*.pid; do
            [ -e "/proc/$(cat "$server")/exe" ] || fail "the server of $server has ended"
        done
        sleep 2
    done
}

await() {
    wait_until "$@"
    say "ok: $1"
}

# start NAME ARGUMENT...
start() {
    "$@" >>"/var/log/$1.log" 2>&1 &
    echo $! >"/run/$1.pid"
}

# ask PATH FILTER: fails if the filter's result is false or null. kubectl itself takes seconds to start.
ask() {
    wget -qO /tmp/answer "$proxy/api/v1/$1" && jq -er "$2" /tmp/answer
}

# The simulator has replaced /dev. The kubelet needs the real one, and runc.sh needs the simulator's files.
prepare_node() {
    mkdir -p /simulator /var/log /root
    mount --bind /dev/.gpuslice-sim /simulator
    mount -t devtmpfs devtmpfs /dev
    mknod -m 666 /dev/nvidia0 c 195 0
    mknod -m 666 /dev/nvidiactl c 195 255
    mknod -m 666 /dev/nvidia-uvm c 510 0
    mount -t tmpfs -o mode=755 tmpfs /run
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount --make-rshared /
    hostname node
    echo "127.0.0.1 localhost node" >/etc/hosts
    echo 0123456789abcdef0123456789abcdef >/etc/machine-id
    ip link set lo up
    ip address add "$node_address/32" dev lo
}

start_kubelet() {
    start kubelet --config /etc/kubernetes/kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$node_address" \
        --node-labels gpuslice.local/enabled=true
}

start_cluster() {
    prepare_node
    start etcd --data-dir /tmp/etcd --listen-client-urls http://127.0.0.1:2379 \
        --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
    start kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 \
        --advertise-address "$node_address" --endpoint-reconciler-type none --allow-privileged \
        --tls-cert-file /keys/certificate --tls-private-key-file /keys/key \
        --kubelet-client-certificate /keys/certificate --kubelet-client-key /keys/key \
        --token-auth-file /etc/kubernetes/tokens.csv --authorization-mode AlwaysAllow \
        --service-account-key-file /keys/certificate --service-account-signing-key-file /keys/key \
        --service-account-issuer https://localhost --service-cluster-ip-range 10.0.0.0/24 \
        --disable-admission-plugins ServiceAccount,TaintNodesByCondition
    start containerd
    start kubectl proxy
    for image in /images/*; do
        await "containerd has $image" ctr --namespace k8s.io images import "$image"
    done
    await "the API server is ready" wget -qO- "$proxy/readyz"
    start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
    start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
        --controllers daemonset
    start_kubelet
    await "the node is ready" ask nodes/node 'any(.status.conditions[]; .type == "Ready" and .status == "True")'
}
