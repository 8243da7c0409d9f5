"""Layout detection and array files. The clips are synthetic unless a test's name says real."""

import re
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pose_format import Pose

from sslr_jax import SslrError, read_clip
from sslr_jax.data import skeleton
from sslr_jax.data.formats.arrays import ReadContext, convert_array
from sslr_jax.data.sources import synthetic
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.testing import convert_to_array, write_clip
from tests.helpers import assert_same_joints

CLIP = synthetic.generate_clip(1, 0)


def split_parts(clip):
    """Returns MediaPipe's body, left hand and right hand, each [frames, points, 3]."""
    return np.split(convert_to_array(clip, "75"), [33, 54], 1)


def save_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, value in datasets.items():
            file[name] = value.astype("S") if np.asarray(value).dtype.kind == "U" and np.ndim(value) else value


@st.composite
def draw_clip_and_array(draw):
    """Draws a clip, and its array with a random order of parts, values per point, scale, origin and fill value."""
    clip = synthetic.generate_clip(draw(st.integers(0, 99)), draw(st.integers(0, 99)))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    body, left, right = split_parts(clip)
    face = body[:, :1] + rng.normal(0, 0.02, (1, draw(st.sampled_from([0, 468, 478])), 3))
    is_flat = draw(st.booleans())
    widths = dict(zip(("body", "face", "hand"), draw(st.lists(st.integers(2, 4), min_size=3, max_size=3)), strict=True))
    scale, origin = draw(st.sampled_from([((1, 1), 0), ((640, 480), 0), ((5, 4), -2.1)]))
    fill_value = draw(st.sampled_from([0, np.nan, -1, -999, 0.5]))
    encoded_parts = []
    for part, kind in draw(st.permutations([(body, "body"), (face, "face"), (left, "hand"), (right, "hand")])):
        values = np.concatenate([part[..., :2] * scale + origin, rng.normal(0, 0.1, (*part.shape[:2], 2))], -1)
        values[~part.any(-1)] = fill_value if kind == "hand" else 0
        values = values[..., : widths[kind if is_flat else "body"]]
        encoded_parts.append(values.reshape(len(clip), -1) if is_flat else values)
    return clip, np.concatenate(encoded_parts, 1)


@settings(max_examples=150)
@given(draw_clip_and_array())
def test_convert_array_returns_same_joints_or_reports_ambiguity_for_any_layout(clip_and_array):
    clip, array = clip_and_array
    message = ""
    try:
        assert_same_joints(convert_array(array), clip)
    except SslrError as error:
        message = str(error)
    assert not message or re.search("could be .* --layout", message)


@pytest.mark.parametrize("shape", [(30, 258), (30, 42, 3), (30, 63), (30, 133, 3), (30, 138), (30, 1662)])
class TestArrayWithoutPerson:
    def test_convert_array_rejects_noise(self, shape):
        with pytest.raises(SslrError, match="do not look like a person"):
            convert_array(np.random.default_rng(0).random(shape))

    def test_convert_array_marks_all_joints_missing_for_constant(self, shape):
        assert not convert_array(np.ones(shape)).mask.any()


def test_convert_array_applies_layout_given_as_parts():
    body, left, right = split_parts(CLIP)
    array = np.concatenate([right, np.ones((len(CLIP), 5, 3)), body, left], 1)
    assert_same_joints(convert_array(array, ReadContext("right, skip5, body33:3, left")), CLIP)


def test_convert_array_lists_valid_parts_for_unknown_layout():
    with pytest.raises(SslrError, match=r"no layout 'legs'.*skipN"):
        convert_array(convert_to_array(CLIP, "75"), ReadContext("legs"))


@pytest.mark.parametrize(("scale", "tolerance"), [(1, 0.08), (12, 0.3)])
def test_convert_array_attaches_wrist_relative_hands(scale, tolerance):
    array = convert_to_array(CLIP, "75")
    for hand in (slice(33, 54), slice(54, 75)):
        array[:, hand] = scale * (array[:, hand] - array[:, hand][:, :1])
    assert_same_joints(convert_array(array), CLIP, tolerance=tolerance)


