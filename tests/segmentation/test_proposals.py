"""Segment proposals for synthetic clips with simulated corruptions."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax import Clip, Settings
from sslr_jax.data import skeleton
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.sources import synthetic
from sslr_jax.geometry.hand_assignment import IDLE_SLOT
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.segmentation.proposals import find_sign_segments
from sslr_jax.synthesis import corruptions
from sslr_jax.synthesis.corruptions import CHEST_Y, DESK_Y, LAP_Y, ClipEditor

MAX_FRAMES = 64
PREPROCESSOR = Settings().create_preprocessor()
SIGN_CLIPS = st.builds(synthetic.generate_clip, st.integers(0, 99), st.integers(0, 99))

convert_to_signing_space = jax.jit(jax.vmap(PREPROCESSOR.convert_to_signing_space))


def create_editor(clip=None):
    return ClipEditor(synthetic.generate_clip(1, 0) if clip is None else clip, np.random.default_rng(0))


def segment_clip(clip):
    return find_sign_segments(ClipSet.from_clips([clip]), MAX_FRAMES)


def find_frame_ranges(clip, min_weight=0):
    """Returns the first and the last frame of each segment above `min_weight`, in order of time."""
    segments = segment_clip(clip)
    return sorted(tuple(indices[[0, -1]].tolist()) for indices in segments.frame_indices[segments.weight > min_weight])


def compute_model_input(clip):
    """Returns the points [frames, joints, 2] of the clip's first segment in signing space."""
    batcher = PREPROCESSOR.create_batcher(ClipSet.from_clips([clip]), shared_shape=True)
    return np.asarray(convert_to_signing_space(batcher.gather_batch(np.zeros(1, int), MAX_FRAMES), None).points[0])


@given(SIGN_CLIPS, st.floats(0.6, 2.0), st.floats(2, 8), st.floats(0, 0.025))
def test_find_sign_segments_finds_sign_between_rests_at_any_height(clip, rest_y, rest_seconds, jitter_std):
    editor = create_editor(clip)
    parts = editor.surround_with_rests(rest_seconds, rest_y, jitter_std)
    lift_start, sign_start, sign_end, drop_end, _ = np.cumsum([len(part) for part in parts])
    frame_ranges = find_frame_ranges(editor.build_clip(*parts))
    assert lift_start - 8 <= frame_ranges[0][0] <= sign_start + 4
    assert sign_end - 5 <= frame_ranges[-1][1] <= drop_end + 8


def test_find_sign_segments_is_independent_of_fps_with_rest_at_chest():
    clip = corruptions.add_rests(create_editor(), 3, CHEST_Y)
    [(first_frame, last_frame)] = find_frame_ranges(clip)
    upsampled_clip = Clip(clip.points.repeat(2, 0), clip.mask.repeat(2, 0), clip.size, 50)
    assert 70 < first_frame < 90
    np.testing.assert_allclose(find_frame_ranges(upsampled_clip), [(2 * first_frame, 2 * last_frame)], atol=8)


def test_find_sign_segments_finds_sign_at_waist():
    editor = create_editor()
    sign = editor.frames[5:-5].copy()
    sign[:, skeleton.JOINT_INDEX["left_wrist"] :, 1] += 1.4 - np.nanmean(sign[:, skeleton.HANDS, 1])
    rest = editor.hold_pose(editor.make_rest_pose(LAP_Y), 3)
    np.testing.assert_allclose(find_frame_ranges(editor.build_clip(rest, sign, rest)), [(75, 75 + len(sign))], atol=5)


def test_find_sign_segments_skips_middle_of_long_hold():
    editor = create_editor()
    rest_pose, raised_pose = editor.make_rest_pose(LAP_Y), editor.make_pose((0.35, LAP_Y), (-0.4, -0.3))
    clip = editor.build_clip(
        editor.hold_pose(rest_pose, 2),
        editor.interpolate_poses(rest_pose, raised_pose),
        editor.hold_pose(raised_pose, 3),
        editor.interpolate_poses(raised_pose, rest_pose),
        editor.hold_pose(rest_pose, 2),
    )
    segments = segment_clip(clip)
    np.testing.assert_allclose(segments.frame_indices[:, [0, -1]], [(55, 140)], atol=5)
    assert segments.frame_count[0] < 40


