"""Utilities that tests and benchmarks share, mainly writers of each keypoint layout.

The writers define their joint indices here and share none with the readers, so a round trip checks a reader's indices.
"""

import csv
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.clip import Clip
from sslr_jax.data.formats import pose as pose_file
from sslr_jax.data.formats import read_clip
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.storage.checkpoints import restore_params
from sslr_jax.storage.run_directory import RunDirectory

type LabeledClips = list[tuple[str, Clip]]  # pairs of a gloss and a clip

ARRAY_LAYOUTS = ("75", "75-hands-first", "543", "543-kaggle", "258", "1662", "138", "133")
LAYOUTS = (*ARRAY_LAYOUTS, "frames", "pose", "openpose", "kaggle", "include", "spoter")

_FLAT_LAYOUTS = ("258", "1662", "138")
_ARM_JOINTS = ["left_shoulder", "right_shoulder", "left_elbow", "right_elbow", "left_wrist", "right_wrist"]
_MEDIAPIPE_INDICES = {
    "nose": 0,
    "left_eye": 2,
    "right_eye": 5,
    "left_ear": 7,
    "right_ear": 8,
    "left_mouth": 9,
    "right_mouth": 10,
} | dict(zip(_ARM_JOINTS, range(11, 17), strict=True))
_COCO_JOINTS = ["nose", "left_eye", "right_eye", "left_ear", "right_ear", *_ARM_JOINTS]
_COCO_INDICES = dict(zip(_COCO_JOINTS, range(11), strict=True))
_OPENPOSE_INDICES = dict(zip(_COCO_JOINTS, [0, 16, 15, 18, 17, 5, 2, 6, 3, 7, 4], strict=True))


class _HolisticParts(NamedTuple):
    """MediaPipe Holistic's landmarks, each [frames, points, 3], with zeros where missing."""

    body: np.ndarray
    face: np.ndarray
    left_hand: np.ndarray
    right_hand: np.ndarray


def _scatter_joints(clip: Clip, indices: Mapping[str, int], point_count: int) -> np.ndarray:
    points = np.zeros((len(clip), point_count, 3), np.float32)
    for name, index in indices.items():
        points[:, index] = clip.points[:, skeleton.JOINT_INDEX[name]]
    return points


def _split_holistic_parts(clip: Clip) -> _HolisticParts:
    body = _scatter_joints(clip, _MEDIAPIPE_INDICES, 33)
    face = np.repeat(clip.points[:, :1], 468, 1) + np.linspace(0, 0.01, 468)[:, None] * clip.mask[:, :1, None]
    return _HolisticParts(body, face, clip.points[:, -42:-21], clip.points[:, -21:])


def _convert_to_scored_pixels(clip: Clip, points: np.ndarray) -> np.ndarray:
    """Returns [..., 3]: x and y in pixels, and a score of 0.9, or of 0 for a missing point."""
    return np.concatenate([points[..., :2] * clip.size, 0.9 * points[..., :1].astype(bool)], -1)


def convert_to_array(clip: Clip, layout: str) -> np.ndarray:
    """Converts a clip to an array.

    Args:
      clip: the clip to convert.
      layout: one of `ARRAY_LAYOUTS`, or `42` for the hands alone.

    Returns:
      float32 [frames, points, 3], or [frames, values] for the layouts `258`, `1662` and `138`. Missing points are 0.
    """
    body, face, left_hand, right_hand = _split_holistic_parts(clip)
    body_with_visibility = np.concatenate([body, np.ones_like(body[..., :1])], -1)
    coco_parts = (_scatter_joints(clip, _COCO_INDICES, 91), left_hand, right_hand)
    parts = {
        "75": [body, left_hand, right_hand],
        "75-hands-first": [left_hand, right_hand, body],
        "543": [body, face, left_hand, right_hand],
        "543-kaggle": [face, left_hand, body, right_hand],
        "258": [body_with_visibility, left_hand, right_hand],
        "1662": [body_with_visibility, face, left_hand, right_hand],
        "138": [left_hand, right_hand, body[:, [11, 12, 15, 16]]],
        "133": [_convert_to_scored_pixels(clip, part) for part in coco_parts],
        "42": [left_hand, right_hand],
    }[layout]
    if layout in _FLAT_LAYOUTS:
        parts = [part.reshape(len(clip), -1) for part in parts]
    return np.concatenate(parts, 1).astype(np.float32)


def write_spoter_csv(path: Path, clips: Sequence[Clip], labels: Sequence[object]) -> None:
    """Writes `clips` and their `labels` to `path` as a SPOTER table, which has one clip per row and y up."""
    joints_by_column = {name.replace("_e", "E").replace("_s", "S").replace("_w", "W"): name for name in _COCO_JOINTS}
    for side in ("left", "right"):
        joints_by_column[f"wrist_{side}"] = f"{side}_hand_root"
        for finger in ("thumb", "index", "middle", "ring", "little"):
            joints = ("CMC", "MP", "IP", "Tip") if finger == "thumb" else ("MCP", "PIP", "DIP", "Tip")
            for number, joint in enumerate(joints, 1):
                joints_by_column[f"{finger}{joint}_{side}"] = f"{side}_hand_{finger}_{number}"
    coordinate_columns = [f"{column}_{axis}" for column in joints_by_column for axis in "XY"]
    joint_indices = [skeleton.JOINT_INDEX[name] for name in joints_by_column.values()]
    rows: list[list[object]] = [[*coordinate_columns, "video_size_width", "video_size_height", "labels"]]
    for clip, label in zip(clips, labels, strict=True):
        points = np.where(clip.mask[..., None], clip.points[..., :2] * (1, -1) + (0, 1), 0).round(6)
        cells = [str(points[:, index, axis].tolist()) for index in joint_indices for axis in (0, 1)]
        rows.append([*cells, *clip.size, label])
    write_table(path, rows)


