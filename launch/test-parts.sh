#!/usr/bin/env bash
# Installs the servers for the cluster tests into .parts, from conda-forge. Without micromamba those tests skip.
set -euo pipefail
cd "$(dirname "$0")/.."
[ ! -x .parts/bin/weed ] || exit 0
command -v micromamba >/dev/null || { echo "micromamba is missing, so the cluster tests will skip." >&2; exit 0; }
micromamba create --quiet --yes --prefix "$PWD/.parts" -c conda-forge seaweedfs etcd kubernetes-server kubernetes-client >&2
