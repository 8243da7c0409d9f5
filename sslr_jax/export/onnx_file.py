"""Writes a model's ONNX file, after verifying that it gives the results of `predict`."""

import dataclasses
import json
import os
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime

from sslr_jax.data import limits
from sslr_jax.data.assembly import assemble_clip, get_joint_columns
from sslr_jax.data.clip import CAMERA_FPS, Clip
from sslr_jax.data.formats.estimators import MEDIAPIPE_75
from sslr_jax.data.sources import synthetic
from sslr_jax.errors import SslrError, check_path
from sslr_jax.export.graph import predict_clip
from sslr_jax.export.translator.interpreter import translate_to_onnx
from sslr_jax.files import write_atomically
from sslr_jax.inference.predictions import STATUSES
from sslr_jax.inference.recognizer import Recognizer
from sslr_jax.storage.model_file import ModelBundle

# The file's schema, with the keys in `_build_metadata`. Users' programs depend on these names and on their order.
FORMAT_VERSION = 1
_KEYPOINTS_INPUT = "keypoints"
_SIZE_INPUT = "size"
_OUTPUT_NAMES = ("probabilities", "status", "embedding")
_DESCRIPTION = (
    "Classifies one sign. `keypoints` are MediaPipe's 33 body points, then the left and the right hand's 21, as "
    "fractions of the image, with NaN or zeros where missing. `size` is the image's width and height. The metadata "
    "lists the glosses in the order of `probabilities`, the names of `status`, and the expected frames per second."
)

_TOLERANCE = 2e-3  # absolute, of a probability and of an element of the embedding
_VERIFICATION_IMAGE_SIZE = (640, 480)
_PATH_REMEDY = "Give a name that ends in .onnx."


def export_onnx(
    model: str | os.PathLike[str] | Recognizer,
    path: str | os.PathLike[str],
    *,
    fps: float = CAMERA_FPS,
) -> None:
    """Writes one file that classifies the sign in MediaPipe's landmarks, as `Recognizer.predict` does.

    Args:
      model: a `Recognizer`, or what `Recognizer.load` takes.
      path: the file to write, such as `model.onnx`.
      fps: the frames per second of the clips that the file will be given.

    Raises:
      SslrError: if an argument is invalid, the model cannot read MediaPipe's landmarks, or the exported graph
        disagrees with the model. No file is written then.
    """
    check_path("path", path, _PATH_REMEDY)
    output_path = Path(os.path.expanduser(path))
    if output_path.suffix.lower() != ".onnx":
        raise SslrError(f"The output path is {output_path}. {_PATH_REMEDY}")
    limits.check_fps(fps)
    source = model if isinstance(model, Recognizer) else Recognizer.load(model)
    source.require_keypoints()
    recognizer = Recognizer(_set_float32_precision(source.model), None, source.decoder.threshold)
    verification_inputs = _generate_verification_inputs()
    prediction = next(recognizer.predict_lazily([_convert_to_clip(verification_inputs[0], fps)]))
    if prediction.status == "error":
        raise SslrError(f"{source.model.path} cannot take MediaPipe's points. {prediction.message}")
    content = _build_onnx_model(recognizer, float(fps)).SerializeToString()
    _verify_export(content, recognizer, verification_inputs, fps)
    write_atomically(output_path, content)


def convert_to_mediapipe(clip: Clip) -> np.ndarray:
    """Returns `clip` as the file's input `keypoints`: float32 [frames, 75, 3], with NaN where missing."""
    joints, columns = get_joint_columns(MEDIAPIPE_75)
    keypoints = np.full((len(clip), len(MEDIAPIPE_75), 3), np.nan, np.float32)
    keypoints[:, columns] = np.where(clip.mask[..., None], clip.points, np.nan)[:, joints]
    return keypoints


