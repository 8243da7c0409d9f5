"""A model for other runs to start from, trained on every clip of one or more datasets.

    sslr train asl/manifest.csv,isl/manifest.csv --config=pretrain --workdir=runs/source
    sslr train mine/manifest.csv --init runs/source

The datasets may be in different languages and layouts, and labelled or not. Eleven thousand labelled clips take about
25 minutes on one core. No clip is held out, so the run itself has no score.

`pretrain:base` makes the model that comes with the package, as `docs/base-model.md` describes.
"""

from ml_collections import ConfigDict

from sslr_jax.config import chosen_variants, default_config
from sslr_jax.storage import base_model


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(split="none", separate_glosses=True)
    config.input.non_signs = 0.03  # among thousands of glosses, a perturbed sign is often another real one
    config.train.update(batch_size=256, learning_rate=8e-3, weight_decay=0.2, label_smoothing=0.1, effort=5.0)
    config.train.mirror_pairs = ()  # and some look like each other's mirror image by chance
    config.model.logit_scale = 10.0
    config.ssl.rule = "contrast"
    if "base" in chosen_variants(variant, ("base",)):
        # Hold out the test clips, and a few validation clips to calibrate the probabilities.
        config.data.update(split="given", max_val=200, separate_glosses=False, terms=base_model.TERMS)
        config.data.split_seed = 3  # which leaves every gloss of WLASL a training clip
    return config
