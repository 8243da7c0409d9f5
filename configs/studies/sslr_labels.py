"""SSLR's Tables 1 and 2 and Figure 3: the fraction of labels against the number of classes.

sslr study sslr_labels --only Classes=100          # Table 1 with our recipe: ten minutes on two cores
sslr study sslr_labels:paper                       # all of it as published; it needs a GPU
"""

from sslr_jax import Study
from sslr_jax.papers.published import CLASSES, LABEL_SHARES, PUBLISHED_ON, TABLE_2, recipe


def get_config(variant: str = "") -> Study:
    config, recipe_name = recipe(variant)
    return Study(
        title=f"Labels and classes, with {recipe_name}",
        config=config,
        axes={"Labels": LABEL_SHARES, "Classes": {str(count): {"data.num_classes": count} for count in CLASSES}},
        published=TABLE_2,
        published_on=PUBLISHED_ON,
    )
