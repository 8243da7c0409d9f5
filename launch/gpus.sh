#!/usr/bin/env bash
# Trains on the GPUs of this machine. Needs the cuda extra. Never run on a real GPU.
#   [GPUS=0,1] launch/gpus.sh [--dry-run] DATA --workdir=...
source "$(dirname "$0")/common.sh"

# JAX_PLATFORMS makes a broken CUDA installation an error. Without it, JAX would fall back to the CPU.
run_command exec env JAX_PLATFORMS=cuda,cpu ${GPUS:+"CUDA_VISIBLE_DEVICES=$GPUS"} sslr train "$@"
