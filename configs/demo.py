"""A complete run on synthetic signs, with nothing to download: about a minute on two cores.

    sslr train --config=demo

Two of each gloss's 36 training clips keep their label. Pseudo-labels on the others raise the score visibly.
"""

from ml_collections import ConfigDict

from sslr_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(path="synthetic", labeled_fraction=0.05)
    config.train.steps = 250
    config.ssl.steps = 100
    return config
