"""SSLR on WLASL.

    python -m sslr_jax.main --config=configs/wlasl.py          # our best recipe: about a minute on two cores
    python -m sslr_jax.main --config=configs/wlasl.py:paper    # as published: far slower

Without `--config.data.path`, it downloads SPOTER's WLASL-100 keypoints. docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from sslr_jax.config import chosen_variants, default_config, no_augmentation
from sslr_jax.data.sources import SPOTER_RELEASE


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.release = SPOTER_RELEASE
    if "paper" in chosen_variants(variant, ("paper",)):
        config.input.update(kind="spoter", max_frames=256)
        config.augment.update(no_augmentation())
        config.augment.update(noise=0.001, probability=0.5, rotation=13.0, arm_rotation=4.0, shear=0.15)
        config.model.update(kind="spoter", depth=6, heads=9, hidden=2048, dropout=0.1)
        config.train.update(optimizer="sgd", learning_rate=0.001, schedule="constant", batch_size=1)
        config.train.update(weight_decay=0.0, label_smoothing=0.0, epochs=100, keep_best=True)
        config.ssl.update(rule="algorithm1", cycles=30, epochs=10, average=False)
    return config
