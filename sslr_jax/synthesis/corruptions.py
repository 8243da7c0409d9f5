"""Simulated differences between real recordings and clean clips, such as rests, rotation and tracking faults.

A corruption takes a `ClipEditor` of a clip that has a body, and returns a new clip. Positions are in shoulder widths
from the neck, with y down. `rest_y` is the y coordinate of the resting palms, such as `LAP_Y`.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.clip import Clip

JITTER_STD = 0.008  # shoulder widths; about MediaPipe's noise on a stationary hand
LAP_Y = 1.7  # shoulder widths below the neck
DESK_Y = 0.9
CHEST_Y = 0.4

_SHOULDERS = skeleton.get_pair_indices("shoulder")
_WRISTS = skeleton.get_pair_indices("wrist")
_ELBOWS = skeleton.get_pair_indices("elbow")
_BODY_JOINT_COUNT = len(skeleton.BODY)
_PALM_INDEX = skeleton.HAND.index("middle_1")  # within one hand
_PALMS = skeleton.HANDS[:, _PALM_INDEX]
_DEFAULT_FPS = 25
_TRANSITION_SECONDS = 0.4  # from a rest to the sign
_REST_X = 0.35  # of the left palm; the right one is at minus this


class ClipEditor:
    """Builds frames in the body-centred coordinates of one clip, and converts them back to a `Clip`.

    Attributes:
      clip: the source clip, which must have both shoulders in some frame.
      rng: the source of jitter and of a corruption's random choices.
      frames: the clip's points [frames, joints, 2] in shoulder widths from the neck; NaN where missing.
    """

    def __init__(self, clip: Clip, rng: np.random.Generator) -> None:
        self.clip = clip
        self.rng = rng
        pixels = np.where(clip.mask[..., None], clip.points[..., :2] * clip.size, np.nan)
        shoulders = pixels[:, _SHOULDERS]
        self._neck = np.nanmean(shoulders, (0, 1))
        self._shoulder_width = np.nanmean(np.linalg.norm(shoulders[:, 0] - shoulders[:, 1], axis=-1))
        self.frames: np.ndarray = (pixels - self._neck) / self._shoulder_width

    def count_frames(self, seconds: float) -> int:
        """Returns the number of frames in `seconds` at the clip's frame rate, and at least 1."""
        return max(1, round(seconds * (self.clip.fps or _DEFAULT_FPS)))

    def build_clip(self, *parts: np.ndarray) -> Clip:
        """Concatenates `parts`, each [frames, joints, 2], into a clip with the source's frame size and rate."""
        frames = (np.concatenate(parts) * self._shoulder_width + self._neck) / self.clip.size
        points = np.nan_to_num(np.pad(frames, ((0, 0), (0, 0), (0, 1)))).astype(np.float32)
        return Clip(points, np.isfinite(frames[..., 0]), self.clip.size, self.clip.fps)

    def make_pose(self, left_palm: tuple[float, float], right_palm: tuple[float, float]) -> np.ndarray:
        """Returns a pose [joints, 2] with the palms at `left_palm` and `right_palm`, in the clip's first handshapes."""
        pose = self.frames[np.isfinite(self.frames[:, _SHOULDERS, 0]).all(1)][0].copy()
        shapes = [hand[np.isfinite(hand).all((1, 2))][:1] for hand in self.frames[:, skeleton.HANDS].swapaxes(0, 1)]
        for side, palm in enumerate((left_palm, right_palm)):
            shape = shapes[side] if len(shapes[side]) else shapes[1 - side] * (-1, 1)
            if len(shape):
                pose[skeleton.HANDS[side]] = shape[0] - shape[0, _PALM_INDEX] + palm
                pose[_WRISTS[side]] = pose[skeleton.HANDS[side, 0]]
            pose[_ELBOWS[side]] = (0.7 - 1.4 * side, 0.9)
        return pose

    def make_rest_pose(self, rest_y: float) -> np.ndarray:
        """Returns a pose [joints, 2] with both palms resting at `rest_y`."""
        return self.make_pose((_REST_X, rest_y), (-_REST_X, rest_y))

    def hold_pose(self, pose: np.ndarray, seconds: float, jitter_std: float = JITTER_STD) -> np.ndarray:
        """Returns frames [frames, joints, 2] that repeat `pose` for `seconds`, with Gaussian noise of `jitter_std`."""
        return pose + self.rng.normal(0, jitter_std, (self.count_frames(seconds), *pose.shape))

    def interpolate_poses(self, start: np.ndarray, end: np.ndarray, seconds: float = _TRANSITION_SECONDS) -> np.ndarray:
        """Returns `seconds` of frames [frames, joints, 2] between the poses `start` and `end`, with cosine easing.

        A joint that either pose lacks is missing in all of them.
        """
        fraction = (1 - np.cos(np.linspace(0, np.pi, self.count_frames(seconds) + 2)[1:-1, None, None])) / 2
        return start + fraction * (end - start)

    def surround_with_rests(self, seconds: float, rest_y: float, jitter_std: float = JITTER_STD) -> list[np.ndarray]:
        """Trims the clip to the frames with a raised hand, and adds a rest on each side.

        Args:
          seconds: the duration of each rest.
          rest_y: the y coordinate of the resting palms. A palm above it or above `DESK_Y` counts as raised.
          jitter_std: the noise on the resting joints.

        Returns:
          Five arrays [frames, joints, 2]: the rest, the transition, the sign, the transition and the rest.
        """
        rest_pose = self.make_rest_pose(rest_y)
        raised_indices = np.flatnonzero((self.frames[:, _PALMS, 1] < max(rest_y, DESK_Y)).any(1))
        sign = self.frames[raised_indices[0] : raised_indices[-1] + 1] if len(raised_indices) else self.frames
        return [
            self.hold_pose(rest_pose, seconds, jitter_std),
            self.interpolate_poses(rest_pose, sign[0]),
            sign,
            self.interpolate_poses(sign[-1], rest_pose),
            self.hold_pose(rest_pose, seconds, jitter_std),
        ]


