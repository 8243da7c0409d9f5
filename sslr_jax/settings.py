"""The settings that no extension declares, with their types and meanings. The defaults are our best recipe.

A default that follows from other settings is marked "automatic"; `config/resolved.py` has those rules. A new setting
also needs an entry in `migrations.ADDED_SETTINGS`, which says how runs behaved before it existed. The comment above
each field becomes its row in `docs/settings.md`.
"""

import dataclasses
from typing import TYPE_CHECKING, Literal

from sslr_jax.options import (
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Probability,
    SettingValue,
)


@dataclasses.dataclass(frozen=True)
class ExtensibleSection:
    """A section that also holds the options of extensions, which read like its other attributes."""

    options: tuple[tuple[str, SettingValue], ...] = dataclasses.field(default=(), kw_only=True)

    def to_dict(self) -> dict[str, SettingValue]:
        """Returns the section's fields and options by name."""
        return {name: value for name, value in vars(self).items() if name != "options"} | dict(self.options)

    if not TYPE_CHECKING:  # or the type checker would accept any misspelt setting

        def __getattr__(self, name: str) -> SettingValue:
            if name not in (options := dict(self.options)):
                raise AttributeError(f"{type(self).__name__} has no setting {name!r}")
            return options[name]


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """Which clips are used, and how they are split."""

    # a manifest, a directory or a known dataset's root; several may be joined by commas
    path: str = ""
    # where to download SPOTER's WLASL-100 CSVs when there is no path
    release: str = ""
    # the parts of arrays whose points leave that open, as "body33:4,left,right"
    layout: str = ""
    # takes labels, signers and splits from file and directory names, as "{label}_{take}"
    pattern: str = ""
    # the columns of a table that have no usual name, as "label=Word"
    columns: tuple[str, ...] = ()
    # of ELAN files: the tiers with the glosses, by name, linguistic type or a pattern such as "Gloss*"
    tier: str = ""
    # of ELAN files with several videos: a part of the name of the one to use
    media: str = ""
    # the frames per second of keypoints that state none; 0 assumes 25
    fps: NonNegativeFloat = 0.0
    # a longer recording with no label is cut into signs; 0 cuts none
    cut_seconds: NonNegativeFloat = 6.0
    # where to write a portable copy of the clips as a TFDS dataset
    prepared_dir: str = ""
    # keep max(1, round(this × n)) of each gloss's n labels, and hide the rest
    labeled_fraction: NonNegativeFloat = 1.0
    # keep this many labels per gloss instead; 0 is off
    labels_per_class: NonNegativeInt = 0
    # use only the dataset's first so many glosses; 0 uses all
    num_classes: NonNegativeInt = 0
    # use only these glosses
    glosses: tuple[str, ...] = ()
    # which clips are held out
    split: Literal["auto", "given", "random", "signer", "none"] = "auto"
    # hold out these signers, whatever split is given
    test_signers: tuple[str, ...] = ()
    # in a split by five signers or more, the fraction of them that validates
    val_signers: Fraction = 0.1
    # seeds the split, so that runs with other seeds share their test clips
    split_seed: NonNegativeInt = 0
    # keep at most this many validation clips, and train on the others; 0 keeps them all
    max_val: NonNegativeInt = 0
    # which copies of held-out clips are not trained on
    copies: Literal["overlapping", "identical"] = "overlapping"
    # count the same gloss in two sources as two classes
    separate_glosses: bool = False
    # terms of use, which the model and every model made from it will carry
    terms: str = ""


@dataclasses.dataclass(frozen=True)
class InputSettings(ExtensibleSection):
    """What the model is shown. A meaning that begins with a kind applies to that kind alone."""

    # ours, SPOTER's, plain keypoints, or pixels
    kind: Literal["signing", "spoter", "raw", "resnet"] = "signing"
    # measure positions from the signer's body, not from the picture
    normalize: bool = True
    # signing: find the sign by what the hands do, or by a fixed height line
    span: Literal["motion", "height"] = "motion"
    # signing: the sign is sampled to this many frames
    frames: PositiveInt = 16
    # signing: in training, the longest added movement from a rest to the sign, as a fraction of the sign
    lead_in: NonNegativeFloat = 0.5
    # signing: the fraction of training clips turned into examples of no known sign
    non_signs: Fraction = 0.15
    # longer clips are subsampled evenly
    max_frames: PositiveInt = 64
    # raw: keep each point's z
    depth: bool = True
    # raw: keep the frames in which a wrist is in the top 60% of the picture
    wrist_filter: bool = False
    # resnet: a Hugging Face model, or a directory with model.safetensors
    resnet: str = "microsoft/resnet-50"


@dataclasses.dataclass(frozen=True)
class AugmentSettings(ExtensibleSection):
    """Random changes to training clips. 0 switches each one off.

    Lengths are in shoulder widths for signing input, and otherwise in fractions of the frame.
    """

    # the registered augmentations to apply, in order; mirroring follows them
    operations: tuple[str, ...] = (
        "idle_hand", "hand_shape", "reach", "noise", "rotation", "arm_rotation", "shear", "perspective", "stretch",
        "hand_pose", "hand_dropout",
    )  # fmt: skip
    # the probability of each of rotation, arm_rotation, shear and perspective
    probability: Probability = 1.0
    # swap left and right in half the clips; signing input then predicts from both views
    mirror: bool = True
    # the probability of hiding the face, arms or body, so that any layout works
    body_dropout: Fraction = 0.06
    # signing: the largest fraction that is cut from each end of the sign
    crop: Fraction = 0.2
    # signing: the largest change of speed within the sign
    warp: Fraction = 0.45


