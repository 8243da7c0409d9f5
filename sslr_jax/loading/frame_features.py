"""Computes an ImageNet ResNet-50's features for the frames of videos, and caches them per clip."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from sslr_jax import checksums
from sslr_jax.data import sources
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.labels import normalize_label
from sslr_jax.data.read_options import Crop
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.errors import SslrError, wrap_parser_errors, wrap_read_errors
from sslr_jax.files import compute_fingerprint, get_cache_directory, get_file_stamps, open_atomic_path, trim_cache
from sslr_jax.loading.clip_sources import ClipSource, get_source_name, to_clip_reference
from sslr_jax.logs import create_progress_bar
from sslr_jax.models.resnet import ResNet50, fold_batch_norms
from sslr_jax.settings import DataSettings
from sslr_jax.video import decoding

_IMAGE_SIDE_PIXELS = 224
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
_BATCH_SIZE = 4
_CACHE_NAME = "frame-features"
_MAX_CACHE_BYTES = 10 << 30


def load_resnet_params(model: str) -> dict[str, Any]:
    """Loads the params of `ResNet50`, with the batch normalisation folded into the convolutions.

    Args:
      model: the name of a Hugging Face model, or a directory that holds its `model.safetensors`.

    Raises:
      SslrError: if the file cannot be downloaded, or is damaged.
    """
    file = Path(model) / "model.safetensors"
    if not Path(model).is_dir():
        import huggingface_hub

        try:
            file = Path(huggingface_hub.hf_hub_download(model, file.name))
        except Exception as error:
            raise SslrError(
                f"Could not download {model}. Fetch its model.safetensors into a directory and "
                "pass --config.input.resnet=DIRECTORY."
            ) from error
    with wrap_parser_errors(file):
        tensors = load_file(file)
    with wrap_parser_errors(file, KeyError):  # a tensor is missing
        return fold_batch_norms(tensors)


class FrameFeatureReader:
    """A `ClipReader` that converts videos to ResNet features.

    Args:
      model: the ResNet, as `load_resnet_params` takes it.
      max_frames: the maximum number of evenly spaced frames per clip. Only these are passed through the ResNet.
      crop: the region of each frame to use; None for the whole frame.
    """

    def __init__(self, model: str, max_frames: int, crop: Crop | None) -> None:
        self._model = model
        self._max_frames = max_frames
        self._crop = crop
        self._apply_resnet = jax.jit(ResNet50().apply)

    @functools.cached_property
    def _variables(self) -> dict[str, Any]:
        return {"params": jax.device_put(load_resnet_params(self._model))}

    def read_clip(self, source: ClipSource) -> np.ndarray:
        """Returns the features [frames, 2048] of the video `source`."""
        reference = to_clip_reference(source)
        if reference is None or (reference.path.exists() and not file_kinds.is_video(reference.path)):
            raise SslrError(
                f"{get_source_name(source) or 'The clip'} is not a video. A ResNet model reads pixels, not keypoints. "
                "Give the path of a video."
            )
        with wrap_read_errors(reference.path):
            # The whole frame is resized to a square, since ImageNet's centre crop would cut off hands.
            frames = decoding.iterate_clip_frames(reference.path, reference.start, reference.end, self._crop)
            images = [Image.fromarray(frame.pixels).resize((_IMAGE_SIDE_PIXELS,) * 2) for frame in frames]
        frame_indices = np.linspace(0, len(images) - 1, min(len(images), self._max_frames)).round().astype(int)
        features = []
        for batch_indices in np.resize(frame_indices, (math.ceil(len(frame_indices) / _BATCH_SIZE), _BATCH_SIZE)):
            pixels = np.stack([np.asarray(images[index], np.float32) for index in batch_indices]) / 255
            features.append(self._apply_resnet(self._variables, (pixels - _IMAGENET_MEAN) / _IMAGENET_STD))
        return np.concatenate(features)[: len(frame_indices)]

    def choose_thread_count(self, sources: Sequence[ClipSource]) -> int:
        """Returns 1 for any `sources`, since the ResNet uses every core."""
        return 1

    def build_clip_set(self, clips: Sequence[np.ndarray]) -> ClipSet:
        """Packs `clips`, each of shape [frames, 2048], into a `ClipSet`."""
        return ClipSet.from_features(clips)

    def open_dataset(self, data: DataSettings) -> Dataset:
        """Opens the videos that `data` names as features. If `data.glosses` is set, other glosses are skipped."""
        index = sources.list_source(
            sources.resolve_source(data), prefer_video=True, label_options=sources.get_label_options(data)
        )
        selected_glosses = set(map(normalize_label, data.glosses))
        trim_cache(get_cache_directory(_CACHE_NAME), _MAX_CACHE_BYTES)
        references = [reference for reference in index.entries if normalize_label(reference.gloss) in selected_glosses]
        references = references or index.entries
        progress_bar = create_progress_bar(references, "ResNet", unit="clip")
        return Dataset(
            clips=self.build_clip_set([self._load_cached_features(reference) for reference in progress_bar]),
            name=np.array([reference.name for reference in references], object),
            gloss=np.array([reference.gloss for reference in references], object),
            split=np.array([reference.split for reference in references], object),
            signer=np.array([reference.signer for reference in references], object),
            glosses=index.glosses,
            notes=index.notes,
            corpus=index.corpus,
        )

    def _load_cached_features(self, reference: ClipReference) -> np.ndarray:
        key = compute_fingerprint(reference.name, get_file_stamps([reference.path]), self._model, self._max_frames)
        file = get_cache_directory(_CACHE_NAME) / f"{key}.npy"
        if checksums.is_intact(file):
            return np.load(file)
        features = self.read_clip(reference)
        with open_atomic_path(file) as temporary_path, temporary_path.open("wb") as stream:
            np.save(stream, features)
        checksums.write_checksum(file)
        return features
