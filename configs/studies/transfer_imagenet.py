"""The transfer paper's Table 9: keypoints with iconic transfer, against ImageNet features of the same videos.

    sslr study transfer_imagenet:paper,slr500-karsl KArSL/ --config.compare.source=SLR500/

If data.path has no videos, name them with compare.target_videos. The variants are those of configs/iconicity.py.
"""

from sslr_jax import Study
from sslr_jax.papers.published import transfer_recipe

PUBLISHED_TOP1 = {"slr500-karsl": (85.78, 77.34), "gsl-vgt": (91.25, 98.95)}


def get_config(variant: str = "") -> Study:
    recipe = transfer_recipe(variant)
    inputs: dict[str, dict[str, object]] = {
        "keypoints": {},
        "ImageNet": {"config": f"{recipe.config},resnet", "model.width": 0},
    }
    return Study(
        title="Keypoint transfer against ImageNet features",
        config=recipe.config,
        changes=recipe.size,
        axes={"Input": inputs},
        baseline="ImageNet",
        published={(name,): top1 for name, top1 in zip(inputs, PUBLISHED_TOP1.get(recipe.pair, ()), strict=False)},
        published_on=recipe.published_on,
    )
