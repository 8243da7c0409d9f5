"""Tables and JSON with named points, written from a synthetic clip."""

import json
import re

import numpy as np
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from sslr_jax import SslrError, read_clip
from sslr_jax.data.formats import estimators
from sslr_jax.data.sources import synthetic
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.testing import convert_to_array, write_clip, write_table
from tests.helpers import assert_same_joints

CLIP = synthetic.generate_clip(1, 0)
FRAMES = range(len(CLIP))
MEDIAPIPE_POINTS = convert_to_array(CLIP, "75").astype(float)
COCO_POINTS = convert_to_array(CLIP, "133").astype(float)
PARTS = dict(zip(("pose", "left_hand", "right_hand"), np.split(MEDIAPIPE_POINTS, [33, 54], 1), strict=True))
HAND_POINT_NAMES = ["WRIST", "THUMB_CMC", "THUMB_MCP", "THUMB_IP", "THUMB_TIP"] + [
    f"{finger}_{joint}"
    for finger in ("INDEX_FINGER", "MIDDLE_FINGER", "RING_FINGER", "PINKY")
    for joint in ("MCP", "PIP", "DIP", "TIP")
]


def format_joint_column(part, point, axis):
    if part == "pose":
        return f"{estimators.MEDIAPIPE_BODY_POINTS[point].upper()}_{axis}"
    return f"{part}_{HAND_POINT_NAMES[point]}_{axis}"


COLUMN_FORMATTERS = {
    "part first": lambda part, point, axis: f"{part}_{point}_{axis}",
    "axis first": lambda part, point, axis: f"{axis}_{part}_{point}",
    "short, from 1": lambda part, point, axis: f"{part[0] + 'h' if '_' in part else part}_{axis.upper()}{point + 1}",
    "numbered": lambda part, point, axis: f"{axis}{point + {'pose': 42, 'left_hand': 0, 'right_hand': 21}[part]}",
    "joint names": format_joint_column,
}


def build_wide_columns(naming="part first"):
    return {"frame": list(FRAMES)} | {
        COLUMN_FORMATTERS[naming](part, point, axis): values[:, point, axis_index].tolist()
        for part, values in PARTS.items()
        for point in range(values.shape[1])
        for axis_index, axis in enumerate("xyz")
    }


def write_columns(path, columns, **dialect):
    if path.suffix == ".parquet":
        parquet.write_table(pyarrow.table(columns), path)
        return path
    return write_table(path, [list(columns), *zip(*columns.values(), strict=True)], **dialect)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("naming", COLUMN_FORMATTERS)
def test_read_clip_reads_wide_table(tmp_path, naming, suffix):
    assert_same_joints(read_clip(write_columns(tmp_path / f"a{suffix}", build_wide_columns(naming))), CLIP)


def test_read_clip_reads_table_with_decimal_commas_and_empty_cells(tmp_path):
    columns = build_wide_columns()
    cells = {name: [str(value or "").replace(".", ",") for value in values] for name, values in columns.items()}
    assert_same_joints(read_clip(write_columns(tmp_path / "a.csv", cells | {"frame": FRAMES}, delimiter=";")), CLIP)


def test_read_clip_reads_table_without_header(tmp_path):
    np.savetxt(tmp_path / "a.csv", convert_to_array(CLIP, "258"), delimiter=",")
    assert_same_joints(read_clip(tmp_path / "a.csv"), CLIP)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_read_clip_reads_long_table_that_omits_missing_points(tmp_path, suffix):
    rows = [
        (frame, part, point, *values[frame, point, :2])
        for frame in FRAMES
        for part, values in PARTS.items()
        for point in range(values.shape[1])
        if values[frame].any()
    ]
    columns = dict(zip(("Frame", "part", "landmark_id", "X", "Y"), zip(*rows, strict=True), strict=True))
    assert_same_joints(read_clip(write_columns(tmp_path / f"a{suffix}", columns)), CLIP)


def test_open_dataset_splits_table_into_labeled_clips(tmp_path):
    columns = {name: 3 * values for name, values in build_wide_columns().items()}
    columns["Gloss"] = [gloss for gloss in ("go", "go", "eat") for _ in FRAMES]
    dataset = open_dataset(str(write_columns(tmp_path / "all.csv", columns)))
    assert list(dataset.gloss) == ["go", "go", "eat"]
    assert_same_joints(dataset.clips.get_clip(1), CLIP)


def build_landmarks(part, frame):
    points = PARTS[part][frame]
    return [dict(zip("xyz", point, strict=True)) for point in points.tolist()] if points.any() else []