def _write_pose(path: Path, clip: Clip) -> None:
    points = convert_to_array(clip, "75")
    width, height = clip.size if min(clip.size) > 1 else (720 * clip.size[0], 720)
    points = np.where(points[..., :1] == 0, np.nan, points)
    pose_file.write_holistic(path, points, (round(width), round(height)), clip.fps)


def _write_frame_arrays(directory: Path, clip: Clip) -> None:
    directory.mkdir()
    for index, frame in enumerate(convert_to_array(clip, "1662")):
        np.save(directory / f"{index}.npy", frame)


def _write_openpose(directory: Path, clip: Clip) -> None:
    directory.mkdir()
    _, _, left_hand, right_hand = _split_holistic_parts(clip)
    parts = {"pose": _scatter_joints(clip, _OPENPOSE_INDICES, 25), "hand_left": left_hand, "hand_right": right_hand}
    for index in range(len(clip)):
        person = {
            f"{name}_keypoints_2d": _convert_to_scored_pixels(clip, part[index]).ravel().tolist()
            for name, part in parts.items()
        }
        (directory / f"clip_{index:012}_keypoints.json").write_text(json.dumps({"people": [person]}))


def _write_kaggle_parquet(path: Path, clip: Clip) -> None:
    from pyarrow import parquet, table

    body, face, left_hand, right_hand = _split_holistic_parts(clip)
    parts = {"face": face, "left_hand": left_hand, "pose": body, "right_hand": right_hand}
    points = np.concatenate(list(parts.values()), 1).reshape(-1, 3)
    columns = {
        "frame": np.repeat(np.arange(len(clip)) + 7, 543),  # Kaggle's frame numbers do not start at 0
        "type": [name for name, part in parts.items() for _ in range(part.shape[1])] * len(clip),
        "landmark_index": [index for part in parts.values() for index in range(part.shape[1])] * len(clip),
    }
    coordinates = dict(zip("xyz", np.where(points[:, :1] == 0, np.nan, points).T, strict=True))
    parquet.write_table(table(columns | coordinates), path)


def _write_include_json(path: Path, clip: Clip) -> None:
    body, _, left_hand, right_hand = _split_holistic_parts(clip)
    parts = {"pose": body, "hand1": right_hand, "hand2": left_hand}  # INCLUDE uses detection order, so swap the hands
    record = {
        f"{name}_{axis}": part[..., index].tolist() for name, part in parts.items() for index, axis in enumerate("xy")
    }
    path.write_text(json.dumps(record))


# The suffix and the writer of each layout that is not a single array.
_WRITERS: dict[str, tuple[str, Callable[[Path, Clip], None]]] = {
    "pose": (".pose", _write_pose),
    "frames": ("", _write_frame_arrays),
    "openpose": ("", _write_openpose),
    "kaggle": (".parquet", _write_kaggle_parquet),
    "include": (".json", _write_include_json),
    "spoter": (".csv", lambda path, clip: write_spoter_csv(path, [clip], [1])),
}


def write_clip(clip: Clip, stem: Path, layout: str = "pose") -> Path:
    """Writes a clip, and creates its parent directories.

    Args:
      clip: the clip to write.
      stem: the output path without a suffix.
      layout: one of `LAYOUTS`, or `42` for the hands alone.

    Returns:
      `stem` plus the layout's suffix. For `frames` and `openpose`, it is a directory with one file per frame.
    """
    stem.parent.mkdir(parents=True, exist_ok=True)
    suffix, write = _WRITERS.get(layout, (".npy", lambda path, clip: np.save(path, convert_to_array(clip, layout))))
    path = stem.with_name(stem.name + suffix)
    write(path, clip)
    return path


def write_table(path: Path, rows: Iterable[Iterable[object]], **dialect: Any) -> Path:
    """Writes `rows` to `path` as UTF-8 CSV with the `csv.writer` options `dialect`, and returns `path`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def read_split_clips(manifest_path: Path) -> tuple[LabeledClips, LabeledClips]:
    """Reads the training clips of `manifest_path`, and its validation and test clips pooled, each with its gloss."""
    train_clips: LabeledClips = []
    held_out_clips: LabeledClips = []
    for reference in read_manifest(manifest_path).entries:
        clips = train_clips if reference.split == "train" else held_out_clips
        clips.append((reference.gloss, read_clip(reference.path)))
    return train_clips, held_out_clips


def load_run_params(run_path: Path | str) -> Any:
    """Returns the network parameters of the latest checkpoint in the run directory `run_path`."""
    return restore_params(RunDirectory(run_path).checkpoint_directory)


def compute_max_difference(first: Any, second: Any) -> float:
    """Returns the largest absolute difference between `first` and `second`, two pytrees of the same structure."""
    return max(jax.tree.leaves(jax.tree.map(lambda left, right: float(np.abs(left - right).max()), first, second)))
