"""Exports a model as one ONNX file, which runs without JAX or this package."""

import importlib.util
import os

from sslr_jax.errors import SslrError

# ONNX Runtime sends telemetry to Microsoft unless this is set before its import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
    raise SslrError("Exporting needs onnx and onnxruntime. In this project's directory, run: pip install '.[export]'")
