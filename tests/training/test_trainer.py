import jax
import numpy as np
import pytest

from sslr_jax.testing import compute_max_difference
from sslr_jax.training.job import TrainingJob
from sslr_jax.training.trainer import Trainer, TrainerHooks
from tests.helpers import TINY_SETTINGS


@pytest.fixture(scope="module")
def job():
    return TrainingJob(TINY_SETTINGS)


@pytest.mark.parametrize("average", [True, False])
def test_trainer_returns_the_mean_of_the_cycles_or_the_last(job, average):
    ssl = TINY_SETTINGS.updated({"ssl.average": average, "ssl.screen": False, "ssl.cycles": 3}).ssl
    trainer = Trainer(job.steps, job.partition, job.steps.init_params(0), seed=0, train=TINY_SETTINGS.train, ssl=ssl)
    cycle_params = []

    class ParamsRecorder(TrainerHooks):
        def on_cycle_end(self, finished):
            cycle_params.append(trainer.create_snapshot().train_state.params)

    params = trainer.run(ParamsRecorder())
    mean_params = jax.tree.map(lambda *leaves: np.mean(leaves, 0), *cycle_params)
    assert len(cycle_params) == 4
    assert compute_max_difference(params, mean_params if average else cycle_params[-1]) < 1e-6
    assert compute_max_difference(mean_params, cycle_params[-1]) > 1e-6
