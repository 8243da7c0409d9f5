"""Isolated sign recognition from pose keypoints, for when labels are scarce."""

import importlib
from typing import TYPE_CHECKING, Any

from sslr_jax import source_stamp as source_stamp  # first, so that it records the sources before others are loaded

if TYPE_CHECKING:
    from sslr_jax.classifier import SignClassifier as SignClassifier
    from sslr_jax.config import load_settings as load_settings
    from sslr_jax.config.resolved import Settings as Settings
    from sslr_jax.custom_loop import create_module as create_module
    from sslr_jax.custom_loop import create_preprocess_fn as create_preprocess_fn
    from sslr_jax.custom_loop import load_arrays as load_arrays
    from sslr_jax.data.clip import Clip as Clip
    from sslr_jax.data.formats import read_clip as read_clip
    from sslr_jax.errors import SslrError as SslrError
    from sslr_jax.export.onnx_file import export_onnx as export_onnx
    from sslr_jax.inference.predictions import Prediction as Prediction
    from sslr_jax.inference.predictions import Sign as Sign
    from sslr_jax.inference.recognizer import Recognizer as Recognizer
    from sslr_jax.registry import list_augmentations as list_augmentations
    from sslr_jax.registry import list_models as list_models
    from sslr_jax.registry import list_ssl_algorithms as list_ssl_algorithms
    from sslr_jax.registry import register_augmentation as register_augmentation
    from sslr_jax.registry import register_model as register_model
    from sslr_jax.registry import register_ssl_algorithm as register_ssl_algorithm
    from sslr_jax.rng import Rng as Rng
    from sslr_jax.studies.study import Study as Study
    from sslr_jax.training.callbacks import Callback as Callback
    from sslr_jax.training.run import train as train

__version__ = "0.1.0"

# The public names. Each is imported on first use, so that `sslr --help` does not load JAX.
_MODULES = {
    "Callback": "training.callbacks",
    "Clip": "data.clip",
    "Prediction": "inference.predictions",
    "Recognizer": "inference.recognizer",
    "Rng": "rng",
    "Settings": "config.resolved",
    "Sign": "inference.predictions",
    "SignClassifier": "classifier",
    "SslrError": "errors",
    "Study": "studies.study",
    "create_module": "custom_loop",
    "create_preprocess_fn": "custom_loop",
    "export_onnx": "export.onnx_file",
    "list_augmentations": "registry",
    "list_models": "registry",
    "list_ssl_algorithms": "registry",
    "load_arrays": "custom_loop",
    "load_settings": "config",
    "read_clip": "data.formats",
    "register_augmentation": "registry",
    "register_model": "registry",
    "register_ssl_algorithm": "registry",
    "train": "training.run",
}
__all__ = [name for name in _MODULES if name != "export_onnx"]  # which needs an extra


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sslr_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sslr_jax.{_MODULES[name]}"), name)
