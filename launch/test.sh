#!/usr/bin/env bash
# Installs kgdist and runs its quick tests. Arguments go to pytest: `-m ""` runs all tests, and `-m faults` those.
set -euo pipefail
cd "$(dirname "$0")/.."
launch/install.sh demo,dev
[ $# -eq 0 ] || launch/test-parts.sh
exec .venv/bin/python -m pytest -n 2 --dist loadfile -m "not slow" "$@"