def build_detected_hands(frame):
    return [hand for part in ("right_hand", "left_hand") if (hand := build_landmarks(part, frame))]


def build_mmpose_instance(frame, offset=0):
    values = COCO_POINTS[frame]
    return {
        "keypoints": (values[:, :2] + offset * values[:, 2:]).tolist(),
        "keypoint_scores": values[:, 2].tolist(),
        "bbox": [[0, 0, 9, 9]],
    }


RECORD_BUILDERS = {
    "nested lists": lambda: MEDIAPIPE_POINTS.tolist(),
    "flat lists": lambda: convert_to_array(CLIP, "258").tolist(),
    "under a key": lambda: {"fps": 25, "keypoints": MEDIAPIPE_POINTS.tolist()},
    "a list per part": lambda: {
        part: [points.tolist() if points.any() else None for points in values] for part, values in PARTS.items()
    },
    "parts per frame": lambda: {"frames": [{part: PARTS[part][frame].tolist() for part in PARTS} for frame in FRAMES]},
    "MediaPipe": lambda: [
        {"poseLandmarks": build_landmarks("pose", frame), "poseWorldLandmarks": build_landmarks("pose", 0)}
        | {f"{side}HandLandmarks": build_landmarks(f"{side}_hand", frame) for side in ("left", "right")}
        for frame in FRAMES
    ],
    "MediaPipe Tasks": lambda: [
        {"pose_landmarks": [build_landmarks("pose", frame)], "hand_landmarks": build_detected_hands(frame)}
        for frame in FRAMES
    ],
    "an object per hand": lambda: [
        {
            "pose": build_landmarks("pose", frame),
            "hands": [{"score": 1, "landmarks": hand} for hand in build_detected_hands(frame)],
        }
        for frame in FRAMES
    ],
    "keyed by frame": lambda: {str(frame): MEDIAPIPE_POINTS[frame].tolist() for frame in reversed(FRAMES)},
    "MMPose's predictions": lambda: [{"predictions": [[build_mmpose_instance(frame)]]} for frame in FRAMES],
    "MMPose, with a second person": lambda: [
        {"frame_id": frame, "instances": [build_mmpose_instance(0, 900), build_mmpose_instance(frame)]}
        for frame in FRAMES
    ],
}


@pytest.mark.parametrize("structure", RECORD_BUILDERS)
def test_read_clip_reads_json_as_one_file_and_as_file_per_frame(tmp_path, structure):
    record = RECORD_BUILDERS[structure]()
    (tmp_path / "a.json").write_text(json.dumps(record))
    assert_same_joints(read_clip(tmp_path / "a.json"), CLIP)
    assert len(open_dataset(str(tmp_path))) == 1
    if isinstance(record, list):
        (tmp_path / "frames").mkdir()
        for index, frame in enumerate(record):
            (tmp_path / f"frames/{index}.json").write_text(json.dumps(frame))
        assert_same_joints(read_clip(tmp_path / "frames"), CLIP)


@pytest.mark.parametrize("content", ['{"book": 0}', "[]", '["a", "b"]', "7", '[{"a": [1]}]', "[[1, 2], [3]]"])
def test_read_clip_reports_unknown_structure_for_other_json(tmp_path, content):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(SslrError, match=r"a\.json: .*(unknown structure|no frames)"):
        read_clip(tmp_path / "a.json")


def test_read_clip_lists_columns_of_table_without_points(tmp_path):
    with pytest.raises(SslrError, match=r"none of its columns \(a, b\) names a point"):
        read_clip(write_columns(tmp_path / "a.parquet", {"a": [1], "b": [2]}))


def test_read_clip_rejects_coordinate_lists_of_different_lengths(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"hand1_x": [[0.5] * 21] * 4, "hand1_y": [[0.5] * 21] * 3}))
    with pytest.raises(SslrError, match="differ in length"):
        read_clip(tmp_path / "a.json")


@settings(max_examples=60)
@given(st.sampled_from(["pose", "258", "kaggle", "include", "spoter"]), st.randoms(use_true_random=False))
def test_read_clip_returns_finite_points_or_names_file_when_bytes_are_corrupted(tmp_path_factory, layout, random):
    path = write_clip(CLIP, tmp_path_factory.mktemp("fuzz") / "a", layout)
    data = bytearray(path.read_bytes())
    for _ in range(3):
        data[random.randrange(random.choice([200, len(data)]))] = random.randrange(256)
    path.write_bytes(data)
    try:
        clip = read_clip(path)
    except SslrError as error:
        message = str(error)
    else:
        assert np.isfinite(clip.points).all()
        return
    assert path.name in message
    assert not re.search(r"[A-Z]\w+Error", message)
