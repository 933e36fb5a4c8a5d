#!/usr/bin/env bash
# Usage, from this checkout:
#   sbatch launch/slurm.sbatch train --data DATASET --out RUN ...
#SBATCH --job-name=kgdist
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
set -euo pipefail
nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
exec srun --kill-on-bad-exit launch/torchrun.sh "${#nodes[@]}" "${nodes[0]}:$((20000 + SLURM_JOB_ID % 10000))" "$@"