@dataclasses.dataclass(frozen=True)
class ModelSettings(ExtensibleSection):
    """The neural network."""

    # a registered model: signnet (ours), spoter (SSLR's transformer) or mlp_gru (the transfer paper's)
    kind: str = "signnet"
    # signnet: the features per frame; mlp_gru: the MLP's neurons; spoter takes its input's width
    width: NonNegativeInt = 128
    # the neurons of the feed-forward layers; mlp_gru: the size of the GRU's state
    hidden: PositiveInt = 256
    # signnet: the blocks per stream; spoter: the layers of the encoder, and of the decoder
    depth: NonNegativeInt = 1
    # attention heads; automatic for spoter, where it must divide the input's width
    heads: PositiveInt = 8
    # the fraction of activations that is dropped in training
    dropout: Fraction = 0.1
    # signnet: the factor from cosines to logits; automatic with init.gentle
    logit_scale: PositiveFloat = 16.0
    # auto is bfloat16 on accelerators; automatic
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """How the weights are learnt."""

    # muon trains the matrices, and leaves the rest to Adam
    optimizer: Literal["muon", "adam", "sgd"] = "muon"
    # the learning rate at its peak; automatic with init.gentle
    learning_rate: PositiveFloat = 6e-3
    # how the learning rate changes over a cycle
    schedule: Literal["cosine", "constant"] = "cosine"
    # cosine: the fraction of a cycle over which the learning rate rises
    warm_up: Fraction = 0.1
    # how strongly weights are pulled towards 0, relative to the learning rate
    weight_decay: NonNegativeFloat = 0.4
    # the size of Muon's updates, chosen so that Adam's learning rates suit it
    muon_rms: PositiveFloat = 0.2
    # signnet: the weight of each stream's separate loss, against the loss of their mean logits
    stream_loss: Fraction = 0.4
    # the fraction of a label that is spread over all glosses; automatic with init.gentle
    label_smoothing: Fraction = 0.2
    # the clips per step, over all devices
    batch_size: PositiveInt = 64
    # the supervised cycle's steps; 0 shows the model effort × exposure × √(labelled clips) clips
    steps: NonNegativeInt = 0
    # multiplies the default number of steps
    effort: PositiveFloat = 1.0
    # see steps; the square root gives a larger set more steps, but fewer passes
    exposure: PositiveInt = 3072
    # caps exposure at this × labels per gloss; 0 is off; automatic with init.gentle
    exposure_per_label: NonNegativeInt = 0
    # a set too small to fill this many is repeated, with other augmentations
    min_epoch_batches: PositiveInt = 8
    # train for this many passes over the clips, instead of steps
    epochs: NonNegativeInt = 0
    # glosses that mirror each other, as "left/right"; auto: find them
    mirror_pairs: tuple[str, ...] = ("auto",)
    # with epochs: keep the weights of the first epoch with the best validation accuracy
    keep_best: bool = False
    # with epochs: stop after this many without a better validation loss
    patience: NonNegativeInt = 0
    # the time between checkpoints
    checkpoint_seconds: NonNegativeFloat = 60.0

    @property
    def selects_on_validation(self) -> bool:
        """Whether validation labels choose the parameters, or when to stop."""
        return bool(self.epochs and (self.keep_best or self.patience))


@dataclasses.dataclass(frozen=True)
class SslSettings(ExtensibleSection):
    """How unlabelled clips are used. A meaning that begins with an algorithm applies to it alone."""

    # use the unlabelled clips
    enabled: bool = True
    # a registered algorithm: balanced (ours), algorithm1 (SSLR's) or contrast (self-supervised, needs no labels)
    rule: str = "balanced"
    # the maximum number of pseudo-label cycles
    cycles: NonNegativeInt = 6
    # a cycle's steps; 0 shows the model exposure × √(labelled and pseudo-labelled clips) clips
    steps: NonNegativeInt = 0
    # see steps
    exposure: PositiveInt = 384
    # a cycle's passes over the clips, instead of steps
    epochs: NonNegativeInt = 0
    # make the model the mean of the weights that the cycles end with
    average: bool = True
    # true labels are repeated to fill at least this fraction of a cycle's batches
    labeled_share: Fraction = 0.35


@dataclasses.dataclass(frozen=True)
class InitSettings:
    """Starting from another model."""

    # a run directory, a model file or the word base, to start from
    checkpoint: str = ""
    # which of the model's parts to take from it; empty: all but the head
    parts: tuple[str, ...] = ()
    # parts that training leaves as they are
    frozen: tuple[str, ...] = ()
    # with both of signnet's streams taken: train briefly and slowly, to keep what they know
    gentle: bool = True


@dataclasses.dataclass(frozen=True)
class CompareSettings:
    """The iconicity comparison: train a source, transfer it, and set the result beside training from scratch."""

    # run the comparison instead of one run
    enabled: bool = False
    # the source dataset
    source: str = ""
    # the source's glosses to use
    source_glosses: Literal["iconic", "non_iconic", "both", "all", "none"] = "iconic"
    # the target's glosses to use
    target_glosses: Literal["iconic", "all"] = "iconic"
    # a table of concept and gloss, or the name of one that we ship
    source_concepts: str = ""
    # the same for the target
    target_concepts: str = ""
    # input.wrist_filter, for the source
    source_wrist_filter: bool = False
    # for the RGB baseline, if data.path lists keypoints
    target_videos: str = ""
    # WIDTHxHIDDEN pairs to search on the target's validation clips
    sizes: tuple[str, ...] = ()
