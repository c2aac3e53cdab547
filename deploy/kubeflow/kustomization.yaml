# The openmpi-cuda runtime on GPU slices. docs/mpi.md says how to use it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
