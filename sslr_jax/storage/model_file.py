"""A trained model as one `.safetensors` file: arrays, and a JSON record in its metadata. Nothing in it is code.

The arrays are `weights/…`, `seen_clips`, and for a taught model `examples/classes` and `examples/embeddings`.
`write_model` spells out the keys of the record.
"""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy
from etils import epath
from flax import traverse_util

from sslr_jax import migrations
from sslr_jax.config.resolved import load_stored_settings
from sslr_jax.config.schema import get_builtin_specs
from sslr_jax.data import skeleton
from sslr_jax.data.clip_set import ClipProfile
from sslr_jax.errors import SslrError, wrap_parser_errors, wrap_read_errors
from sslr_jax.files import write_atomically
from sslr_jax.network import Network, Params
from sslr_jax.storage.results import Calibration, UnknownRule

FORMAT_VERSION = 2
_RECORD_KEY = "sslr_jax"
_CHECKSUM_KEY = "sha256"
_MAX_FILE_BYTES = 2 << 30


class TaughtExamples(NamedTuple):
    """The clips from which `teach` made a model's signs, so that a prediction can name the nearest."""

    names: list[str]
    classes: np.ndarray  # int [examples]
    embeddings: np.ndarray  # unit vectors [examples, width]


@dataclasses.dataclass(frozen=True)
class ModelBundle:
    """Everything that prediction, evaluation and a warm start need.

    Attributes:
      path: where it came from, for messages.
      network: its preprocessor and architecture.
      params: of that network.
      glosses: its classes in order; none if it saw no label.
      training_profile: what its training clips held.
      seen_clips: the hashes of the clips that it and its sources trained on.
      layout: the `data.layout` of its training data.
      calibration: None before the run has finished, or without the clips to fit it.
      unknown_rule: the same.
      terms: of use. Every model made from this one carries them.
      examples: None unless it was taught.
    """

    path: epath.Path
    network: Network
    params: Params
    glosses: list[str]
    training_profile: ClipProfile
    seen_clips: np.ndarray
    layout: str
    calibration: Calibration | None
    unknown_rule: UnknownRule | None
    terms: tuple[str, ...] = ()
    examples: TaughtExamples | None = None


def write_model(model: ModelBundle, path: epath.Path) -> None:
    """Writes `model` to `path` atomically, replacing any file there."""
    tree = {"weights": jax.device_get(model.params), "seen_clips": model.seen_clips}
    if model.examples:
        tree["examples"] = {"classes": model.examples.classes, "embeddings": model.examples.embeddings}
    arrays = {name: np.ascontiguousarray(array) for name, array in traverse_util.flatten_dict(tree, sep="/").items()}
    record = {
        "format_version": FORMAT_VERSION,
        "config": _get_prediction_config(model),
        "glosses": model.glosses,
        "mirror_pairs": model.network.mirror_pairs,
        "trained_classes": model.network.class_count,
        "variants": model.network.variants,
        "examples": model.examples.names if model.examples else [],
        "skeleton": skeleton.JOINTS,
        "trained_on": model.training_profile,
        "calibration": model.calibration,
        "unknown": model.unknown_rule,
        "terms": model.terms,
    }
    record_text = json.dumps(record)
    metadata = {_RECORD_KEY: record_text, _CHECKSUM_KEY: _compute_checksum(record_text, arrays)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_model(path: epath.Path) -> ModelBundle:
    """Reads the model file at `path`.

    Raises:
      SslrError: if it is damaged, from another program or a newer release, or needs a plug-in that is not registered.
    """
    record, arrays = _read_record_and_arrays(path)
    with wrap_read_errors(path):
        settings, tree = load_stored_settings(record["config"]), traverse_util.unflatten_dict(arrays, sep="/")
        network = settings.create_network(record["trained_classes"], record["mirror_pairs"])
        examples = None
        if record["examples"]:
            examples = TaughtExamples(record["examples"], tree["examples"]["classes"], tree["examples"]["embeddings"])
        return ModelBundle(
            path=path,
            network=dataclasses.replace(network, variants=tuple(record["variants"])),
            params=tree["weights"],
            glosses=record["glosses"],
            training_profile=record["trained_on"],
            seen_clips=tree["seen_clips"],
            layout=settings.data.layout,
            calibration=record["calibration"],
            unknown_rule=record["unknown"],
            terms=tuple(record["terms"]),
            examples=examples,
        )


def _get_prediction_config(model: ModelBundle) -> dict[str, Any]:
    """Returns the settings to store. Prediction applies no augmentation, so the file names no plug-in for one."""
    config, builtin_names = model.network.get_settings(), get_builtin_specs().keys() - {"augment.operations"}
    config["augment"] = {name: value for name, value in config["augment"].items() if f"augment.{name}" in builtin_names}
    return config | {"data": {"layout": model.layout}}


def _read_record_and_arrays(path: epath.Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the record in today's format, and the arrays. Both have passed the checksum."""
    with wrap_parser_errors(path):
        if path.stat().length > _MAX_FILE_BYTES:
            raise SslrError("it is larger than any model of ours (2 GB). Give a run's model.safetensors.")
        content = path.read_bytes()
        # The library reads metadata only from a local file. The format starts with the length of its JSON header.
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
        if _RECORD_KEY not in metadata:
            raise SslrError("it holds the weights of another program. Give a run's model.safetensors.")
        record = json.loads(metadata[_RECORD_KEY])
        if (version := record["format_version"]) > FORMAT_VERSION:
            raise SslrError(
                f"it has model format {version}, expected at most {FORMAT_VERSION}. Upgrade sslr_jax to read it."
            )
        record, arrays = migrations.upgrade_model_record(record), safetensors.numpy.load(content)
    if _compute_checksum(metadata[_RECORD_KEY], arrays) != metadata.get(_CHECKSUM_KEY):
        raise SslrError(f"{path} is damaged: its checksum does not match. Copy it again.")
    return record, arrays


def _compute_checksum(record_text: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(record_text.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].data)
    return digest.hexdigest()