type Corruption = Callable[[ClipEditor], Clip]


def corrupt_clips(clips: Iterable[Clip], corruption: Corruption) -> list[Clip]:
    """Applies `corruption` to each of `clips`, with one random generator of seed 0."""
    rng = np.random.default_rng(0)
    return [corruption(ClipEditor(clip, rng)) for clip in clips]


def add_rests(editor: ClipEditor, seconds: float, rest_y: float, jitter_std: float = JITTER_STD) -> Clip:
    """Adds `seconds` of rest at `rest_y` on each side of the sign, with transitions and noise of `jitter_std`."""
    return editor.build_clip(*editor.surround_with_rests(seconds, rest_y, jitter_std))


def splice_rests(editor: ClipEditor, seconds: float, rest_y: float) -> Clip:
    """Adds `seconds` of rest at `rest_y` on each side of the untrimmed clip, with no transition."""
    rest_pose = editor.make_rest_pose(rest_y)
    return editor.build_clip(editor.hold_pose(rest_pose, seconds), editor.frames, editor.hold_pose(rest_pose, seconds))


def add_idle_hand(editor: ClipEditor, rest_y: float) -> Clip:
    """Adds rests at `rest_y`, and keeps a hand that the sign does not use visible there."""
    frames = np.concatenate(editor.surround_with_rests(1.5, rest_y))
    rest_pose = editor.make_rest_pose(rest_y)
    for side in np.flatnonzero(np.isnan(editor.frames[:, _PALMS, 0]).all(0)):
        arm = [*skeleton.HANDS[side], _WRISTS[side], _ELBOWS[side]]
        frames[:, arm] = rest_pose[arm] + editor.rng.normal(0, JITTER_STD, frames[:, arm].shape)
    return editor.build_clip(frames)


def add_stray_movement(editor: ClipEditor, seconds: float, pause_seconds: float) -> Clip:
    """Adds a reach of the right hand to a random position, for `seconds`, `pause_seconds` before or after the sign."""
    rest_pose = editor.make_rest_pose(LAP_Y)
    reach_pose = editor.make_pose((_REST_X, LAP_Y), (editor.rng.uniform(-1.2, 0), editor.rng.uniform(-0.2, 0.8)))
    movement = [
        editor.interpolate_poses(rest_pose, reach_pose),
        editor.hold_pose(reach_pose, max(0, seconds - 2 * _TRANSITION_SECONDS)),
        editor.interpolate_poses(reach_pose, rest_pose),
    ]
    parts = [editor.frames, editor.hold_pose(rest_pose, pause_seconds), np.concatenate(movement)]
    return editor.build_clip(*(parts if editor.rng.random() < 0.7 else parts[::-1]))


