# Functions for the launch scripts. If a script's first argument is --dry-run, it prints its commands and runs none.
set -euo pipefail

is_dry_run=false
if [ "${1:-}" = --dry-run ]; then
  is_dry_run=true
  shift
fi

# Prints the arguments as one line, which a shell splits into the same arguments.
quote_arguments() { printf '%q ' "$@"; }

# Runs the arguments as a command, or prints them in a dry run.
run_command() {
  if $is_dry_run; then
    quote_arguments "$@"
    echo
  else
    "$@"
  fi
}

# Submits the command line $1 as a Slurm job. The other arguments are flags for sbatch.
submit_slurm_job() {
  local cpu_flag=--cpus-per-task=4  # since Slurm 22.05, srun may not inherit it from sbatch
  # SIGTERM, two minutes before the time limit, makes training save a checkpoint. A resubmitted job resumes from it.
  run_command sbatch --job-name=sslr $cpu_flag --signal=TERM@120 --requeue "${@:2}" <<<"#!/usr/bin/env bash
exec srun $cpu_flag $1"
  if $is_dry_run; then echo "exec srun $cpu_flag $1"; fi
}
