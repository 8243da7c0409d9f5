#!/usr/bin/env bash
# Submits a Slurm job with one process per GPU, as JAX expects there. Never run on a real cluster.
#   [NODES=2] [GPUS=4] launch/slurm.sh [--dry-run] DATA --workdir=...
# sbatch reads SBATCH_PARTITION, SBATCH_ACCOUNT and SBATCH_TIMELIMIT. All nodes must see the data and the workdir.
source "$(dirname "$0")/common.sh"

gpu_count=${GPUS:-1}
submit_slurm_job "sslr train --distributed $(quote_arguments "$@")" \
  --nodes="${NODES:-1}" --ntasks-per-node="$gpu_count" --gpus-per-node="$gpu_count"
