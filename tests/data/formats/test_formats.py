"""`read_clip` on every file format."""

import pickle

import numpy as np
import pytest

from sslr_jax import SslrError, read_clip
from sslr_jax.data import limits, skeleton
from sslr_jax.data.assembly import assemble_clip
from sslr_jax.data.formats import arrays, estimators
from sslr_jax.data.sources import synthetic
from sslr_jax.testing import LAYOUTS, convert_to_array, write_clip

LAYOUTS_WITH_DEPTH = ("75", "75-hands-first", "543", "543-kaggle", "258", "1662", "138", "frames", "pose", "kaggle")
LAYOUTS_IN_PIXELS_WITHOUT_SIZE = ("133", "openpose")
ABSENT_JOINTS = {
    "138": skeleton.BODY[:8] + skeleton.BODY[10:12],
    **dict.fromkeys(("133", "openpose", "spoter"), skeleton.BODY[6:8]),
}


@pytest.fixture(params=["synthetic", "real"])
def clip(request):
    if request.param == "synthetic":
        return synthetic.generate_clip(1, 0)
    return read_clip(request.getfixturevalue("real_data_directory") / "wlasl100/clips/07069.pose")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_clip_round_trips_every_layout(clip, layout, tmp_path):
    actual = read_clip(write_clip(clip, tmp_path / "clip", layout))
    is_stored = ~np.isin(skeleton.JOINTS, ABSENT_JOINTS.get(layout, ()))
    scale = np.divide(actual.size, clip.size) if layout in LAYOUTS_IN_PIXELS_WITHOUT_SIZE else 1
    expected_depth = clip.points[:, is_stored, 2] * (layout in LAYOUTS_WITH_DEPTH)
    np.testing.assert_array_equal(actual.mask, clip.mask & is_stored)
    np.testing.assert_allclose(actual.points[:, is_stored, :2] * scale, clip.points[:, is_stored, :2], atol=2e-6)
    np.testing.assert_allclose(actual.points[:, is_stored, 2], expected_depth, atol=1e-6)


def test_convert_array_treats_nan_and_zero_as_missing():
    with_zeros = convert_to_array(synthetic.generate_clip(1, 0), "75")
    with_nans = np.where(with_zeros == 0, np.nan, with_zeros)
    assert arrays.convert_array(with_nans).compute_digest() == arrays.convert_array(with_zeros).compute_digest()


def test_assemble_clip_assigns_each_hand_to_nearer_wrist():
    clip = synthetic.generate_clip(1, 0)
    values = convert_to_array(clip, "75")
    values[::2, 33:] = np.roll(values[::2, 33:], 21, 1)
    np.testing.assert_array_equal(assemble_clip(estimators.MEDIAPIPE_75, values).points, clip.points)


def test_read_clip_requires_explicit_layout_for_implausible_points(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((5, 543, 3)))
    with pytest.raises(SslrError, match=r"a\.npy.*do not look like a person.*--layout body33"):
        read_clip(tmp_path / "a.npy")
    assert read_clip(tmp_path / "a.npy", "kaggle543").mask[:, skeleton.HANDS].all()


class FailsWhenUnpickled:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


@pytest.mark.parametrize("save_array", [np.save, np.savez, lambda file, array: pickle.dump(array, file)])
def test_read_clip_rejects_pickle_without_loading_it(tmp_path, save_array):
    path = tmp_path / ("a.npz" if save_array is np.savez else "a.npy")
    with path.open("wb") as file:
        save_array(file, np.array([FailsWhenUnpickled()]))
    with pytest.raises(SslrError, match="Pickled objects are refused"):
        read_clip(path)


@pytest.mark.parametrize("layout", ["pose", "75", "kaggle", "include"])
@pytest.mark.parametrize("remaining_fraction", [0, 0.5])
def test_read_clip_names_truncated_file(tmp_path, layout, remaining_fraction):
    path = write_clip(synthetic.generate_clip(0, 0), tmp_path / "truncated", layout)
    path.write_bytes(path.read_bytes()[: int(remaining_fraction * path.stat().st_size)])
    with pytest.raises(SslrError, match=path.name):
        read_clip(path)


def test_read_clip_rejects_oversized_file(tmp_path):
    with (tmp_path / "large.pose").open("wb") as file:
        file.truncate(limits.MAX_KEYPOINT_BYTES + 1)
    with pytest.raises(SslrError, match="limit of 2,048 MB"):
        read_clip(tmp_path / "large.pose")


def test_read_clip_returns_hands_near_wrists_for_real_samples(samples_directory):
    directory = samples_directory / "formats"
    paths = [path for name in ("pose", "kaggle", "include") for path in directory.glob(f"{name}/*")]
    paths.append(directory / "openpose/clip")
    assert len(paths) == 8
    roots = skeleton.HANDS[:, 0]
    wrists = skeleton.get_pair_indices("wrist")
    for path in paths:
        clip = read_clip(path)
        assert clip.mask[:, roots].any(), path
        if path.name != "one-hand-only.pose":
            offsets = np.abs(clip.points[:, roots, :2] - clip.points[:, wrists, :2])
            assert np.median(offsets[clip.mask[:, roots] & clip.mask[:, wrists]]) < 0.05, path


@pytest.mark.parametrize(
    ("sample_path", "item_index", "expected_path"),
    [
        ("include/bank_MVI_3335.json", None, "include50/clips/bank_MVI_3335.pose"),
        *(
            ("spoter/sample.csv", index, f"wlasl100/clips/{clip_id}.pose")
            for index, clip_id in enumerate((12312, 12315, 12326, 17724))
        ),
    ],
)
def test_read_clip_matches_pose_file_for_real_sample(
    samples_directory, real_data_directory, sample_path, item_index, expected_path
):
    actual = read_clip(samples_directory / "formats" / sample_path, item=item_index)
    expected = read_clip(real_data_directory / expected_path)
    joints = np.setdiff1d(skeleton.SPOTER_JOINTS, skeleton.get_joint_indices("neck"))
    np.testing.assert_array_equal(actual.mask[:, joints], expected.mask[:, joints])
    np.testing.assert_allclose(actual.points[:, joints, :2], expected.points[:, joints, :2], atol=1e-3)
