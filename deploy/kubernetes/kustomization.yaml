# The device plugin and the exporter, on each node that is labelled gpuslice.local/enabled=true.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpuslice
resources:
  - namespace.yaml
  - daemonset.yaml
# The name carries a hash, so a new configuration restarts the plugin.
configMapGenerator:
  - name: gpuslice
    files: [gpuslice.conf]
