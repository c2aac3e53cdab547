apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - runtime.yaml

configMapGenerator:
  - name: openmpi-cuda-params
    envs:
      - params.env
    options:
      annotations:
        # Only the source of the replacement, so it stays out of the output.
        config.kubernetes.io/local-config: "true"

replacements:
  - source:
      kind: ConfigMap
      name: openmpi-cuda-params
      fieldPath: data.openmpi-cuda-image
    targets:
      - select:
          kind: ClusterTrainingRuntime
          name: openmpi-cuda
        fieldPaths:
          - spec.template.spec.replicatedJobs.*.template.spec.template.spec.containers.[name=node].image
