#!/usr/bin/env bash
# Usage: launch/install.sh [EXTRAS]
# Makes .venv with the Python of .python-version, and installs kgdist there with the tested versions.
# uv finds that Python or downloads it. Where uv is missing, any python3 with pip installs it into .uv.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PATH:$PWD/.uv/bin" UV_SYSTEM_CERTS=1 # a proxy's certificate is in the system's store

if ! command -v uv >/dev/null; then
  # From another folder, because pyenv would obey .python-version here.
  (cd / && python3 -m pip install --quiet --disable-pip-version-check --target "$OLDPWD/.uv" uv) >&2
fi
version=$(cat .python-version)
if [[ $(.venv/bin/python --version 2>/dev/null) != "Python $version".* ]]; then
  echo "Installing kgdist into .venv" >&2
  uv venv --quiet --clear --python "${PYTHON:-$version}" .venv
fi
uv pip install --quiet --compile-bytecode --python .venv --constraints launch/constraints.txt --editable ".[${1:-demo}]"
