#!/usr/bin/env bash
# Installs Open MPI and MPICH. sshd is only unpacked, since installing its package would start a server.
set -euo pipefail
cd "$(dirname "$0")/../../.."

scripts/install-packages.sh openmpi-bin:mpirun.openmpi mpich:mpiexec.hydra python3-mpi4py: python3-yaml: \
    openssh-client:ssh libwrap0: iproute2:ip
scripts/unpack-packages.sh openssh-server:sshd