def _set_float32_precision(model: ModelBundle) -> ModelBundle:
    architecture = model.network.architecture
    settings = dataclasses.replace(architecture.settings, precision="float32")
    architecture = dataclasses.replace(architecture, settings=settings)
    return dataclasses.replace(model, network=dataclasses.replace(model.network, architecture=architecture))


def _build_onnx_model(recognizer: Recognizer, fps: float) -> onnx.ModelProto:
    def compute_outputs(keypoints: jax.Array, size: jax.Array) -> tuple[jax.Array, ...]:
        outputs = predict_clip(recognizer.model, recognizer.decoder, fps, keypoints, size)
        return outputs.probabilities, outputs.status_index, outputs.embedding  # in the order of `_OUTPUT_NAMES`

    keypoints_shape = jax.export.symbolic_shape(f"frames, {len(MEDIAPIPE_75)}, 3")
    inputs = {
        _KEYPOINTS_INPUT: jax.ShapeDtypeStruct(keypoints_shape, np.float32),
        _SIZE_INPUT: jax.ShapeDtypeStruct((2,), np.float32),
    }
    onnx_model = translate_to_onnx(compute_outputs, inputs, _OUTPUT_NAMES)
    onnx_model.producer_name = "sslr_jax"
    onnx_model.doc_string = _DESCRIPTION
    onnx.helper.set_model_props(onnx_model, _build_metadata(recognizer, fps))
    return onnx_model


def _build_metadata(recognizer: Recognizer, fps: float) -> dict[str, str]:
    """Returns the file's metadata, whose values are JSON."""
    metadata = {
        "format_version": FORMAT_VERSION,
        "glosses": recognizer.glosses,
        "statuses": STATUSES,
        "fps": fps,
        "terms": recognizer.model.terms,
    }
    return {key: json.dumps(value) for key, value in metadata.items()}


def _generate_verification_inputs() -> list[np.ndarray]:
    """Returns synthetic `keypoints`: three single signs, two signs with a gap between them, and an empty scene."""
    signs = [convert_to_mediapipe(synthetic.generate_clip(class_index, 0)) for class_index in range(3)]
    for sign in signs:
        sign[..., 2] = 0.1 * sign[..., 1]  # for a model that requires depth
    empty_scene = np.full((30, *signs[0].shape[1:]), np.nan, np.float32)
    return [*signs, np.concatenate([signs[0][:30], empty_scene, signs[1][:30]]), empty_scene]


def _convert_to_clip(keypoints: np.ndarray, fps: float) -> Clip:
    return assemble_clip(MEDIAPIPE_75, keypoints, size=_VERIFICATION_IMAGE_SIZE, fps=fps)


def _verify_export(content: bytes, recognizer: Recognizer, verification_inputs: list[np.ndarray], fps: float) -> None:
    """Raises `SslrError` unless the serialised ONNX model `content` agrees with `recognizer` on every input."""
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for keypoints in verification_inputs:
        inputs = {_KEYPOINTS_INPUT: keypoints, _SIZE_INPUT: np.float32(_VERIFICATION_IMAGE_SIZE)}
        probabilities, status_index, embedding = session.run(None, inputs)
        clip = _convert_to_clip(keypoints, fps)
        expected = recognizer.predict(clip)
        differences = [
            probability - probabilities[recognizer.glosses.index(gloss)] for gloss, probability in expected.predictions
        ]
        differences += list(np.nan_to_num(recognizer.embed(clip)) - embedding)
        max_difference = np.abs(differences).max()
        if STATUSES[status_index] != expected.status or not max_difference < _TOLERANCE:
            raise SslrError(
                f"The export of {recognizer.model.path} disagrees with the model, so nothing was written: its status "
                f"is {STATUSES[status_index]!r}, expected {expected.status!r}, and its values differ by "
                f"{max_difference:.2g}, expected less than {_TOLERANCE}. Please report this, naming JAX "
                f"{jax.__version__} and ONNX Runtime {onnxruntime.__version__}."
            )
