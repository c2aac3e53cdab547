# The same runtime on whole GPUs, from NVIDIA's device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base

patches:
  - target:
      kind: ClusterTrainingRuntime
      name: openmpi-cuda
    patch: |-
      - op: replace
        path: /spec/template/spec/replicatedJobs/0/template/spec/template/spec/containers/0/resources/limits
        value: {nvidia.com/gpu: 1}
      - op: replace
        path: /spec/template/spec/replicatedJobs/1/template/spec/template/spec/containers/0/resources/limits
        value: {nvidia.com/gpu: 1}
