import jax
import numpy as np
import pytest

from sslr_jax import Clip, Rng, Settings, SslrError, load_settings
from sslr_jax.augmentation.spatial import mirror_pose
from sslr_jax.config import no_augmentation
from sslr_jax.data import skeleton
from sslr_jax.data.clip_set import ClipSet, encode_missing_as_nan
from sslr_jax.data.sources import synthetic
from sslr_jax.geometry import signing_space
from sslr_jax.geometry.pose_sequence import PoseSequence
from sslr_jax.preprocessing import features
from sslr_jax.training.devices import DeviceSteps, StepSpec, copy_to_host
from tests.helpers import NO_AUGMENTATION

SMALL_OVERRIDES = {"model.width": 8, "model.hidden": 8, "input.max_frames": 8, "train.optimizer": "sgd"}
CLIP = synthetic.generate_clip(1, 0)  # a sign of the right hand


def add_depth(clip):
    """Puts the left hand at z = 1, and the right at z = 2."""
    points = clip.points.copy()
    points[:, skeleton.HANDS, 2] = [[[1], [2]]]
    return Clip(points * clip.mask[..., None], clip.mask, clip.size, clip.fps)


@pytest.mark.parametrize("input_kind", ["spoter", "raw", "resnet"])
def test_signnet_refuses_other_inputs(input_kind):
    with pytest.raises(SslrError, match=r"model\.kind is 'signnet', which needs input\.kind='signing'"):
        Settings().updated({"input.kind": input_kind})


# Each input is trained once with the default augmentation, which does not depend on the model.
@pytest.mark.parametrize(
    ("input_kind", "model_kind", "overrides"),
    [
        ("spoter", "mlp_gru", {}),
        ("raw", "mlp_gru", {}),
        ("resnet", "mlp_gru", {}),
        ("signing", "mlp_gru", NO_AUGMENTATION),
        pytest.param("signing", "signnet", {}, marks=pytest.mark.slow),
        *(
            pytest.param(input_kind, "spoter", NO_AUGMENTATION, marks=pytest.mark.slow)
            for input_kind in ("signing", "spoter", "raw", "resnet")
        ),
    ],
)
def test_each_input_trains_each_model(input_kind, model_kind, overrides):
    settings = Settings().updated(SMALL_OVERRIDES | overrides | {"input.kind": input_kind, "model.kind": model_kind})
    rows = np.arange(8)
    if input_kind == "resnet":
        clips = ClipSet.from_features(list(np.random.default_rng(0).random((8, 5, 2048), np.float32)))
    else:
        clips = ClipSet.from_clips([add_depth(synthetic.generate_clip(sign, 0)) for sign in rows])
    network = settings.create_network(8)
    steps = DeviceSteps(network, network.preprocessor.create_batcher(clips), settings.train)
    state, losses = steps.create_train_state(steps.init_params(0)), []
    for _ in range(2):
        state, metrics = steps.run_steps(state, [StepSpec(rows, rows, rows.astype(np.uint32), 1e-4)])
        losses.append(copy_to_host(metrics.loss))
    assert 0 < losses[1] < losses[0]


def test_raw_input_mirrors_z_with_its_hand():
    overrides = {"input.kind": "raw", "model.kind": "mlp_gru", "augment": no_augmentation() | {"mirror": True}}
    preprocessor = Settings().updated(overrides).create_preprocessor()
    clips = preprocessor.create_batcher(ClipSet.from_clips([add_depth(CLIP)])).gather_batch(np.zeros(16, int), 32)
    [values], _ = jax.jit(jax.vmap(preprocessor.preprocess))(clips, Rng(np.arange(16, dtype=np.uint32)))
    hands = np.asarray(values).reshape(16, 32, 46, 3)[:, 10, :42]
    is_visible = hands[..., 0] != 0
    assert 0 < is_visible[:, 0].sum() < 16
    np.testing.assert_array_equal(hands[..., 2], 2 * is_visible)


def test_raw_input_has_the_papers_138_values_and_wrist_filter():
    preprocessor = load_settings("iconicity:paper", {"input.wrist_filter": True}).create_preprocessor()
    clips = preprocessor.create_batcher(ClipSet.from_clips([CLIP])).gather_batch(np.zeros(1, int), len(CLIP))
    [values], frame_mask = jax.jit(jax.vmap(preprocessor.preprocess))(clips, None)
    order = [*skeleton.LEFT_HAND, *skeleton.RIGHT_HAND, "left_shoulder", "right_shoulder", "left_wrist", "right_wrist"]
    np.testing.assert_allclose(values[0], CLIP.points[:, skeleton.get_joint_indices(*order)].reshape(-1, 138))
    np.testing.assert_array_equal(frame_mask[0], CLIP.points[:, skeleton.get_pair_indices("wrist"), 1].min(1) < 0.6)
    assert 0 < frame_mask.sum() < len(CLIP)


def test_hand_features_have_the_declared_widths_and_swap_when_mirrored():
    @jax.jit
    def compute_both_views(frames):
        pose = signing_space.normalize_pose(PoseSequence.from_frames(frames))
        return features.compute_hand_features(pose), features.compute_hand_features(mirror_pose(pose))

    original, mirrored = jax.tree.map(np.asarray, compute_both_views(encode_missing_as_nan(CLIP)))
    assert [part.shape[1:] for part in original] == [(2, features.SHAPE_WIDTH), (2, features.LOCATION_WIDTH)]
    for original_part, mirrored_part in zip(original, mirrored, strict=True):
        np.testing.assert_allclose(mirrored_part, original_part[:, ::-1], atol=1e-5)
