#!/usr/bin/env bash
# Usage, on every node: launch/torchrun.sh NODES HOST[:PORT] train --data DATASET --out RUN ...
#
# HOST is the first node. These variables are optional:
#   WORKERS_PER_NODE  by default one for each GPU, or 1 with none
#   RESTARTS          after a lost worker; 10. A mistake in the command is not repeated, and exits with 2
#   JOIN_SECONDS      how long to wait for all nodes; 900
#   NODE_INDEX        0 on HOST, and NODE_ADDRESS, this node's own: for nodes that cannot tell by their names
set -euo pipefail
[ $# -ge 3 ] || { sed -n '2,8s/^# \?//p' "$0" >&2; exit 2; }
extras=s3,gcs
source "$(dirname "$0")/activate.sh"
exec python -m kgdist.distributed.torchrun "$@"
