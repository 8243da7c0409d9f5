#!/usr/bin/env bash
# Shards one extraction over the tasks of a Slurm array, and then writes its manifest. Never run on a real cluster.
#   [WORKERS=32] launch/slurm_extract.sh [--dry-run] videos/ poses/ --model holistic_landmarker.task
source "$(dirname "$0")/common.sh"

command="sslr extract $(quote_arguments "$@")"
shard_count=${WORKERS:-8}
submit_slurm_job "$command --share=\$SLURM_ARRAY_TASK_ID/$shard_count" \
  --job-name=sslr-extract --array="1-$shard_count" --ntasks=1
# A singleton job waits for the earlier jobs with its name. It also extracts any clips that they did not finish.
submit_slurm_job "$command" --job-name=sslr-extract --dependency=singleton --ntasks=1
