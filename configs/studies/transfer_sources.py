"""The transfer paper's Tables 3, 4, 5 and 8: no transfer, and sources of iconic signs, of others, and of both.

    sslr study transfer_sources:paper,slr500-karsl KArSL/ --config.compare.source=SLR500/

The variants are those of configs/iconicity.py. `medslset-lsfb` is the pair that shares few concepts.
"""

from sslr_jax import Study
from sslr_jax.papers.published import transfer_recipe

SOURCES = {"no transfer": "none", "iconic": "iconic", "non-iconic": "non_iconic", "both": "both"}
PUBLISHED_TOP1 = {
    "slr500-karsl": (80.15, 85.78, 85.63, 84.06),
    "gsl-vgt": (90.28, 91.25, 90.28, 90.28),
    "medslset-lsfb": (58.66, 50.36),
}


def get_config(variant: str = "") -> Study:
    recipe = transfer_recipe(variant)
    return Study(
        title="Transfer from iconic and other signs",
        config=recipe.config,
        changes=recipe.size,
        axes={"Source": {name: {"compare.source_glosses": glosses} for name, glosses in SOURCES.items()}},
        baseline="no transfer",
        published={(name,): top1 for name, top1 in zip(SOURCES, PUBLISHED_TOP1.get(recipe.pair, ()), strict=False)},
        published_on=recipe.published_on,
    )
