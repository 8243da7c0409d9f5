"""Simulated recordings: clips of single signs, joined with rests of several kinds or with none."""

from collections.abc import Sequence

import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.clip import Clip
from sslr_jax.synthesis.corruptions import DESK_Y, LAP_Y, ClipEditor

FPS = 30.0

_DEFAULT_SOURCE_FPS = 25
_FRAME_SIZE_PIXELS = (1280.0, 720.0)
_SHOULDER_WIDTH_PIXELS = 220
_NECK_POSITION_PIXELS = (640, 280)
_PALMS = skeleton.HANDS[:, skeleton.HAND.index("middle_1")]
_REST_KINDS = ("out of view", "lap", "desk")
_SIGNS_PER_REST_KIND = 10
_OUT_OF_VIEW_Y = LAP_Y - 0.3
_TRIMMED_FRACTION = 0.15  # at each end of a sign, which is its transition from or to a rest
_TRANSITION_SECONDS_RANGE = (0.15, 0.35)


def join_with_rests(
    clips: Sequence[Clip], seed: int, rest_seconds: tuple[float, float] = (0.6, 3.0)
) -> tuple[Clip, np.ndarray]:
    """Joins clips into a recording at `FPS`, with a rest between consecutive signs.

    All signers get the same position and size. The signer changes in the middle of a rest.

    Args:
      clips: one sign each, with a body.
      seed: the seed of the rests' kinds, durations and jitter.
      rest_seconds: the minimum and maximum duration of a rest.

    Returns:
      The recording, and the times [clips, 2] in seconds at which each sign leaves its rest and returns to it.
    """
    rng = np.random.default_rng(seed)
    parts, frame_ranges = [], []
    rest_kind = ""
    for index, clip in enumerate(clips):
        if index % _SIGNS_PER_REST_KIND == 0:
            rest_kind = rng.choice(_REST_KINDS)
        rest_before, *sign, rest_after = _create_resampled_editor(clip, rng).surround_with_rests(
            rng.uniform(*rest_seconds) / 2, DESK_Y if rest_kind == "desk" else LAP_Y
        )
        frames = np.concatenate([rest_before, *sign, rest_after])
        if rest_kind == "out of view":
            for hand, palm in zip(skeleton.HANDS, _PALMS, strict=True):
                frames[np.ix_(frames[:, palm, 1] > _OUT_OF_VIEW_Y, hand)] = np.nan
        frame_ranges.append(sum(map(len, parts)) + np.array([len(rest_before), len(frames) - len(rest_after)]))
        parts.append(frames)
    return _build_recording(parts), np.array(frame_ranges) / FPS


def join_without_rests(clips: Sequence[Clip], seed: int) -> tuple[Clip, np.ndarray]:
    """Joins clips into a recording at `FPS` in which the hands move directly from one trimmed sign to the next.

    Args:
      clips: one sign each, with a body.
      seed: the seed of the transitions' durations.

    Returns:
      The recording, and the start and end times [clips, 2] of the signs in seconds.
    """
    rng = np.random.default_rng(seed)
    parts, frame_ranges = [], []
    for clip in clips:
        editor = _create_resampled_editor(clip, rng)
        sign = editor.surround_with_rests(0, DESK_Y)[2]
        trimmed_count = round(_TRIMMED_FRACTION * len(sign))
        sign = sign[trimmed_count : len(sign) - trimmed_count]
        if parts:
            parts.append(editor.interpolate_poses(parts[-1][-1], sign[0], rng.uniform(*_TRANSITION_SECONDS_RANGE)))
        frame_ranges.append(sum(map(len, parts)) + np.array([0, len(sign)]))
        parts.append(sign)
    return _build_recording(parts), np.array(frame_ranges) / FPS


def join_on_first_signer(clips: Sequence[Clip]) -> Clip:
    """Joins `clips` with 1 s of rest between them, at the first clip's position, size and frame rate."""
    editors = [ClipEditor(clip, np.random.default_rng(0)) for clip in clips]
    return editors[0].build_clip(*(part for editor in editors for part in editor.surround_with_rests(0.5, LAP_Y)))


def _create_resampled_editor(clip: Clip, rng: np.random.Generator) -> ClipEditor:
    indices = np.arange(0, len(clip), (clip.fps or _DEFAULT_SOURCE_FPS) / FPS).astype(int)
    return ClipEditor(Clip(clip.points[indices], clip.mask[indices], clip.size, FPS), rng)


def _build_recording(parts: list[np.ndarray]) -> Clip:
    pixels = np.concatenate(parts) * _SHOULDER_WIDTH_PIXELS + _NECK_POSITION_PIXELS
    points = np.nan_to_num(np.pad(pixels / _FRAME_SIZE_PIXELS, ((0, 0), (0, 0), (0, 1)))).astype(np.float32)
    return Clip(points, np.isfinite(pixels[..., 0]), _FRAME_SIZE_PIXELS, FPS)
