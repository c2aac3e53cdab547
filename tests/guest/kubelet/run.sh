#!/usr/bin/env bash
# run.sh BUILD: boots a one-node Kubernetes cluster with a simulated card, and runs scenario.sh in it.
# This half gathers the guest's files: the servers, two images, and deploy/kubernetes as it is shipped.
set -euo pipefail

here=$(realpath "$(dirname "$0")")
source=$(realpath "$here/../../..")
build=$(realpath "$1")
tools=$source/build/tools
work=$build/guest/kubelet
files=$work/files
PATH=$tools/kubelet/bin:$PATH:/usr/sbin:$tools/usr/bin:$tools/usr/sbin:/usr/lib/cni:$tools/usr/lib/cni
servers=(etcd kube-apiserver kube-scheduler kube-controller-manager kubelet kubectl containerd
    containerd-shim-runc-v2 ctr jq mount umount)
# shellcheck source=../libraries.sh
. "$here/../libraries.sh"

# copy_programs ROOT FOLDER NAME...
copy_programs() {
    local programs
    mapfile -t programs < <(command -v "${@:3}")
    mkdir -p "$1/$2"
    cp --dereference "${programs[@]}" "$1/$2"
    copy_libraries "$1" "$build" "${programs[@]}"
}

# pack_image NAME ROOT COMMAND: an archive in the format of `docker save`.
pack_image() {
    local layer
    mkdir -p "$2.image" "$files/images"
    tar --owner=0 --group=0 --mode=a+rX -cf "$2.image/layer.tar" -C "$2" .
    layer=$(sha256sum <"$2.image/layer.tar")
    jq -n --arg layer "sha256:${layer%% *}" --arg command "$3" \
        '{architecture: "amd64", os: "linux", rootfs: {type: "layers", diff_ids: [$layer]},
          config: {Cmd: ($command / " "), Env: ["PATH=/usr/local/bin:/bin"]}}' >"$2.image/config.json"
    jq -n --arg name "$1" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' \
        >"$2.image/manifest.json"
    tar -cf "$files/images/${2##*/}.tar" -C "$2.image" manifest.json config.json layer.tar
}

# What the Containerfile's last stage holds, without the rest of Debian.
make_plugin_image() {
    local root=$work/plugin
    DESTDIR=$root cmake --install "$build" --prefix /usr/local --strip >/dev/null
    copy_libraries "$root" "$build" "$root"/usr/local/bin/*
    pack_image "$(grep -om1 'localhost/.*' "$files/gpuslice.yaml")" "$root" gpuslice-device-plugin
}

# It has neither the driver's libraries nor gpuslice's: the plugin must bring both.
make_tenant_image() {
    local root=$work/tenant
    copy_programs "$root" bin busybox "$build/gpu-client"
    copy_libraries "$root" "$build" "$build/libgpuslice.so"
    pack_image localhost/tenant:1 "$root" 'busybox sleep 86400'
}

install_driver() {
    local folder=$files/usr/lib/x86_64-linux-gnu version=580.178.04
    mkdir -p "$folder"
    for name in libcuda libnvidia-ml; do
        cp --dereference "$build/sim/$name.so.1" "$folder/$name.so.$version"
        ln -s "$name.so.$version" "$folder/$name.so.1"
    done
}

make_keys() {
    mkdir -p "$files/keys"
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=guest \
        -addext subjectAltName=IP:127.0.0.1 -keyout "$files/keys/key" -out "$files/keys/certificate" 2>/dev/null
}

for program in "${servers[@]}" runc ptp openssl "$build/gpuslice-device-plugin" "$build/gpuslice-exporter"; do
    command -v "$program" >/dev/null || { echo "Skipped: $program is missing" >&2 && exit 77; }
done
rm -rf "$work"
trap 'rm -rf "$work"' EXIT
copy_programs "$files" usr/local/bin "${servers[@]}"
copy_programs "$files" usr/libexec runc
copy_programs "$files" opt/cni/bin ptp host-local loopback
cp "$here/runc.sh" "$files/usr/local/bin/runc"
cp -r "$here/etc" "$here/cluster.sh" "$here/pod.json" "$files/"
kubectl kustomize "$source/deploy/kubernetes" >"$files/gpuslice.yaml"
kubectl kustomize "$here/mixed" >"$files/mixed.yaml"
make_plugin_image
make_tenant_image
install_driver
make_keys
"$here/../boot.sh" "$build" "$here/scenario.sh" "$files"
