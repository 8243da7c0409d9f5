"""SSLR's Figure 4: accuracy after each cycle on 40 classes, here with the pseudo-labels' precision.

sslr study sslr_cycles          # or sslr_cycles:paper
"""

from sslr_jax import Study
from sslr_jax.papers.published import LABEL_SHARES, PUBLISHED_ON, TABLE_2, recipe


def get_config(variant: str = "") -> Study:
    config, recipe_name = recipe(variant)
    return Study(
        title=f"Pseudo-label cycles, with {recipe_name}",
        config=config,
        changes={"data.num_classes": 40},
        axes={"Labels": LABEL_SHARES},
        published={(level,): TABLE_2[level, "40"] for level in LABEL_SHARES},
        published_on=PUBLISHED_ON,
        by_cycle=True,
    )
