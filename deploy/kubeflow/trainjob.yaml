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
    # Added to the runtime's slice.
    resourcesPerNode:
      requests:
        cpu: 1
        memory: 2Gi
      limits:
        memory: 2Gi
