# The overlay that docs/kubernetes.md describes, with a configuration of its own.
resources: [../../../../deploy/kubernetes]
configMapGenerator:
  - {name: gpuslice, namespace: gpuslice, behavior: replace, files: [gpuslice.conf]}
