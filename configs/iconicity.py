"""Transfer between sign languages: a target trained from scratch, and the same target started from a source.

    sslr train KArSL/ --config=iconicity:paper,slr500-karsl --config.compare.source=SLR500/

Variants, joined by commas:

    paper          the published MLP-GRU, with its search over five sizes; it needs a GPU. Without it, our best recipe.
    small          with paper or resnet: reduced for two cores, and normalised for keypoints with no z
    slr500-karsl   Chinese to Arabic
    gsl-vgt        Greek to Flemish; needs compare.target_concepts
    medslset-lsfb  Iranian to French-Belgian; needs compare.source_concepts and compare.target_concepts
    resnet         the paper's RGB baseline, on the target's videos; it takes no source

We do not have those recordings, so the published figures were not reproduced. docs/results.md has ours.
"""

from ml_collections import ConfigDict

from sslr_jax.config import chosen_variants, default_config, no_augmentation
from sslr_jax.papers.published import MLP_GRU_SIZES


def get_config(variant: str = "") -> ConfigDict:
    variants = chosen_variants(variant, ("paper", "small", "slr500-karsl", "gsl-vgt", "medslset-lsfb", "resnet"))
    config = default_config()
    config.compare.enabled = True
    if variants & {"paper", "resnet"}:
        config.input.update(kind="raw", normalize=False, max_frames=256)
        config.augment.update(no_augmentation())
        config.model.update(kind="mlp_gru", width=512, hidden=1024)
        config.train.update(optimizer="adam", learning_rate=1e-5, schedule="constant", batch_size=32)
        config.train.update(weight_decay=0.0, label_smoothing=0.0, epochs=10_000, patience=200, keep_best=True)
        config.ssl.enabled = False
        config.init.parts = ("mlp",)
        config.compare.sizes = tuple(f"{width}x{hidden}" for width, hidden in MLP_GRU_SIZES)
    if "resnet" in variants:
        config.input.update(kind="resnet", max_frames=32)
        config.model.width = 0
        config.compare.sizes = ()
        config.init.parts = ()
    if "small" in variants and config.model.kind == "mlp_gru":
        config.model.hidden = 256
        config.train.update(learning_rate=1e-3, epochs=300, patience=50)
        config.compare.sizes = ()
        config.input.max_frames = 4
        if "resnet" not in variants:
            config.model.width = 128
            config.input.update(max_frames=16, normalize=True, depth=False)
    if "slr500-karsl" in variants:
        config.compare.update(source_concepts="slr500", target_concepts="karsl", source_wrist_filter=True)
    if "gsl-vgt" in variants:
        config.compare.source_concepts = "gsl"
        config.data.split = "random"
        config.input.wrist_filter = True
    if "medslset-lsfb" in variants:
        config.data.split = "given"
    return config
