"""SSLR's Table 3: normalisation, noise, rotation and shear, added in turn, on 20 classes at 75% of the labels.

    sslr study sslr_transforms:paper

Give it keypoints that are not normalised already. In our recipe, stretching replaces shear.
"""

from sslr_jax import Study
from sslr_jax.papers.published import PUBLISHED_ON, recipe

NO_SHEAR = {"augment.shear": 0, "augment.stretch": 0, "augment.hand_stretch": 0}
NO_ROTATION = NO_SHEAR | {"augment.rotation": 0, "augment.arm_rotation": 0, "augment.hand_rotation": 0}
NO_NOISE = NO_ROTATION | {"augment.noise": 0}
# Each level's settings, and its published top-1 in percent.
LEVELS = {
    "none": (NO_NOISE | {"input.normalize": False}, 46.2),
    "normalisation": (NO_NOISE, 58.5),
    "and noise": (NO_ROTATION, 56.9),
    "and rotation": (NO_SHEAR, 58.5),
    "and shear": ({}, 63.1),
}


def get_config(variant: str = "") -> Study:
    config, recipe_name = recipe(variant)
    return Study(
        title=f"Normalisation and augmentation, with {recipe_name}",
        config=config,
        changes={"data.num_classes": 20, "data.labeled_fraction": 0.75},
        axes={"Transforms": {level: changes for level, (changes, _) in LEVELS.items()}},
        baseline="none",
        published={(level,): top1 for level, (_, top1) in LEVELS.items()},
        published_on=PUBLISHED_ON,
    )
