"""Small settings, ways to run the CLI, and writers of test datasets. `sslr_jax.testing` has the keypoint writers."""

import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path
from unittest import mock

import av
import numpy as np

from sslr_jax import Clip, cli, registry, runtime
from sslr_jax.config.resolved import Settings
from sslr_jax.data import skeleton
from sslr_jax.data.sources import synthetic
from sslr_jax.data.tables import read_table
from sslr_jax.testing import write_clip, write_table

TINY_OVERRIDES = {
    "data.path": "synthetic:4x15",
    "data.labeled_fraction": 0.3,
    "model.width": 24,
    "model.hidden": 24,
    "input.frames": 8,
    **{f"input.{name}": 0.0 for name in ("idle_hand", "hand_change", "hand_turn", "reach_change")},  # slow to compile
    "train.optimizer": "adam",
    "train.batch_size": 15,  # odd, so that two devices need padding
    "train.steps": 60,
    "ssl.steps": 30,
    "ssl.cycles": 2,
}
TINY_SETTINGS = Settings().updated(TINY_OVERRIDES)
# For tests that compile a step of their own but do not depend on augmentation, which takes much of that time.
NO_AUGMENTATION = {"augment.operations": "", "augment.body_dropout": 0, "input.lead_in": 0, "input.non_signs": 0}
MUON_OVERRIDES = {"train.optimizer": "muon", "train.steps": 30, "ssl.cycles": 0}

_FPS = 25
_MILLISECOND = Fraction(1, 1000)


def format_config_flags(overrides):
    """Returns one `--config.KEY=VALUE` flag for each entry of `overrides`."""
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def enable_xla_optimization():
    """Returns a context for a full-size run, whose steps take longer than their compilation."""
    return mock.patch.dict(runtime.CPU_OPTIONS, xla_backend_optimization_level=3)


def unregister_plugins():
    """Leaves only the built-in extensions registered."""
    for source in registry.REGISTRIES:
        source._registrations = {name: entry for name, entry in source._registrations.items() if entry.is_builtin}
    registry._plugin_files.clear()


def run_sslr(*arguments):
    """Runs the CLI in this process, and returns its exit status."""
    return cli.main([str(argument) for argument in arguments])


def start_sslr(*arguments, device_count=2, **environment):
    """Starts `sslr` in a subprocess, or `python -m sslr_jax.main` if the first argument is a flag."""
    is_flag = str(arguments[0]).startswith("--")
    program = ["-m", "sslr_jax.main"] if is_flag else [Path(sys.executable).with_name("sslr")]
    command = [sys.executable, *program, *map(str, arguments)]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count), "JAX_PLATFORMS": "cpu"} | environment
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def make_synthetic_recording(glosses, rest_seconds=1.0):
    """Returns a 25 fps recording of the synthetic signs `glosses`, and their times [signs, 2] in seconds.

    The hands are out of view for `rest_seconds` between signs.
    """
    parts, times = [], []
    padding_count = round(_FPS / 2 * rest_seconds)
    for take, gloss in enumerate(glosses):
        sign = synthetic.generate_clip(gloss, 12 * take)  # every twelfth take has the same signer
        indices = [0] * padding_count + list(range(len(sign))) + [-1] * padding_count
        start_index = sum(map(len, parts)) + padding_count
        times.append((start_index / _FPS, (start_index + len(sign)) / _FPS))
        parts.append(Clip(sign.points[indices], sign.mask[indices], sign.size, _FPS))
    return Clip.concatenate(parts), np.array(times)


def write_dataset(directory, glosses=("book", "drink", "go"), take_count=5):
    """Writes synthetic clips into one subdirectory per gloss, and returns the rows of their manifest."""
    splits = ("train", "train", "train", "val", "test")
    rows = [["path", "label", "split", "signer"]]
    for gloss_index, gloss in enumerate(glosses):
        for take in range(take_count):
            path = write_clip(synthetic.generate_clip(gloss_index, take), directory / f"g{gloss_index}" / str(take))
            rows.append([path.relative_to(directory).as_posix(), gloss, splits[take % 5], f"s{take % 5}"])
    return rows


def edit_table(path, edit_row):
    """Rewrites the table at `path` after `edit_row(index, row)` has mutated each row, which is a dict."""
    rows = [row for _, row in read_table(path, "path")]
    for index, row in enumerate(rows):
        edit_row(index, row)
    header = list(dict.fromkeys(name for row in rows for name in row))
    return write_table(path, [header, *([row.get(name, "") for name in header] for row in rows)])


def write_video(path, frames, timestamps_ms=None, rotation=0, mirrored=False):
    """Writes RGB `frames` as MPEG-4, at 25 fps unless `timestamps_ms` is given, and returns `path`.

    A player must rotate the frames anticlockwise by `rotation` degrees, and then flip them if `mirrored`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", _FPS)
        codec = stream.codec_context
        codec.height, codec.width = frames[0].shape[:2]
        codec.bit_rate = 4_000_000
        codec.time_base = _MILLISECOND
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = 1000 // _FPS * index if timestamps_ms is None else timestamps_ms[index]
            frame.time_base = _MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def assert_same_joints(clip, expected, tolerance=2e-3):
    """Compares the arms and hands in shoulder widths from the neck, so that neither unit nor origin matters."""
    np.testing.assert_allclose(_normalize_arms(clip), _normalize_arms(expected), atol=tolerance)


def _normalize_arms(clip):
    shoulders, eyes = skeleton.get_pair_indices("shoulder"), skeleton.get_pair_indices("eye")
    points = np.where(clip.mask[..., None], clip.points[..., :2], np.nan)
    points = points - points[:, shoulders].mean(1, keepdims=True)
    scale = (2 * np.nanmean(np.abs(points[:, shoulders, 0])), 1.5 * np.nanmean(np.abs(points[:, eyes, 1])))
    return points[:, skeleton.JOINT_INDEX["left_shoulder"] :] / scale
