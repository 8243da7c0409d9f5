"""The rules that the readers and the export share, on a synthetic clip."""

import jax
import numpy as np
import onnxruntime

from sslr_jax.data.assembly import assemble_clip, assign_hands_to_wrists, map_to_skeleton
from sslr_jax.data.formats.estimators import MEDIAPIPE_75
from sslr_jax.data.sources import synthetic
from sslr_jax.export.translator.interpreter import translate_to_onnx
from sslr_jax.testing import convert_to_array


def map_and_assign_hands(keypoints, size):
    return assign_hands_to_wrists(*map_to_skeleton(MEDIAPIPE_75, keypoints), size)


def test_shared_rules_match_assemble_clip_when_traced_with_symbolic_frame_count():
    keypoints = convert_to_array(synthetic.generate_clip(1, 0), "75")
    keypoints[::2, 33:] = np.roll(keypoints[::2, 33:], 21, 1)  # swaps the hands
    keypoints[3, 0, 0] = np.nan
    keypoints[4, 0, 2] = np.inf
    expected = assemble_clip(MEDIAPIPE_75, keypoints, size=(640, 480))

    shapes = {"keypoints": jax.export.symbolic_shape("frames, 75, 3"), "size": (2,)}
    inputs = {name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in shapes.items()}
    model = translate_to_onnx(map_and_assign_hands, inputs, ["points", "mask"])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    points, mask = session.run(None, {"keypoints": keypoints, "size": np.array([640, 480], np.float32)})

    np.testing.assert_array_equal(points, expected.points)
    np.testing.assert_array_equal(mask, expected.mask)
