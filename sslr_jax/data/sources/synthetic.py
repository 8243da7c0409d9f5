"""Generates clips procedurally, for the demo, the tests and scaling benchmarks. They belong to no sign language.

A gloss is a trajectory for each hand and a change of handshape. Signers differ in body size, and every take deviates
from the gloss's key poses, so that one or two labelled takes do not cover a gloss and unlabelled ones help.
"""

import re
from pathlib import Path

import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.assembly import assemble_clip
from sslr_jax.data.clip import Clip
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex
from sslr_jax.errors import SslrError

_DEFAULT_GLOSS_COUNT = 20
_DEFAULT_TAKE_COUNT = 60
_SIGNER_COUNT = 12
_SPLIT_CYCLE = ("train", "train", "train", "val", "test")
_FRAME_SIZE_PIXELS = (640, 480)
_NECK_POSITION_PIXELS = (320, 220)
_FPS = 25

# Positions and distances are in shoulder widths from the neck, with y down.
_HEAD_AND_SHOULDER_POSITIONS = {
    "nose": (0, -0.57),
    "left_eye": (0.1, -0.67),
    "right_eye": (-0.1, -0.67),
    "left_ear": (0.22, -0.63),
    "right_ear": (-0.22, -0.63),
    "left_mouth": (0.07, -0.46),
    "right_mouth": (-0.07, -0.46),
    "left_shoulder": (0.5, 0),
    "right_shoulder": (-0.5, 0),
}
_JOINT_NAMES = (
    *_HEAD_AND_SHOULDER_POSITIONS,
    *("right_elbow", "right_wrist", *skeleton.RIGHT_HAND),
    *("left_elbow", "left_wrist", *skeleton.LEFT_HAND),
)
_FINGER_ANGLES_RADIANS = np.array([0.9, 0.25, 0.0, -0.22, -0.45])
_KNUCKLE_DISTANCES = np.array([0.08, 0.26, 0.26, 0.25, 0.23])
_WRIST_REST_POSITION = np.array([-0.55, 1.5])
# A pose has 8 parameters: the wrist's x and y, the hand's angle and five finger curls.
_POSE_MEAN = np.array([-0.3, 0.2, 0.0, *[0.5] * 5])
_POSE_SCALE = np.array([0.35, 0.5, 1.0, *[0.6] * 5])
_TAKE_NOISE_SCALE = 0.42
_TWO_HANDED_PROBABILITY = 0.4
# Like a tracker's output, a clip lacks a hand where that is low, and in random other frames.
_MAX_VISIBLE_HAND_Y = 1.3
_HAND_DROPOUT_PROBABILITY = 0.08


def is_synthetic(source: str) -> bool:
    """Returns whether `source` is `synthetic` or starts with `synthetic:`."""
    return source.partition(":")[0] == "synthetic"


def list_synthetic(source: str) -> DatasetIndex:
    """Lists `source`. `synthetic:20x40` has 20 glosses of 40 takes, a fifth each for validation and testing."""
    match = re.fullmatch(r"synthetic(?::([1-9]\d{0,3})x([1-9]\d{0,3}))?", source)
    if not match:
        raise SslrError(f"{source} is not a synthetic dataset. Write synthetic:GLOSSESxCLIPS, such as synthetic:20x40.")
    gloss_count, take_count = int(match[1] or _DEFAULT_GLOSS_COUNT), int(match[2] or _DEFAULT_TAKE_COUNT)
    entries = [
        ClipReference(
            Path(source),
            gloss=f"sign-{gloss}",
            split=_SPLIT_CYCLE[take % len(_SPLIT_CYCLE)],
            signer=str(take % _SIGNER_COUNT),
            item_index=gloss * take_count + take,
        )
        for gloss in range(gloss_count)
        for take in range(take_count)
    ]
    return DatasetIndex(
        entries,
        notes=["These clips are synthetic: the scores say nothing about real signing."],
        read_recording=lambda entry, _: generate_clip(*divmod(entry.item_index or 0, take_count)),
    )


def generate_clip(gloss: int, take: int) -> Clip:
    """Generates take number `take` of gloss number `gloss`. The result depends only on these two numbers."""
    gloss_rng = np.random.default_rng([0, gloss])
    signer_rng = np.random.default_rng([1, take % _SIGNER_COUNT])
    take_rng = np.random.default_rng([2, gloss, take])

    take_noise = take_rng.normal(size=(3, 8)) + 0.6 * take_rng.normal(size=8)
    key_poses = _POSE_MEAN + _POSE_SCALE * (gloss_rng.uniform(-1, 1, (3, 8)) + _TAKE_NOISE_SCALE * take_noise)
    frame_count = int(take_rng.integers(20, 32))
    phase = np.linspace(0, 1, frame_count) ** take_rng.uniform(0.75, 1.3)
    poses = np.stack([np.interp(phase, [0.2, 0.5, 0.8], parameter) for parameter in key_poses.T], 1)
    elevation = np.interp(phase, [0, 0.2, 0.8, 1], [0, 1, 1, 0])[:, None]
    is_two_handed = gloss_rng.random() < _TWO_HANDED_PROBABILITY

    right_arm = _compute_arm_points(poses, elevation)
    left_arm = _compute_arm_points(poses, elevation * is_two_handed) * (-1, 1)
    static_points = np.array(list(_HEAD_AND_SHOULDER_POSITIONS.values()))
    head_and_shoulders = np.broadcast_to(static_points, (frame_count, *static_points.shape))
    points = np.concatenate([head_and_shoulders, right_arm, left_arm], 1)
    points += take_rng.normal(0, 0.008, points.shape)
    pixels = points * signer_rng.uniform(130, 170, 2) + _NECK_POSITION_PIXELS + take_rng.normal(0, 15, 2)
    for hand in (skeleton.RIGHT_HAND, skeleton.LEFT_HAND):
        root_index = _JOINT_NAMES.index(hand[0])
        is_low = points[:, root_index, 1] > _MAX_VISIBLE_HAND_Y
        is_dropped = take_rng.random(frame_count) < _HAND_DROPOUT_PROBABILITY
        pixels[is_low | is_dropped, root_index : root_index + len(hand)] = 0
    return assemble_clip(_JOINT_NAMES, pixels, size=_FRAME_SIZE_PIXELS, fps=_FPS)


def _compute_arm_points(poses: np.ndarray, elevation: np.ndarray) -> np.ndarray:
    """Returns the right elbow, wrist and hand [frames, 23, 2] for `poses` [frames, 8].

    `elevation` [frames, 1] interpolates the wrist from its rest position, at 0, to the pose's, at 1.
    """
    wrist = (elevation * poses[:, :2] + (1 - elevation) * _WRIST_REST_POSITION)[:, None]
    elbow = 0.25 * wrist + (-0.55, 0.7)
    angles = poses[:, 2:3] + _FINGER_ANGLES_RADIANS
    # In frontal projection, each joint of a curled finger shortens it further, then folds it back.
    bone_lengths = 0.085 * np.cos(np.clip(poses[:, 3:, None], 0, 1) * np.array([1.2, 2.4, 3.0]))
    joint_distances = _KNUCKLE_DISTANCES[:, None] + np.pad(bone_lengths.cumsum(-1), ((0, 0), (0, 0), (1, 0)))
    fingers = joint_distances[..., None] * np.stack([np.sin(angles), -np.cos(angles)], -1)[:, :, None]
    return np.concatenate([elbow, wrist, wrist, wrist + fingers.reshape(len(poses), 20, 2)], 1)
