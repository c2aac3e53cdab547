#!/usr/bin/env bash
# Installs Slurm and munge. The rig starts daemons of its own, in namespaces.
set -euo pipefail
cd "$(dirname "$0")/../../.."

PATH=$PATH:/usr/sbin scripts/install-packages.sh slurm munge:munged slurmctld:slurmctld slurmd:slurmd \
    slurm-client:srun iproute2:ip procps:ps python3-fusepy:
