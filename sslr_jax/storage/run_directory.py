"""The directory of one run: its settings, checkpoints, results and model file."""

import contextlib
import dataclasses
import io
import json
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from sslr_jax import migrations
from sslr_jax.config.resolved import Settings, load_stored_settings
from sslr_jax.data import skeleton
from sslr_jax.data.clip_set import ClipProfile
from sslr_jax.data.sources import make_path_absolute
from sslr_jax.errors import SslrError, check_path, wrap_parser_errors, wrap_read_errors
from sslr_jax.files import check_utf8_path, lock_directory, write_atomically
from sslr_jax.network import Params
from sslr_jax.options import SettingValue
from sslr_jax.storage import base_model
from sslr_jax.storage.model_file import ModelBundle, read_model
from sslr_jax.storage.results import Calibration, Results, UnknownRule

FORMAT_VERSION = 2
_RECORDED_LIBRARIES = ("sslr_jax", "jax", "flax", "optax", "orbax-checkpoint")
# A run may be resumed with other values of these, since they change no result.
_MUTABLE_SETTINGS = ("train.checkpoint_seconds", "data.prepared_dir")
_OCCUPIED_REMEDY = "Choose another --workdir, or delete that directory."


@dataclasses.dataclass(frozen=True)
class RunInfo:
    """What a run fixes before its first step. `run.json` stores it.

    Attributes:
      settings: every value that the run uses.
      choices: those that its user chose, by which the same command finds the run again.
      glosses: the model's classes in order.
      mirror_pairs: the classes that are each other's mirror image.
      data_fingerprint: changes when the clips or their roles do.
      training_profile: what the training clips held.
      terms: of use, from the data and from the model that the run started from.
    """

    settings: Settings
    choices: dict[str, SettingValue]
    glosses: list[str]
    mirror_pairs: tuple[tuple[int, int], ...]
    data_fingerprint: str
    training_profile: ClipProfile
    terms: tuple[str, ...]

    def build_model(
        self,
        path: epath.Path,
        params: Params,
        seen_clips: tuple[np.ndarray, np.ndarray],
        calibration: Calibration | None,
        unknown_rule: UnknownRule | None,
    ) -> ModelBundle:
        """Returns the run's model. `seen_clips` is as `RunDirectory.read_seen_clips` returns it."""
        return ModelBundle(
            path=path,
            network=self.settings.create_network(len(self.glosses), self.mirror_pairs),
            params=params,
            glosses=self.glosses,
            training_profile=self.training_profile,
            seen_clips=np.concatenate(seen_clips),
            layout=self.settings.data.layout,
            calibration=calibration,
            unknown_rule=unknown_rule,
            terms=self.terms,
        )


class RunDirectory:
    """The local or `gs://` directory at `path`, which need not exist yet."""

    def __init__(self, path: epath.PathLike) -> None:
        self.path = make_path_absolute(path)
        self.checkpoint_directory = self.path / "checkpoints"
        self.model_file = self.path / "model.safetensors"

    @property
    def has_started(self) -> bool:
        """Whether a run has written its `run.json` here."""
        return (self.path / "run.json").exists()

    def read_info(self) -> RunInfo:
        """Reads `run.json`, or raises `SslrError` if it is missing, damaged or too new."""
        if not self.has_started:
            raise SslrError(
                f"{self.path} is not a run directory: it has no run.json. Give the --workdir of a training run."
            )
        path, record = self.path / "run.json", self._read_json("run.json")
        with wrap_parser_errors(path):
            if (version := record["format_version"]) > FORMAT_VERSION:
                raise SslrError(
                    f"it has run format {version}, expected at most {FORMAT_VERSION}. Upgrade sslr_jax to read it."
                )
            record = migrations.upgrade_run_record(record)
            config, glosses, terms = dict(record["config"]), record["glosses"], tuple(record["terms"])
            choices = {name: tuple(v) if isinstance(v, list) else v for name, v in record["choices"].items()}
            mirror_pairs = tuple((first, second) for first, second in record["mirror_pairs"])
            data_fingerprint, training_profile = record["data_fingerprint"], record["trained_on"]
        with wrap_read_errors(path):
            settings = load_stored_settings(config)
        return RunInfo(settings, choices, glosses, mirror_pairs, data_fingerprint, training_profile, terms)

    def write_info(self, info: RunInfo, seen_clips: tuple[np.ndarray, np.ndarray]) -> None:
        """Writes `run.json`, and `seen_clips` as `read_seen_clips` returns them.

        A run that has started keeps its own of both. Its record is written again, to have its new checkpoints' format.
        """
        if self.has_started:
            info = self.read_info()
        else:
            buffer = io.BytesIO()
            np.savez(buffer, own=seen_clips[0], source=seen_clips[1])
            self.write_file("seen_clips.npz", buffer.getvalue())
        distributions = (item for name in _RECORDED_LIBRARIES for item in metadata.distributions(name=name))
        record = {
            "format_version": FORMAT_VERSION,
            "config": info.settings.to_nested_dict(),
            "choices": info.choices,
            "glosses": info.glosses,
            "mirror_pairs": info.mirror_pairs,
            "skeleton": skeleton.JOINTS,
            "data_fingerprint": info.data_fingerprint,
            "trained_on": info.training_profile,
            "terms": info.terms,
            "backend": jax.default_backend(),
            "versions": {distribution.name: distribution.version for distribution in distributions},
        }
        self.write_json("run.json", record)

    def resolve_settings(self, requested: Settings) -> Settings:
        """Returns the settings to train with here. A run that has started keeps its own, whatever today's defaults are.

        Raises:
          SslrError: if the directory holds anything but the `requested` run.
        """
        check_utf8_path(self.path)
        if not self.has_started:
            if self.path.exists() and not self.path.is_dir():
                raise SslrError(f"{self.path} is a file, expected a directory. Choose another --workdir.")
            output_names = ("checkpoints", "results.json", "pseudo_labels.csv", self.model_file.name)
            if any((self.path / name).exists() for name in output_names):
                raise SslrError(f"{self.path} holds results that are not from sslr_jax. {_OCCUPIED_REMEDY}")
            return requested
        stored = self.read_info()
        old_values, new_values = stored.settings.to_flat_dict(), requested.to_flat_dict()
        chosen_names = (requested.get_explicit_values().keys() | stored.choices.keys()) - set(_MUTABLE_SETTINGS)
        differences = [
            f"{name} was {old_values.get(name)!r}, is {value!r}"
            for name, value in new_values.items()
            if name in chosen_names and value not in (old_values.get(name), stored.choices.get(name))
        ]
        if differences:
            raise SslrError(
                f"{self.path} holds a run with another config ({'; '.join(differences[:4])}). {_OCCUPIED_REMEDY}"
            )
        return stored.settings.updated({name: new_values[name] for name in _MUTABLE_SETTINGS})

    def acquire_lock(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context that keeps a second process from training here. A bucket cannot be locked."""
        if "://" in str(self.path):
            return contextlib.nullcontext()
        message = f"Another process is training in {self.path}. Wait, or choose another --workdir."
        return lock_directory(Path(self.path), message)

    def check_data(self, data_fingerprint: str) -> None:
        """Raises `SslrError` if a run has started here on data with another `data_fingerprint`."""
        if self.has_started and (stored := self.read_info()).data_fingerprint != data_fingerprint:
            data_path = stored.settings.data.path
            raise SslrError(f"{self.path} holds a run on data that has changed since ({data_path}). {_OCCUPIED_REMEDY}")

    def read_seen_clips(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the hashes of the clips that this run trained on, and of those that its sources did."""
        path = self.path / "seen_clips.npz"
        with wrap_parser_errors(path), np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as arrays:
            return arrays["own"].ravel(), arrays["source"].ravel()  # the arrays may have a row per clip

    def read_results(self) -> Results | None:
        """Reads `results.json`, or returns None if the run has not finished."""
        return self._read_json("results.json") if (self.path / "results.json").exists() else None

    def build_model(
        self, params: Params, calibration: Calibration | None, unknown_rule: UnknownRule | None
    ) -> ModelBundle:
        """Returns the model of the stored run, with these `params`, `calibration` and `unknown_rule`."""
        return self.read_info().build_model(self.path, params, self.read_seen_clips(), calibration, unknown_rule)

    def restore_model(self) -> ModelBundle:
        """Returns the model of the latest checkpoint, whether or not the run has finished."""
        self.read_info()
        from sslr_jax.storage.checkpoints import restore_params  # Orbax takes most of a second to import

        params, results = restore_params(self.checkpoint_directory), self.read_results()
        if results is None:
            return self.build_model(params, None, None)
        return self.build_model(params, results["calibration"], results["unknown"])

    def write_json(self, name: str, record: Mapping[str, object]) -> None:
        """Writes `record` to the file `name` atomically."""
        self.write_file(name, json.dumps(record, indent=1, ensure_ascii=False).encode())

    def write_file(self, name: str, content: bytes) -> None:
        """Writes `content` to the file `name` atomically."""
        write_atomically(self.path / name, content)

    def _read_json(self, name: str) -> Any:
        path = self.path / name
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise SslrError(f"{path} is damaged. Restore it from a copy, or train again.") from error


def load_model(path: epath.PathLike) -> ModelBundle:
    """Loads the model at `path`: a model file, a run directory, or the word `base`."""
    check_path("model", path, "Give the path of a run directory or a model file, or the word base.")
    if base_model.is_base_model(path):
        return read_model(epath.Path(base_model.FILE))
    run = RunDirectory(path)
    if run.path.exists() and not run.path.is_dir():
        return read_model(run.path)
    if run.model_file.exists() and (not run.has_started or run.read_results()):
        return read_model(run.model_file)
    if not run.has_started:
        remedy = "Give the --workdir of a training run, a .safetensors file of ours, or the word base."
        raise SslrError(f"{run.path} is not a run directory or a model file. {remedy}")
    return run.restore_model()