def test_convert_array_marks_hand_missing_when_its_score_is_low():
    array = convert_to_array(CLIP, "133")
    for hand in (array[:, 91:112], array[:, 112:]):
        is_missing = ~hand.any((1, 2))
        hand[is_missing] = array[len(CLIP) // 2, 112:] * (1, 1, 0) + (0, 90, 0.25)
    assert_same_joints(convert_array(array), CLIP)


def test_convert_array_keeps_points_of_swapped_hands_without_body():
    clip = convert_array(np.roll(convert_to_array(CLIP, "42"), 21, 1))
    assert clip.mask[:, skeleton.HANDS].sum() == CLIP.mask[:, skeleton.HANDS].sum()


def test_open_dataset_resolves_ambiguous_layout_from_other_clips(tmp_path):
    ambiguous = convert_to_array(CLIP, "75")
    ambiguous[:, 13:15, 1] = ambiguous[:, 11:13, 1] + 3.6 * np.ptp(ambiguous[0, 11:13, 0])  # implausibly low elbows
    noise = np.random.default_rng(0).random((9, 75, 3))
    (tmp_path / "a").mkdir()
    for index, array in enumerate([ambiguous, convert_to_array(CLIP, "75"), noise]):
        np.save(tmp_path / f"a/{index}.npy", array)
    with pytest.raises(SslrError, match="--layout"):
        read_clip(tmp_path / "a/0.npy")
    dataset = open_dataset(str(tmp_path), strict=False)
    assert [name[-5:] for name in dataset.name] == ["0.npy", "1.npy"]
    assert len(dataset.problems) == 1


@pytest.mark.parametrize(("file_name", "save_arrays"), [("a.npz", np.savez), ("a.h5", save_hdf5)])
def test_open_dataset_reads_named_arrays_with_metadata(tmp_path, file_name, save_arrays):
    body, left, right = split_parts(CLIP)
    for named_arrays in (
        {"keypoints": convert_to_array(CLIP, "258")[None], "frame_numbers": np.arange(len(CLIP))},
        {axis: convert_to_array(CLIP, "75")[..., index] for index, axis in enumerate("xy")},
        {
            "right_hand": right,
            "pose": body,
            "pose_world": body - 1,
            "left_hand": left,
            "left_hand_seen": np.ones((len(CLIP), 1)),
        },
        {"pose": body.reshape(len(CLIP), -1), "lh": left.reshape(len(CLIP), -1), "rh": right.reshape(len(CLIP), -1)},
    ):
        save_arrays(tmp_path / file_name, label="book", fps=30.0, **named_arrays)
        dataset = open_dataset(str(tmp_path))
        clip = dataset.clips.get_clip(0)
        assert dataset.glosses == ["book"]
        assert clip.fps == 30
        assert_same_joints(clip, CLIP)


@pytest.mark.parametrize(
    "labels",
    [np.array([1, 0, 1]), np.eye(2)[[1, 0, 1]], np.array(["1", "0", "1.0"])],
    ids=["integers", "one-hot", "strings"],
)
@pytest.mark.parametrize("file_format", ["npy", "npz", "h5"])
def test_open_dataset_reads_splits_from_x_and_y_arrays(tmp_path, labels, file_format):
    clips = np.stack([convert_to_array(synthetic.generate_clip(gloss, 0), "258")[:20] for gloss in range(3)])
    named_arrays = {"X_train": clips, "y_train": labels, "X_test": clips[:2], "y_test": labels[:2]}
    if file_format == "npy":
        for name, array in named_arrays.items():
            np.save(tmp_path / name, array)
    else:
        (np.savez if file_format == "npz" else save_hdf5)(tmp_path / f"all.{file_format}", **named_arrays)
    dataset = open_dataset(str(tmp_path))
    assert list(dataset.gloss) == ["1", "0", "1", "0", "1"]
    assert list(dataset.split) == ["test"] * 2 + ["train"] * 3
    np.testing.assert_array_equal(read_clip(dataset.name[4]).points, synthetic.generate_clip(2, 0).points[:20])


def test_read_clip_rejects_oversized_archive_from_its_header(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("keypoints.npy", "w") as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": (8_000_000, 75, 2)}
        np.lib.format.write_array_header_1_0(member, header)  # no data follows, so reading it would give another error
    with pytest.raises(SslrError, match="frames, the limit"):
        read_clip(tmp_path / "a.npz")


def test_read_clip_names_both_shapes_when_frame_files_differ(tmp_path):
    directory = write_clip(CLIP, tmp_path / "clip", "frames")
    np.save(directory / "3.npy", np.zeros(258))
    with pytest.raises(SslrError, match=r"3\.npy has shape \(258,\), expected \(1662,\) as in 0\.npy"):
        read_clip(directory)


def test_convert_array_rejects_real_clips_in_unsupported_order(real_data_directory):
    for path in sorted((real_data_directory / "wlasl100/clips").iterdir())[:20]:
        values = Pose.read(path.read_bytes()).body.data.filled(0)[:, 0]
        flat = values.reshape(len(values), -1)
        axis_major = values.swapaxes(1, 2).reshape(flat.shape)
        with_frame_index = np.hstack([np.arange(len(values))[:, None], flat])
        duplicated = np.hstack([flat, flat - 1])
        for array in (axis_major, with_frame_index, duplicated):
            with pytest.raises(SslrError, match="--layout"):
                convert_array(array)


@pytest.mark.parametrize(
    ("case", "clip_id"),
    [
        *((case, "05741") for case in (
            "order-258-hands-first", "order-1662-face-last", "centred-missing-shifted", "pose-openpose-135", "face-478",
            "batch-axis", "npz-with-label", "hdf5", "csv-wide", "mediapipe-js-json", "mmpose-json",
            "json-a-frame/data/before", "openpose-people-object",
        )),
        ("coco-guessed-hands", "64293"),
    ],
)  # fmt: skip
def test_read_clip_matches_real_pose_file_for_converted_copy(samples_directory, real_data_directory, case, clip_id):
    [path] = (samples_directory / "cases" / case).iterdir()
    expected = read_clip(real_data_directory / f"wlasl100/clips/{clip_id}.pose")
    assert_same_joints(read_clip(path), expected, tolerance=0.15)
