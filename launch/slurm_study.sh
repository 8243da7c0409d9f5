#!/usr/bin/env bash
# Runs one study as a Slurm array, in which each task is a worker with one GPU. Never run on a real cluster.
#   [WORKERS=8] launch/slurm_study.sh [--dry-run] sslr_labels:paper --config.data.path=... --workdir=...
# All nodes must see the data, and a workdir whose file system has locks across nodes (NFS 4; Lustre with flock).
source "$(dirname "$0")/common.sh"

submit_slurm_job "sslr study $(quote_arguments "$@")" --array="1-${WORKERS:-4}" --ntasks=1 --gpus-per-node=1
