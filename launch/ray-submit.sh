#!/usr/bin/env bash
# Usage: launch/ray-submit.sh http://HEAD:8265 train --data DATASET --out RUN --workers N ...
#
# Every node needs kgdist with the extra `ray`, and the storage's credentials in its own environment.
# Ray takes the cluster's token from RAY_AUTH_TOKEN or ~/.ray/auth_token.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,5s/^# \?//p' "$0" >&2; exit 2; }
address=$1
shift

extras=ray
source "$(dirname "$0")/activate.sh"
export RAY_AUTH_MODE=${RAY_AUTH_MODE:-token} RAY_USAGE_STATS_ENABLED=0
exec ray job submit --address "$address" -- python -m kgdist "$@"
