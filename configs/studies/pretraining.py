"""The gain from a pre-trained model, with few labels and with all.

sslr study pretraining poses/manifest.csv --init runs/source
"""

from sslr_jax import Study


def get_config() -> Study:
    return Study(
        title="From scratch and from a pre-trained model",
        axes={
            "Labels": {f"{fraction:.0%}": {"data.labeled_fraction": fraction} for fraction in (0.1, 0.25, 1.0)},
            "Start": {"scratch": {"init.checkpoint": ""}, "pre-trained": {}},
        },
        baseline="scratch",
    )
