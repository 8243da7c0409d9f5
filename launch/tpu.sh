#!/usr/bin/env bash
# Installs this checkout on every host of an existing Cloud TPU VM or pod slice, and trains. Never run on a real TPU.
#   TPU_NAME=... ZONE=... launch/tpu.sh [--dry-run] gs://... --workdir=gs://...
# Every host must see the workdir and the data: use gs:// for the workdir and for a prepared dataset.
source "$(dirname "$0")/common.sh"

: "${TPU_NAME:?set it to the name of the TPU}" "${ZONE:?set it to the zone of the TPU}"
all_worker_flags=(--zone="$ZONE" --worker=all)
wheel_directory=$(mktemp -d)
trap 'rm -rf "$wheel_directory"' EXIT

run_command python -m pip wheel --quiet --no-deps --wheel-dir "$wheel_directory" "$(dirname "$0")/.."
run_command gcloud compute tpus tpu-vm scp "$wheel_directory"/*.whl "$TPU_NAME:" "${all_worker_flags[@]}"
# The VM images come with an older Python than we need, so uv fetches one.
run_command gcloud compute tpus tpu-vm ssh "$TPU_NAME" "${all_worker_flags[@]}" --command='pip install uv &&
  python3 -m uv venv --clear --python 3.14 sslr-env &&
  python3 -m uv pip install --python sslr-env "$(ls -t sslr_jax-*.whl | head -n 1)[tpu,gcs]"'
run_command gcloud compute tpus tpu-vm ssh "$TPU_NAME" "${all_worker_flags[@]}" \
  --command="sslr-env/bin/sslr train --distributed $(quote_arguments "$@")"
