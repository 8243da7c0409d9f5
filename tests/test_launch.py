import os
import subprocess
from pathlib import Path

import pytest

LAUNCH_DIRECTORY = Path(__file__).parents[1] / "launch"
FLAGS = ["--config=custom", "--config.data.path=my clips; $(id)'.csv"]
# The shell code of stub programs. Each runs locally the command that the real program would run remotely.
STUB_PROGRAMS = {
    "sslr": 'printf "%s\\n" "$@" > "$ARGUMENTS_PATH"',
    "sbatch": "bash",
    "srun": '[ "$1" = --cpus-per-task=4 ] && "${@:2}"',
    "python": "",
    "gcloud": 'command=${*: -1}; case $command in *"sslr train"*) bash -c "${command#--command=sslr-env/bin/}";; esac',
}


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("gpus.sh", "train"),
        ("slurm.sh", "train --distributed"),
        ("tpu.sh", "train --distributed"),
        ("slurm_study.sh", "study"),
    ],
)
def test_script_passes_flags_verbatim_and_runs_nothing_in_dry_run(tmp_path, script, command):
    for name, body in STUB_PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    arguments_path = tmp_path / "arguments"
    environment = os.environ | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "ARGUMENTS_PATH": str(arguments_path),
        "TPU_NAME": "t",
        "ZONE": "z",
    }
    assert command.split()[0] in subprocess.check_output(
        [LAUNCH_DIRECTORY / script, "--dry-run", *FLAGS], env=environment, text=True
    )
    assert not arguments_path.exists()
    subprocess.run([LAUNCH_DIRECTORY / script, *FLAGS], env=environment, check=True)
    assert arguments_path.read_text().splitlines() == [*command.split(), *FLAGS]


def test_slurm_extract_submits_shard_array_and_then_manifest_job():
    output = subprocess.check_output(
        [LAUNCH_DIRECTORY / "slurm_extract.sh", "--dry-run", "my videos", "out"], text=True
    )
    array_job, shard_command, manifest_job, manifest_command = output.splitlines()
    assert "--array=1-8" in array_job
    assert "--dependency=singleton" in manifest_job
    assert shard_command == f"{manifest_command} --share=$SLURM_ARRAY_TASK_ID/8"
    assert manifest_command.endswith(r"sslr extract my\ videos out ")
