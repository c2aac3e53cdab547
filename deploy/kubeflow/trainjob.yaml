# Three pods of one rank each. The launcher's log shows what each rank was given.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: allreduce
spec:
  runtimeRef:
    name: openmpi-cuda
  trainer:
    numNodes: 3
    numProcPerNode: 1
    command: [mpirun, --bind-to, none, python3, /opt/example/allreduce.py]
    env:
      - name: OMPI_MCA_pml
        value: ob1
      - name: OMPI_MCA_btl
        value: self,vader,tcp
    resourcesPerNode:
      requests:
        cpu: 1
        memory: 2Gi
      limits:
        memory: 2Gi
        # Before 2.3, Trainer drops the runtime's own resources in favour of these.
        gpuslice.local/slice-10g: 1
