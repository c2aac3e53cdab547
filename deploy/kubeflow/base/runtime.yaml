# Trainer finds the jobs and their containers by name: `launcher` and `node`, each with a container `node`.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: openmpi-cuda
  labels:
    trainer.kubeflow.org/framework: openmpi
spec:
  mlPolicy:
    # Trainer starts this many launchers. The number of nodes is the TrainJob's to set.
    numNodes: 1
    mpi:
      # At 1, Trainer gives each pod a slot for each slice.
      numProcPerNode: 1
      mpiImplementation: OpenMPI
      sshAuthMountPath: /home/mpiuser/.ssh
      # Only then do a TrainJob's resources and variables reach the nodes.
      runLauncherAsNode: true
  template:
    spec:
      network:
        publishNotReadyAddresses: true
      successPolicy:
        operator: All
        targetReplicatedJobs: [launcher]
      replicatedJobs:
        - name: node
          replicas: 1
          template:
            spec:
              template:
                spec:
                  automountServiceAccountToken: false
                  securityContext:
                    runAsNonRoot: true
                    runAsUser: 1000
                    runAsGroup: 1000
                    # Trainer's private key belongs to root, with mode 0640.
                    fsGroup: 1000
                    seccompProfile:
                      type: RuntimeDefault
                  containers:
                    - name: node
                      image: set-by-params.env
                      command: [/usr/sbin/sshd, -D, -e]
                      readinessProbe:
                        tcpSocket:
                          port: 2222
                        periodSeconds: 5
                      resources:
                        limits:
                          gpuslice.local/slice-10g: 1
                      securityContext:
                        allowPrivilegeEscalation: false
                        readOnlyRootFilesystem: true
                        capabilities:
                          drop: [ALL]
                      volumeMounts:
                        - {name: home, mountPath: /home/mpiuser}
                        - {name: tmp, mountPath: /tmp}
                        - {name: shm, mountPath: /dev/shm}
                  volumes:
                    - {name: home, emptyDir: {}}
                    - {name: tmp, emptyDir: {}}
                    - {name: shm, emptyDir: {medium: Memory}}
        - name: launcher
          replicas: 1
          dependsOn:
            - name: node
              status: Ready
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              template:
                spec:
                  automountServiceAccountToken: false
                  securityContext:
                    runAsNonRoot: true
                    runAsUser: 1000
                    runAsGroup: 1000
                    fsGroup: 1000
                    seccompProfile:
                      type: RuntimeDefault
                  containers:
                    - name: node
                      image: set-by-params.env
                      resources:
                        limits:
                          gpuslice.local/slice-10g: 1
                      securityContext:
                        allowPrivilegeEscalation: false
                        readOnlyRootFilesystem: true
                        capabilities:
                          drop: [ALL]
                      volumeMounts:
                        - {name: home, mountPath: /home/mpiuser}
                        - {name: tmp, mountPath: /tmp}
                        - {name: shm, mountPath: /dev/shm}
                  volumes:
                    - {name: home, emptyDir: {}}
                    - {name: tmp, emptyDir: {}}
                    - {name: shm, emptyDir: {medium: Memory}}
