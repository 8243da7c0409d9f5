"""Converting what earlier releases stored to today's formats.

These are pure functions of stored data, and nothing here follows today's defaults.
"""

import itertools
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sslr_jax.options import flatten_settings

# The settings of run format 1, in order, with their defaults. Run names are hashed from it, so it never changes.
FORMAT_1_DEFAULTS: dict[str, Any] = {
    "seed": 0,
    "data": {
        "path": "", "release": "", "layout": "", "prepared_dir": "", "labeled_fraction": 1.0, "labels_per_class": 0,
        "num_classes": 0, "glosses": (), "split": "auto", "test_signers": (), "split_seed": 0,
        "separate_glosses": False,
    },
    "input": {
        "kind": "signing", "normalize": True, "frames": 16, "max_frames": 64, "depth": True, "wrist_filter": False,
        "resnet": "microsoft/resnet-50",
    },
    "augment": {
        "noise": 0.01, "probability": 1.0, "rotation": 11.0, "arm_rotation": 0.0, "shear": 0.0, "perspective": 0.0,
        "stretch": 0.15, "mirror": True, "hand_rotation": 14.0, "hand_stretch": 0.2, "hand_shift": 0.06,
        "hand_dropout": 0.1, "body_dropout": 0.06, "crop": 0.2, "warp": 0.45,
    },
    "model": {
        "kind": "signnet", "width": 128, "hidden": 256, "depth": 1, "heads": 8, "dropout": 0.1, "logit_scale": 16.0,
        "precision": "auto",
    },
    "train": {
        "optimizer": "muon", "learning_rate": 0.006, "schedule": "cosine", "weight_decay": 0.1, "stream_loss": 0.4,
        "label_smoothing": 0.2, "batch_size": 64, "steps": 0, "effort": 1.0, "epochs": 0, "keep_best": False,
        "patience": 0, "checkpoint_seconds": 60.0,
    },
    "ssl": {
        "enabled": True, "rule": "balanced", "cycles": 6, "steps": 0, "epochs": 0, "average": True, "screen": True,
    },
    "init": {
        "checkpoint": "", "parts": (), "frozen": (), "gentle": True,
    },
    "compare": {
        "enabled": False, "source": "", "source_glosses": "iconic", "target_glosses": "iconic", "source_concepts": "",
        "target_concepts": "", "source_wrist_filter": False, "target_videos": "", "sizes": (),
    },
}  # fmt: skip

# Each setting added since, with the value that does what runs did before it existed.
ADDED_SETTINGS: dict[str, Any] = {
    "data": {
        "pattern": "", "copies": "identical", "max_val": 0, "terms": "", "tier": "", "media": "", "cut_seconds": 0.0,
        "columns": ("path=path", "label=label", "split=split", "signer=signer", "start=start", "end=end"),
        "val_signers": 0.1, "fps": 0.0,
    },
    "input": {
        "span": "height", "lead_in": 0.0, "non_signs": 0.0, "idle_hand": 0.0, "hand_change": 0.0, "hand_turn": 0.0,
        "reach_change": 0.0,
    },
    "augment": {
        "operations": (
            "idle_hand", "hand_shape", "reach", "noise", "rotation", "arm_rotation", "shear", "perspective", "stretch",
            "hand_pose", "hand_dropout",
        ),
    },
    "train": {
        "warm_up": 0.1, "muon_rms": 0.2, "exposure": 2560, "exposure_per_label": 0, "min_epoch_batches": 8,
        "mirror_pairs": (),
    },
    "ssl": {
        "exposure": 384, "labeled_share": 0.35, "memory": 0.7, "kept_classes": 8, "sinkhorn_steps": 5, "max_tilt": 4.0,
        "contrast_scale": 10.0, "quota": 1.0,
    },
}  # fmt: skip


_FORMAT_1_KEPT_CLASSES = 8
# Earlier releases stored these arrays of the algorithm `balanced` in the checkpoints of every algorithm.
_BALANCED_KEYS = ("pool.likely", "pool.belief", "pool.screening.familiar", "pool.screening.evenness")
_FORMAT_1_LOG_COLUMNS = ("path", "label", "split", "signer", "start", "end", "video", "fps")
UNKNOWN_SOURCE = ""  # the source key of claims from a format 1 extraction log, which names no source
# Matches a dataset's notes on the columns or the tier that `sslr spot` writes.
_SPOT_NOTE_PATTERN = re.compile(r"did not read .*'nearest', 'score'|those of the tiers [^.]*sslr spot")


def complete_stored_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the nested `config` of a run or model file by dotted name, with the settings that it predates added."""
    # Some runs of format 2 have a section of constants for the pool filter. What those decided is in the checkpoint.
    sections = {name: section for name, section in config.items() if name != "screening"}
    return dict(item for tree in (FORMAT_1_DEFAULTS, ADDED_SETTINGS, sections) for item in flatten_settings(tree))


def upgrade_run_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the parsed `run.json` of any released format in format 2.

    Format 1 stored the settings as they were given, and changed four of them in use when it started from a whole
    signnet. Format 2 stores the values in use, and the user's choices beside them.
    """
    if record["format_version"] > 1:
        return {"terms": [], **record}
    config = record["config"]
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in flatten_settings(config)}
    choices = {name: values[name] for name, default in flatten_settings(FORMAT_1_DEFAULTS) if values[name] != default}
    init, model, train = config["init"], config["model"], config["train"]
    takes_both_streams = not init["parts"] or {"shape", "place"} <= set(init["parts"])
    if init["checkpoint"] and init["gentle"] and takes_both_streams and model["kind"] == "signnet":
        values["train.learning_rate"] = train["learning_rate"] * (1 / 6)
        values["train.label_smoothing"] = 0.0
        values["train.exposure_per_label"] = 128
        values["model.logit_scale"] = min(model["logit_scale"], 10.0)
    return {"terms": [], **record, "config": values, "choices": choices, "mirror_pairs": []}


