#!/usr/bin/env bash
# Installs kgdist and runs its quick tests. Arguments go to pytest: `-m ""` adds the slow tests.
set -euo pipefail
cd "$(dirname "$0")/.."
launch/install.sh demo,dev
exec .venv/bin/python -m pytest -m "not slow" "$@"
