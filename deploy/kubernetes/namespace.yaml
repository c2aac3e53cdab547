apiVersion: v1
kind: Namespace
metadata:
  name: gpuslice
  labels:
    pod-security.kubernetes.io/enforce: privileged