def upgrade_model_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the JSON record of a model file of any format in format 2, which adds terms and taught signs."""
    if record["format_version"] > 1:
        return dict(record)
    return {**record, "trained_classes": len(record["glosses"]), "variants": [], "examples": [], "terms": []}


def get_checkpoint_state_item(item_names: set[str]) -> str:
    """Returns which of a checkpoint's `item_names` holds the training state."""
    return "arrays" if "arrays" in item_names else "state"


def upgrade_checkpoint_state(
    stored: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Returns the training state of a checkpoint of any released format as named arrays.

    Args:
      stored: the arrays of the checkpoint's state item, by name.
      expected: arrays with the names, shapes and types that the run needs, in the order of their trees.

    Raises:
      ValueError: if a state of format 1 has another size than `expected` implies.
    """
    arrays = _unpack_format_1_state(stored["packed"], expected) if "packed" in stored else stored
    return {name: array for name, array in arrays.items() if name in expected or name not in _BALANCED_KEYS}


def _unpack_format_1_state(packed: np.ndarray, expected: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Splits the joined bytes of all arrays, which one more byte follows. Only their total size can be checked."""

    def select_arrays(prefix: str) -> dict[str, np.ndarray]:
        return {name: array for name, array in expected.items() if name.startswith(prefix)}

    pool_size = len(expected.get("pool.label", ()))
    layout = {
        **select_arrays("train.weights."),
        **select_arrays("train.optimizer."),
        "pool.label": np.empty(pool_size, np.int32),
        "pool.confidence": np.empty(pool_size, np.float32),
        "pool.cycle": np.empty(pool_size, np.int32),
        "pool.likely": np.empty((pool_size, _FORMAT_1_KEPT_CLASSES), np.int32),
        "pool.belief": np.empty((pool_size, _FORMAT_1_KEPT_CLASSES), np.float32),
        "pool.screening.familiar": np.empty(pool_size, bool),
        "pool.screening.evenness": np.empty((), np.float32),
        "pool.screening.trust": np.empty((), np.float32),
        **select_arrays("best_weights."),
    }
    ends = np.cumsum([array.nbytes for array in layout.values()])
    if len(packed) - 1 != ends[-1]:
        raise ValueError(f"its state has {len(packed) - 1:,} bytes, and the run's {ends[-1]:,}")
    pieces = zip(layout.items(), np.split(packed, ends)[:-1], strict=True)
    return {name: piece.copy().view(like.dtype).reshape(like.shape) for (name, like), piece in pieces if like.size}


def get_format_1_clip_key(clip_name: str, gloss: str, signer: str) -> bytes:
    """Returns what run format 1 hashed to recognise a clip, beside its frames. No later format stores that hash."""
    if not (gloss and signer):
        return clip_name.encode()
    file_name, _, fragment = clip_name.replace("\\", "/").rpartition("/")[2].partition("#")
    return repr((os.path.splitext(file_name)[0], fragment, gloss.casefold(), signer)).encode()


def upgrade_prepared_dataset(
    stored: Mapping[str, Any],
) -> tuple[dict[str, Any], Callable[[dict[str, str]], dict[str, str]]]:
    """Adds what earlier releases did not store in a prepared dataset: its videos, and who made its labels.

    Every label of such a copy counts as a model's if it was prepared from the output of `sslr spot`.

    Args:
      stored: the dataset's metadata.

    Returns:
      The complete metadata, and the function to apply to each clip's text fields, which adds to its `model_glosses`.
    """
    metadata = {"videos": {}, "model_glosses": {}, **stored}
    if "model_glosses" in stored or not _SPOT_NOTE_PATTERN.search(" ".join(stored["notes"])):
        return metadata, dict

    def move_gloss_to_metadata(text_fields: dict[str, str]) -> dict[str, str]:
        if gloss := text_fields["gloss"]:
            metadata["model_glosses"][text_fields["name"]] = gloss
        return text_fields | {"gloss": ""}

    warning = (
        "This copy was prepared from the output of `sslr spot`, and does not say which labels a person confirmed. "
        "All its clips count as unlabelled. Prepare it again from its source."
    )
    return metadata | {"glosses": [], "notes": [*stored["notes"], warning]}, move_gloss_to_metadata


def upgrade_extraction_entry(
    entry: Mapping[str, Any], earlier_clips: Mapping[str, Mapping[str, Any]]
) -> dict[str, Any]:
    """Converts one line of an extraction log to format 2. It changes neither argument.

    Args:
      entry: the parsed line, in format 1 `{"format_version": 1, "stamps": {PATH: HASH}, "offered": {PATH: CELLS}}`.
      earlier_clips: the merged "clips" of the earlier lines, in format 2. A format 1 line may give only a clip's hash
        or only its row, and the other fields then keep their earlier values.

    Returns:
      The equivalent parsed line of format 2.
    """
    if entry["format_version"] > 1:
        return dict(entry)
    clips = {}
    for path in (*entry["stamps"], *entry["offered"]):
        clips[path] = dict(earlier_clips.get(path, {"name": path, "stamp": "", "claims": {}, "row": None}))
    for path, content_hash in entry["stamps"].items():
        clips[path]["stamp"] = content_hash
    for path, cells in entry["offered"].items():
        row = dict(itertools.zip_longest(_FORMAT_1_LOG_COLUMNS, cells, fillvalue=""))
        clips[path] |= {"name": path, "claims": {UNKNOWN_SOURCE: row}, "row": row}
    return {"format_version": 2, "clips": clips}
