"""Selection of the signer in keypoint files with two people."""

import json

import numpy as np
import pytest
from pose_format import Pose
from pose_format.numpy import NumPyPoseBody

from sslr_jax import Clip, SslrError, read_clip
from sslr_jax.data.sources import synthetic
from sslr_jax.testing import write_clip

SIGNER = synthetic.generate_clip(1, 0)

pytestmark = pytest.mark.parametrize("layout", ["pose", "openpose"])


def create_second_person(*, is_signing):
    """Returns a person who is larger than `SIGNER` and shifted to one side."""
    frames = np.arange(len(SIGNER))[::-1] if is_signing else np.full(len(SIGNER), 10)
    mask = SIGNER.mask[frames]
    return Clip((1.3 * SIGNER.points[frames] + (0.6, 0, 0)) * mask[..., None], mask, SIGNER.size, SIGNER.fps)


def write_two_people(directory, layout, second_person):
    """Returns the path of a clip with `second_person` and `SIGNER`, and that of a clip with `SIGNER` alone."""
    merged_path = write_clip(second_person, directory / "merged", layout)
    signer_path = write_clip(SIGNER, directory / "signer", layout)
    if layout == "pose":
        poses = [Pose.read(path.read_bytes()) for path in (merged_path, signer_path)]
        data = np.concatenate([pose.body.data for pose in poses], 1)
        confidence = np.concatenate([pose.body.confidence for pose in poses], 1)
        with merged_path.open("wb") as file:
            Pose(poses[0].header, NumPyPoseBody(25, data, confidence)).write(file)
    else:
        for index, files in enumerate(zip(sorted(merged_path.iterdir()), sorted(signer_path.iterdir()), strict=True)):
            people = [json.loads(file.read_text())["people"][0] for file in files]
            files[0].write_text(json.dumps({"people": people if index % 3 else people[::-1]}))
    return merged_path, signer_path


def test_read_clip_selects_signer_when_second_person_is_static(tmp_path, layout):
    merged_path, signer_path = write_two_people(tmp_path, layout, create_second_person(is_signing=False))
    np.testing.assert_array_equal(read_clip(merged_path).points, read_clip(signer_path).points)


def test_read_clip_raises_when_two_people_sign(tmp_path, layout):
    merged_path, _ = write_two_people(tmp_path, layout, create_second_person(is_signing=True))
    with pytest.raises(SslrError, match="two people sign"):
        read_clip(merged_path)
