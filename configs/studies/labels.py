"""Accuracy against the labels per sign: supervised, with pseudo-labels, and from a source.

    sslr study labels poses/manifest.csv

The source is the base model, unless --config.init.checkpoint names another.
"""

from sslr_jax import Study


def get_config() -> Study:
    return Study(
        title="Labels per sign, with our recipe",
        changes={"init.checkpoint": "base"},
        axes={
            "Labels per sign": {str(count): {"data.labels_per_class": count} for count in (1, 2, 4, 8)},
            "Start": {"scratch": {"init.checkpoint": ""}, "a source": {}},
        },
        baseline="scratch",
    )
