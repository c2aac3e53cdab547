# For HAMi's Helm chart: the image that the Dockerfile beside this file builds.
devicePlugin:
  image:
    registry: registry.example.com
    repository: hami-gpuslice
    tag: v2.10.0
