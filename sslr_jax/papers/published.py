"""The two papers' published figures and recipes, which several studies share.

Config files that users have copied import the public names, so these cannot change.
"""

from typing import NamedTuple

from sslr_jax.config import chosen_variants
from sslr_jax.errors import SslrError

PUBLISHED_ON = "the whole of WLASL-100, whose 100 classes have 1,442 training and 258 test clips"
LABEL_SHARES = {
    f"{fraction:.0%}": {"data.labeled_fraction": fraction} for fraction in (0.01, 0.05, 0.1, 0.25, 0.5, 0.75)
}
CLASSES = (5, 20, 40, 60, 80, 100)
# SSLR's Table 2: supervised and semi-supervised top-1 in percent, for each of `CLASSES`.
_TABLE_2_ROWS = {
    "1%": [(25.0, 60.0), (26.2, 21.5), (2.5, 2.5), (12.0, 10.8), (9.8, 10.7), (7.0, 7.0)],
    "5%": [(25.0, 60.0), (29.2, 21.5), (2.5, 2.5), (12.0, 10.8), (9.8, 10.7), (7.0, 7.0)],
    "10%": [(65.0, 50.0), (24.6, 29.2), (6.7, 5.9), (10.8, 6.0), (8.9, 8.9), (8.1, 9.7)],
    "25%": [(60.0, 55.0), (46.2, 44.6), (22.7, 24.4), (32.3, 28.1), (29.0, 25.2), (22.5, 21.3)],
    "50%": [(60.0, 70.0), (60.0, 53.8), (36.1, 47.1), (46.7, 47.3), (45.8, 37.9), (35.3, 36.8)],
    "75%": [(65.0, 70.0), (61.5, 63.1), (42.9, 47.9), (50.9, 49.7), (45.3, 51.4), (48.1, 48.4)],
}
TABLE_2: dict[tuple[str, ...], tuple[float, float]] = {
    (level, str(class_count)): scores
    for level, row in _TABLE_2_ROWS.items()
    for class_count, scores in zip(CLASSES, row, strict=True)
}

MLP_GRU_SIZES = ((256, 512), (512, 1024), (1024, 2048), (2000, 3000), (2048, 4096))  # width, hidden
# For each pair of datasets: its target, and the width and hidden size that the paper's tables use for it.
_DATASET_PAIRS = {
    "slr500-karsl": ("KArSL's 26 iconic signs", 2000, 3000),
    "gsl-vgt": ("Woordenboek VGT's 85 iconic signs", 2048, 4096),
    "medslset-lsfb": ("LSFB's 42 iconic signs", 512, 1024),
}


class TransferRecipe(NamedTuple):
    """What a transfer study's variant selects."""

    config: str  # as `--config` takes it
    pair: str  # the name of the pair of datasets, or empty
    size: dict[str, int]  # the published model size as settings; empty unless the variant is `paper` and a pair
    published_on: str  # the target of the published figures, or empty


def recipe(variant: str) -> tuple[str, str]:
    """Returns the config for `variant`, which is `paper` or empty, and the recipe's name for a title."""
    return ("wlasl:paper", "SSLR's recipe") if chosen_variants(variant, ("paper",)) else ("wlasl", "our recipe")


def transfer_recipe(variant: str) -> TransferRecipe:
    """Parses `variant`, a comma-separated list of `paper`, `small` and at most one pair of datasets."""
    variants = chosen_variants(variant, ("paper", "small", *_DATASET_PAIRS))
    config = f"iconicity:{','.join(sorted(variants))}"
    pairs = sorted(variants & set(_DATASET_PAIRS))
    if len(pairs) > 1:
        raise SslrError(f"A study takes one pair of datasets, not {' and '.join(pairs)}.")
    if not pairs:
        return TransferRecipe(config, "", {}, "")
    target, width, hidden = _DATASET_PAIRS[pairs[0]]
    size = {"model.width": width, "model.hidden": hidden} if variants == {"paper", *pairs} else {}
    return TransferRecipe(config, pairs[0], size, target)