def add_hold(editor: ClipEditor, seconds: float) -> Clip:
    """Holds the middle frame of the sign for `seconds`."""
    frames = editor.frames
    indices_with_hand = np.flatnonzero(np.isfinite(frames[:, _PALMS, 0]).any(1))
    middle = indices_with_hand[len(indices_with_hand) // 2] if len(indices_with_hand) else 0
    return editor.build_clip(frames[:middle], editor.hold_pose(frames[middle], seconds), frames[middle:])


def drop_hands(editor: ClipEditor, probability: float) -> Clip:
    """Adds 3 s of rest at `DESK_Y` on each side, and drops each hand from each frame with `probability`."""
    frames = np.concatenate(editor.surround_with_rests(3, DESK_Y))
    for hand in skeleton.HANDS:
        frames[np.ix_(editor.rng.random(len(frames)) < probability, hand)] = np.nan
    return editor.build_clip(frames)


def rotate_clip(editor: ClipEditor, degrees: float) -> Clip:
    """Rotates the clip by `degrees` about the neck."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return editor.build_clip(editor.frames @ np.array([[cos, sin], [-sin, cos]]))


def mirror_clip(editor: ClipEditor) -> Clip:
    """Returns the sign as a signer of the opposite handedness would produce it."""
    return editor.build_clip(editor.frames[:, skeleton.MIRRORED] * (-1, 1))


def remove_body(editor: ClipEditor, swap_probability: float = 0) -> Clip:
    """Removes the body joints, and swaps the two hand slots in each frame with `swap_probability`."""
    frames = editor.frames.copy()
    frames[:, :_BODY_JOINT_COUNT] = np.nan
    swapped_indices = np.flatnonzero(editor.rng.random(len(frames)) < swap_probability)[:, None, None]
    frames[swapped_indices, skeleton.HANDS] = frames[swapped_indices, skeleton.HANDS[::-1]]
    return editor.build_clip(frames)


def make_rest_only(editor: ClipEditor, rest_y: float) -> Clip:
    """Returns 2 s of the signer resting at `rest_y`, with no sign."""
    return editor.build_clip(editor.hold_pose(editor.make_rest_pose(rest_y), 2))


def make_random_points(editor: ClipEditor) -> Clip:
    """Returns a clip of the same length whose joints are uniformly random."""
    return editor.build_clip(editor.rng.uniform(-1.5, 1.5, editor.frames.shape))


# Corruptions that keep the sign, by their labels in the results table.
CORRUPTIONS: dict[str, Corruption] = {
    "clean": lambda editor: editor.clip,
    "2 s of rest in the lap": partial(add_rests, seconds=2, rest_y=LAP_Y),
    "10 s of rest in the lap": partial(add_rests, seconds=10, rest_y=LAP_Y),
    "0.5 s of rest on a desk": partial(add_rests, seconds=0.5, rest_y=DESK_Y),
    "3 s of rest on a desk": partial(add_rests, seconds=3, rest_y=DESK_Y),
    "the same, spliced on": partial(splice_rests, seconds=3, rest_y=DESK_Y),
    "the same, with four times the jitter": partial(add_rests, seconds=3, rest_y=DESK_Y, jitter_std=4 * JITTER_STD),
    "the same, with the hands lost in 30% of frames": partial(drop_hands, probability=0.3),
    "3 s of rest at the chest": partial(add_rests, seconds=3, rest_y=CHEST_Y),
    "the unused hand in the lap": partial(add_idle_hand, rest_y=LAP_Y),
    "the unused hand on a desk": partial(add_idle_hand, rest_y=DESK_Y),
    "a stray movement of 0.8 s": partial(add_stray_movement, seconds=0.8, pause_seconds=1),
    "a stray movement of 1.5 s": partial(add_stray_movement, seconds=1.5, pause_seconds=1),
    "a stray movement with no pause": partial(add_stray_movement, seconds=1, pause_seconds=0.1),
    "held for 2 s in the middle": partial(add_hold, seconds=2),
    "tilted by 35°": partial(rotate_clip, degrees=35),
    "on its side": partial(rotate_clip, degrees=90),
    "upside down": partial(rotate_clip, degrees=180),
    "hands alone": remove_body,
    "hands alone, in each other's slots": partial(remove_body, swap_probability=1),
    "hands alone, the slots flickering": partial(remove_body, swap_probability=0.3),
}
# Corruptions whose result contains no sign.
NON_SIGNS: dict[str, Corruption] = {
    "hands resting in the lap": partial(make_rest_only, rest_y=LAP_Y),
    "hands resting on a desk": partial(make_rest_only, rest_y=DESK_Y),
    "hands resting at the chest": partial(make_rest_only, rest_y=CHEST_Y),
    "random points": make_random_points,
}
