"""A recipe's accuracy on unseen signers, by leave-one-signer-out cross-validation.

    sslr study signers poses/manifest.csv

Variants, joined by commas: a number, as in `signers:5`, for that many folds of signers; `paper` for SSLR's recipe.
"""

from sslr_jax.papers.published import recipe
from sslr_jax.studies.signers import SignerStudy


def get_config(variant: str = "") -> SignerStudy:
    variants = variant.split(",")
    fold_variant = next((text for text in variants if text.isdecimal()), "")
    config, recipe_name = recipe(",".join(text for text in variants if text != fold_variant))
    return SignerStudy(f"Unseen signers, with {recipe_name}", config, int(fold_variant or 0))
