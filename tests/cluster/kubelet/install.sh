#!/usr/bin/env bash
# Installs the gRPC library that plays the kubelet. `make test-kubelet` runs a real one.
set -euo pipefail
cd "$(dirname "$0")/../../.."

scripts/install-packages.sh python3-grpcio: mount:
