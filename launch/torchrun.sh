#!/usr/bin/env bash
# Usage, on every node: launch/torchrun.sh NODES HOST[:PORT] train --data DATASET --out RUN ...
#
# HOST is the first node. These variables are optional:
#   WORKERS_PER_NODE  by default one for each GPU, or 1 with none
#   RESTARTS          after a lost worker; 10
#   JOIN_SECONDS      how long to wait for all nodes; 900
#   NODE_INDEX        0 on HOST, and NODE_ADDRESS, this node's own: for nodes that cannot tell by their names
set -euo pipefail
[ $# -ge 3 ] || { sed -n '2,8s/^# \?//p' "$0" >&2; exit 2; }
nodes=$1 host=$2
shift 2

workers=${WORKERS_PER_NODE:-$(python -c 'import torch; print(torch.cuda.device_count() or 1)')}
seconds=${JOIN_SECONDS:-900}
rendezvous=join_timeout=$seconds,read_timeout=$seconds
[ -z "${NODE_INDEX:-}" ] || rendezvous+=,is_host=$((NODE_INDEX == 0))

# With a store for each attempt, the workers do not depend on the node that holds the rendezvous.
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1
exec python -m torch.distributed.run --nnodes="$nodes" --nproc-per-node="$workers" --max-restarts="${RESTARTS:-10}" \
  --rdzv-backend=c10d --rdzv-endpoint="$host" --rdzv-id=kgdist --rdzv-conf="$rendezvous" \
  ${NODE_ADDRESS:+--local-addr="$NODE_ADDRESS"} -m kgdist "$@"
