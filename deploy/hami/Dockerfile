# A device plugin's image with gpuslice in place of HAMi-core. docs/hami.md says how to use it.
# The build context is the folder that holds libgpuslice.so.
ARG PLUGIN_IMAGE
FROM ${PLUGIN_IMAGE}
COPY libgpuslice.so /k8s-vgpu/libgpuslice.so
# The plugin copies this folder to the node at every start, and prefers a name with a version.
RUN set -e; for library in /k8s-vgpu/lib/nvidia/libvgpu.so*; do \
        test -f "$library"; cp /k8s-vgpu/libgpuslice.so "$library"; \
    done
