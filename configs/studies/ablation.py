"""An ablation of each component of our recipe, at a quarter of the labels.

sslr study ablation poses/manifest.csv
"""

from sslr_jax import Study
from sslr_jax.config import no_augmentation


def get_config() -> Study:
    levels: dict[str, dict[str, object]] = {
        "nothing": {},
        "signing space": {"input.normalize": False},
        "mirroring": {"augment.mirror": False},
        "other augmentation": {"augment": no_augmentation() | {"mirror": True}},
        "other hands and bodies": {
            "input": dict.fromkeys(("idle_hand", "hand_change", "hand_turn", "reach_change"), 0)
        },
        "streams' own losses": {"train.stream_loss": 0},
        "Muon": {"train.optimizer": "adam"},
        "balanced adoption": {"ssl.rule": "algorithm1"},
        "screening": {"ssl.screen": False},
        "weight averaging": {"ssl.average": False},
        "cycles": {"ssl.enabled": False},
        "cycles and half the steps": {"ssl.enabled": False, "train.effort": 0.5},
        "cycles but with 3 times the steps": {"ssl.enabled": False, "train.effort": 3},
    }
    return Study(
        title="Our recipe without each part",
        changes={"data.labeled_fraction": 0.25},
        axes={"Without": levels},
        baseline="nothing",
    )
