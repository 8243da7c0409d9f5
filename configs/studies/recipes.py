"""Our recipe compared with SSLR's, each with and without its pseudo-labels.

sslr study recipes --config.data.num_classes=20
"""

from sslr_jax import Study
from sslr_jax.papers.published import LABEL_SHARES


def get_config() -> Study:
    label_levels = {level: LABEL_SHARES[level] for level in ("10%", "25%", "50%", "75%")}
    recipes = {"ours": {"config": "wlasl"}, "SSLR": {"config": "wlasl:paper"}}
    return Study(title="Our recipe and SSLR's", axes={"Labels": label_levels, "Recipe": recipes}, baseline="SSLR")
