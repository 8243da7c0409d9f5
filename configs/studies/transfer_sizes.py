"""The transfer paper's Tables 2 and 7: five sizes of MLP-GRU, from scratch on a target's iconic signs.

    sslr study transfer_sizes:slr500-karsl KArSL/

The variant names the pair whose target this is, and whose published figures are shown. It needs a GPU.
"""

from sslr_jax import Study
from sslr_jax.papers.published import MLP_GRU_SIZES, transfer_recipe

PUBLISHED_TOP1 = {
    "slr500-karsl": (77.81, 79.53, 79.69, 80.15, 79.22),
    "gsl-vgt": (86.12, 90.28, 90.21, 90.28, 90.28),
    "medslset-lsfb": (58.24, 58.66, 58.26, 56.84, 53.76),
}


def get_config(variant: str = "") -> Study:
    recipe = transfer_recipe(f"paper,{variant}")
    sizes = {f"{width}x{hidden}": {"model.width": width, "model.hidden": hidden} for width, hidden in MLP_GRU_SIZES}
    return Study(
        title="Sizes of the MLP-GRU",
        config=recipe.config,
        changes={"compare.source_glosses": "none"},
        axes={"Size": sizes},
        baseline=next(iter(sizes)),
        published={(size,): top1 for size, top1 in zip(sizes, PUBLISHED_TOP1.get(recipe.pair, ()), strict=False)},
        published_on=recipe.published_on,
    )
