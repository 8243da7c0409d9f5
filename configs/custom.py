"""Our best recipe on your own clips. A thousand of them take about a minute on two cores.

    sslr train poses/manifest.csv --workdir=runs/mine

Copy this file to keep your changes, such as `config.train.steps = 3000`.
"""

from ml_collections import ConfigDict

from sslr_jax.config import default_config


def get_config() -> ConfigDict:
    return default_config()
