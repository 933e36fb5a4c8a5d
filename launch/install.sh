#!/usr/bin/env bash
# Usage: launch/install.sh [EXTRAS]
# Makes .venv and installs kgdist there with the tested versions. Does nothing if that is already done.
set -euo pipefail
cd "$(dirname "$0")/.."
extras=${1:-demo}
python=${PYTHON:-python3}

if [ ! -x .venv/bin/pip ]; then
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    { echo "kgdist needs Python 3.11 or later. Name one with PYTHON=python3.12." >&2; exit 1; }
  "$python" -m venv .venv
fi

stamp=".venv/installed-$extras"
wanted=$(cat pyproject.toml launch/constraints.txt | cksum)
if [ ! -f "$stamp" ] || [ "$(cat "$stamp")" != "$wanted" ]; then
  echo "Installing kgdist into .venv" >&2
  .venv/bin/pip install --quiet --disable-pip-version-check -c launch/constraints.txt -e ".[$extras]" >&2
  echo "$wanted" >"$stamp"
fi