def test_find_sign_segments_finds_every_sign_with_bounded_lookahead():
    editors = [create_editor(synthetic.generate_clip(class_index, 0)) for class_index in range(3)]
    frames = np.concatenate([part for editor in editors for part in editor.surround_with_rests(1.5, DESK_Y)])
    min_weight = 0.15  # the handshape changes in the middle of each rest
    frame_ranges = find_frame_ranges(editors[0].build_clip(frames), min_weight)
    assert len(frame_ranges) == 3
    truncated_clip = editors[0].build_clip(frames[: frame_ranges[1][1] + 40])
    assert find_frame_ranges(truncated_clip, min_weight) == frame_ranges[:2]


@pytest.mark.parametrize(
    "make_clip",
    [functools.partial(corruptions.make_rest_only, rest_y=DESK_Y), corruptions.make_random_points],
    ids=["rest", "random_points"],
)
def test_find_sign_segments_gives_no_weight_without_sign(make_clip):
    assert find_frame_ranges(make_clip(create_editor())) == []


def test_find_sign_segments_uses_all_frames_of_still_raised_hands():
    editor = create_editor()
    pose = editor.make_pose((0.3, 0.2), (-0.3, 0))
    assert find_frame_ranges(editor.build_clip(editor.hold_pose(pose, 2))) == [(0, 49)]
    assert find_frame_ranges(editor.build_clip(pose[None])) == [(0, 0)]


def test_find_sign_segments_marks_hand_on_desk_as_idle():
    segments = segment_clip(corruptions.add_idle_hand(create_editor(), DESK_Y))
    left_slots, right_slots = segments.hand_slots[0, : segments.frame_count[0]].T
    assert (left_slots == IDLE_SLOT).all()
    assert (right_slots == 1).mean() > 0.7


@given(SIGN_CLIPS, st.sampled_from([90, 180, 270, 40, -120]))
def test_model_input_is_invariant_to_rotation(clip, degrees):
    rotated_clip = corruptions.rotate_clip(create_editor(clip), degrees)
    np.testing.assert_allclose(compute_model_input(rotated_clip)[:10], compute_model_input(clip)[:10], atol=0.03)


@given(SIGN_CLIPS, st.floats(0, 1))
def test_model_input_is_invariant_to_hand_order_without_body(clip, swap_probability):
    expected = compute_model_input(corruptions.remove_body(create_editor(clip)))
    swapped_clip = corruptions.remove_body(create_editor(clip), swap_probability)
    np.testing.assert_allclose(compute_model_input(swapped_clip), expected, atol=1e-4)


@given(SIGN_CLIPS)
def test_model_input_is_invariant_to_hand_order_with_body(clip):
    joint_order = np.arange(len(skeleton.JOINTS))
    joint_order[skeleton.HANDS] = skeleton.HANDS[::-1]
    swapped_clip = Clip(clip.points[:, joint_order], clip.mask[:, joint_order], clip.size, 25)
    np.testing.assert_allclose(compute_model_input(swapped_clip), compute_model_input(clip))


def test_find_sign_segments_assigns_real_hands_without_body(real_data_directory):
    dataset = open_dataset(str(real_data_directory / "wlasl100"))
    val_rows = np.flatnonzero(dataset.split == "val")
    clips = [corruptions.remove_body(create_editor(dataset.clips.get_clip(row))) for row in val_rows]
    hand_slots = find_sign_segments(ClipSet.from_clips(clips), MAX_FRAMES).hand_slots
    assert (hand_slots == (0, 1))[hand_slots >= 0].mean() > 0.93
