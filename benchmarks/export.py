"""Measures an exported model's agreement with `predict`, its size and its speed. It needs an idle machine.

    python -m benchmarks.export MODEL DATA

The clips are wlasl100's held-out ones, clean and with each simulated corruption of `sslr_jax.synthesis.corruptions`.
"""

import dataclasses
import os
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or ONNX Runtime reports its use to Microsoft

import numpy as np
import onnxruntime

from benchmarks.common import create_parser, get_top1_glosses, measure_seconds, predict_clips
from sslr_jax import Clip, Recognizer, export_onnx
from sslr_jax.data.clip import CAMERA_FPS
from sslr_jax.export.onnx_file import convert_to_mediapipe
from sslr_jax.formatting import format_table
from sslr_jax.inference.predictions import STATUSES
from sslr_jax.synthesis.corruptions import CORRUPTIONS, NON_SIGNS, ClipEditor
from sslr_jax.testing import read_split_clips


def measure_agreement(model: Recognizer, session: onnxruntime.InferenceSession, clips: list[Clip]) -> list[str]:
    """Compares `session` with `model` on `clips`.

    Returns:
      The percentage of clips with the same status and gloss when `model` assumes the exported frame rate, the same
      when it uses each clip's rate, the mean frame count, and the milliseconds of `session` per clip.
    """
    feeds = [{"keypoints": convert_to_mediapipe(clip), "size": np.float32(clip.size)} for clip in clips]
    start_time = time.perf_counter()
    outputs = [session.run(None, feed) for feed in feeds]
    milliseconds_per_clip = 1000 * (time.perf_counter() - start_time) / len(clips)
    statuses = np.array([STATUSES[status] for _, status, _ in outputs])
    glosses = np.array(
        [model.glosses[probabilities.argmax()] if probabilities.any() else "" for probabilities, _, _ in outputs]
    )
    percents = []
    for inputs in ([dataclasses.replace(clip, fps=CAMERA_FPS) for clip in clips], clips):
        expected = predict_clips(model, inputs)
        agrees = (statuses == [prediction.status for prediction in expected]) & (glosses == get_top1_glosses(expected))
        percents.append(f"{100 * agrees.mean():.1f}")
    return [*percents, f"{np.mean(list(map(len, clips))):.0f}", f"{milliseconds_per_clip:.2f}"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    model = Recognizer.load(options.model)
    _, held_out_clips = read_split_clips(options.data / "wlasl100/manifest.csv")
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as directory:
        onnx_path = Path(directory, "model.onnx")
        seconds = measure_seconds(export_onnx, model, onnx_path)
        print(f"{onnx_path.stat().st_size / 1e6:.2f} MB, exported in {seconds:.0f} s")
        session = onnxruntime.InferenceSession(onnx_path, session_options)
    rng = np.random.default_rng(0)
    clip_sets = {
        name: [corruption(ClipEditor(clip, rng)) for _, clip in held_out_clips]
        for name, corruption in (CORRUPTIONS | NON_SIGNS).items()
    }
    clip_sets["all"] = [clip for clips in clip_sets.values() for clip in clips]
    rows = [(name, *measure_agreement(model, session, clips)) for name, clips in clip_sets.items()]
    print(format_table(("clips", "% the same at 30 fps", "at their own rate", "frames", "ms per clip"), rows))


if __name__ == "__main__":
    main()
