#!/usr/bin/env bash
# Installs kgdist, trains TransG on a graph of places, and prints its metrics and the meanings that it found.
set -euo pipefail
cd "$(dirname "$0")/.."
launch/install.sh demo
export PATH="$PWD/.venv/bin:$PATH"
out=out/quickstart

step() { printf '\n$ %s\n' "$*"; "$@"; }

step python -m kgdist.demo $out/graph
step kgdist import --train $out/graph --out $out/dataset
step kgdist train configs/quickstart.yaml --data $out/dataset --out $out/run
step kgdist evaluate $out/run
step kgdist components $out/run --examples 3
