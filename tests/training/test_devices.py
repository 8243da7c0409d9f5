import socket

import jax
import pytest

from sslr_jax import Recognizer, train
from sslr_jax.data.sources import synthetic
from sslr_jax.storage.run_directory import RunDirectory
from sslr_jax.testing import compute_max_difference, load_run_params
from tests.helpers import (
    MUON_OVERRIDES,
    NO_AUGMENTATION,
    TINY_OVERRIDES,
    TINY_SETTINGS,
    format_config_flags,
    start_sslr,
)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(jax.default_backend() != "cpu", reason="compares CPU devices")]

# One augmentation shows whether each clip gets its seed. The tests that compare with a fixture's run use them all.
NOISE_ONLY = NO_AUGMENTATION | {"augment.operations": "noise", "train.mirror_pairs": "", "input.span": "height"}


def start_training(workdir, overrides, *flags, **environment):
    flags = "--config=custom", f"--workdir={workdir}", *format_config_flags(TINY_OVERRIDES | overrides), *flags
    return start_sslr(*flags, **environment)


def wait_for_outputs(*processes):
    try:
        outputs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), "\n".join(outputs)
    return outputs


def assert_same_run(run, expected_run):
    assert compute_max_difference(load_run_params(run), load_run_params(expected_run)) < 2e-3
    assert RunDirectory(run).read_results()["cycles"] == RunDirectory(expected_run).read_results()["cycles"]


def test_run_killed_on_two_devices_resumes_on_one(tiny_run, tmp_path):
    overrides = {"train.checkpoint_seconds": 0}
    process = start_training(tmp_path, overrides, device_count=2)
    assert any("Cycle 1: " in line and "pseudo-label" in line for line in process.stdout)
    process.kill()
    process.communicate()
    assert "Resuming at step" in wait_for_outputs(start_training(tmp_path, overrides, device_count=1))[0]
    # One device rounds differently, which Adam magnifies once the input of a ReLU changes sign.
    assert compute_max_difference(load_run_params(tmp_path), load_run_params(tiny_run)) < 0.02
    results, expected_results = (RunDirectory(run).read_results() for run in (tmp_path, tiny_run))
    assert results["supervised"] == expected_results["supervised"]
    assert results["steps"] == expected_results["steps"]


def test_muon_trains_on_one_device_as_on_two(muon_run, tmp_path):
    wait_for_outputs(start_training(tmp_path, MUON_OVERRIDES, device_count=1))
    assert_same_run(tmp_path, muon_run)


def test_contrastive_loss_uses_the_global_batch_on_any_device_count(tmp_path):
    overrides = NOISE_ONLY | {"ssl.rule": "contrast", "train.steps": 10}
    process = start_training(tmp_path / "one", overrides, device_count=1)
    train(TINY_SETTINGS.updated(overrides), tmp_path / "two")
    wait_for_outputs(process)
    assert_same_run(tmp_path / "one", tmp_path / "two")


def test_two_hosts_of_two_devices_train_as_one_host_of_four(tmp_path, monkeypatch):
    """With four devices on both sides they round alike. Otherwise Adam can magnify a ReLU input that changes sign."""
    monkeypatch.delenv("XLA_FLAGS")  # compiled as for users, since unoptimised code may round differently
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    cluster = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address, "JAX_NUM_PROCESSES": "2"}
    two_hosts, one_host = tmp_path / "two", tmp_path / "one"
    hosts = [start_training(two_hosts, NOISE_ONLY, "--distributed", JAX_PROCESS_ID=index, **cluster) for index in "01"]
    first_output, second_output, _ = wait_for_outputs(*hosts, start_training(one_host, NOISE_ONLY, device_count=4))
    assert "semi-supervised" in first_output
    assert "semi-supervised" not in second_output
    assert "4 glosses" not in second_output
    assert_same_run(two_hosts, one_host)
    clip = synthetic.generate_clip(2, 99)
    assert Recognizer.load(two_hosts).predict(clip).gloss == Recognizer.load(one_host).predict(clip).gloss
