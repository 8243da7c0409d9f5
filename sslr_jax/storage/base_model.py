"""The model that comes with the package. `docs/base-model.md` is its card."""

import os
from pathlib import Path

NAME = "base"
FILE = Path(__file__).parents[1] / "base" / "model.safetensors"
TERMS = (
    "For academic, non-commercial use only. These weights derive from WLASL (Li, Rodriguez, Yu and Li, 2020), and are "
    "not under the licence of sslr_jax's code."
)


def is_base_model(model: object) -> bool:
    """Returns whether `model` names this one. A user's run or model file of the same name takes precedence."""
    is_user_model = os.path.isfile(NAME) or any(Path(NAME, file).exists() for file in ("run.json", FILE.name))
    return str(model) == NAME and not is_user_model
