"""Tracks the person who signs, when other people may be in view.

MediaPipe tracks one person, and not always the signer. It detects people by their faces. So if there is motion outside
the reach of the people tracked so far, their heads are masked and the video is tracked again.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sslr_jax.data import signer_selection
from sslr_jax.data.read_options import Crop
from sslr_jax.errors import wrap_read_errors
from sslr_jax.video import decoding, landmarks
from sslr_jax.video.decoding import Frame
from sslr_jax.video.landmarks import Landmarks

_SHOULDER_INDICES = [11, 12]  # among MediaPipe's points

# Lengths in shoulder widths.
_SAME_PERSON_DISTANCE = 0.6
_REACH_MARGIN = 0.3
_HEAD_AND_CHEST_BOX = np.array([[-0.5, -1.4], [0.5, 0.6]])  # the top left and bottom right corners, from the neck
_MIN_MOTION_AREA = 0.01  # in squared shoulder widths; a hand covers about 0.1

_MIN_OVERLAP_FRACTION = 0.1  # of the first person's frames, in which another person must also be visible
_MAX_FPS = 45  # so 50 and 60 frames per second are tracked at half their rate
_MAX_SPARSE_FPS = 17  # which gives about 15
_MIN_SPARSE_SECONDS = 1.2  # a shorter sign needs every frame
_MOTION_STRIDE_PIXELS = 4
_MOTION_THRESHOLD = 24  # of 255 levels
_MASK_GRAY_LEVEL = 128


class _NeckGeometry(NamedTuple):
    """The location of a track's person, in pixels."""

    positions: np.ndarray  # [frames, 2]
    median_position: np.ndarray  # [2]
    shoulder_width: float  # in the frame of `median_position`; 0 if the shoulders are never visible


class _MotionDetector:
    """Accumulates in `motion_mask` the subsampled pixels that ever differ from the first frame."""

    def __init__(self) -> None:
        self.motion_mask: np.ndarray = np.zeros((0, 0), bool)

    def observe_frames(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Yields `frames` unchanged, and updates `motion_mask` with each."""
        background = None
        for frame in frames:
            scene = frame.subsample_green_channel(_MOTION_STRIDE_PIXELS)
            if background is None or background.shape != scene.shape:
                background = scene
                self.motion_mask = np.zeros(scene.shape, bool)
            self.motion_mask |= np.abs(scene - background) > _MOTION_THRESHOLD
            yield frame


def track_signer(
    path: Path,
    landmarker_path: Path,
    start: float | None = None,
    end: float | None = None,
    crop: Crop | None = None,
    sparse: bool = False,
) -> Landmarks:
    """Tracks the signer of one clip.

    Args:
      path: a video file, or a directory of images.
      landmarker_path: MediaPipe's model file.
      start: the start of the clip in seconds; None for the first frame.
      end: the exclusive end of the clip in seconds; None for the end of the video.
      crop: the region of each frame to track. The coordinates are then relative to that region.
      sparse: whether to track only as many frames as classifying one sign needs. Not for keypoints that are stored.

    Returns:
      The signer's keypoints.

    Raises:
      SslrError: if the video cannot be read, or if several people sign.
    """
    with wrap_read_errors(path):
        is_sparse = sparse and decoding.probe_video(path, start, end)[0] > _MIN_SPARSE_SECONDS
        max_fps = _MAX_SPARSE_FPS if is_sparse else _MAX_FPS

        def track_with_masks(masked_tracks: list[Landmarks]) -> Landmarks:
            frames = _mask_people(decoding.iterate_clip_frames(path, start, end, crop), masked_tracks)
            return landmarks.track_frames(frames, landmarker_path, max_fps)

        motion_detector = _MotionDetector()
        frames = motion_detector.observe_frames(decoding.iterate_clip_frames(path, start, end, crop))
        tracks = [landmarks.track_frames(frames, landmarker_path, max_fps)]
        while len(tracks) < signer_selection.MAX_PERSON_COUNT and _may_show_others(tracks, motion_detector.motion_mask):
            new_track = track_with_masks(tracks)
            if not _is_new_person(new_track, tracks):
                break
            tracks.append(new_track)
        if len(tracks) == 1:
            return tracks[0]
        clips = [_drop_identity_switches(track).to_clip() for track in tracks]
        signer_track = tracks.pop(signer_selection.find_signer(clips, "Choose one with --crop."))
        return track_with_masks(tracks) if _has_identity_switch(signer_track) else signer_track


def _locate_neck(track: Landmarks) -> _NeckGeometry:
    shoulders = track.values[:, _SHOULDER_INDICES, :2] * track.size
    visible_shoulders = shoulders[np.isfinite(shoulders).all((1, 2))]
    if not len(visible_shoulders):
        return _NeckGeometry(shoulders.mean(1), np.zeros(2), 0.0)
    # The median is one actual frame, so it never lies between two people.
    left, right = visible_shoulders[np.argsort(visible_shoulders[:, :, 0].sum(1))[len(visible_shoulders) // 2]]
    return _NeckGeometry(shoulders.mean(1), (left + right) / 2, float(np.linalg.norm(left - right)))


def _compute_presence_mask(track: Landmarks) -> np.ndarray:
    """Returns bool [frames]: whether each frame of `track` shows its main person."""
    neck = _locate_neck(track)
    return np.linalg.norm(neck.positions - neck.median_position, axis=1) < _SAME_PERSON_DISTANCE * neck.shoulder_width


def _has_identity_switch(track: Landmarks) -> bool:
    """Returns whether any frame of `track` shows someone other than its main person."""
    return bool((np.isfinite(track.values[:, 0, 0]) & ~_compute_presence_mask(track)).any())


def _drop_identity_switches(track: Landmarks) -> Landmarks:
    return track._replace(values=np.where(_compute_presence_mask(track)[:, None, None], track.values, np.nan))


def _is_same_person(track: Landmarks, other_track: Landmarks) -> bool:
    neck, other_neck = _locate_neck(track), _locate_neck(other_track)
    distance = np.linalg.norm(neck.median_position - other_neck.median_position)
    return bool(distance < _SAME_PERSON_DISTANCE * other_neck.shoulder_width)


def _is_new_person(new_track: Landmarks, tracks: list[Landmarks]) -> bool:
    # A person who is never visible together with the first may be the first, after a step aside or in another shot.
    first_presence = _compute_presence_mask(tracks[0])
    overlap_count = (_compute_presence_mask(new_track) & first_presence).sum()
    has_overlap = bool(overlap_count > _MIN_OVERLAP_FRACTION * first_presence.sum())
    return has_overlap and not any(_is_same_person(new_track, track) for track in tracks)


def _may_show_others(tracks: list[Landmarks], motion_mask: np.ndarray) -> bool:
    """Returns whether the video may show a person who is not among `tracks`."""
    if not _compute_presence_mask(tracks[0]).any():
        return False
    if _has_identity_switch(tracks[-1]):
        return True
    hand_ranges = (signer_selection.compute_hand_range(track.to_clip()) for track in tracks)
    if all(hand_range < signer_selection.MIN_SIGNING_RANGE for hand_range in hand_ranges):
        return True
    unexplained_motion = motion_mask.copy()
    for track in tracks:
        x = track.values[_compute_presence_mask(track), :, 0] * track.size[0]
        margin = _REACH_MARGIN * _locate_neck(track).shoulder_width
        edges = np.nanmin(x) - margin, np.nanmax(x) + margin
        left, right = (max(0, round(edge / _MOTION_STRIDE_PIXELS)) for edge in edges)
        unexplained_motion[:, left:right] = False
    motion_area = unexplained_motion.sum() * _MOTION_STRIDE_PIXELS**2
    return bool(motion_area > _MIN_MOTION_AREA * _locate_neck(tracks[0]).shoulder_width ** 2)


def _mask_people(frames: Iterator[Frame], tracks: list[Landmarks]) -> Iterator[Frame]:
    """Yields copies of `frames` with a grey box over the head and chest of the person of each of `tracks`."""
    boxes = [
        np.maximum(neck.median_position + neck.shoulder_width * _HEAD_AND_CHEST_BOX, 0).astype(int)
        for neck in map(_locate_neck, tracks)
    ]
    for seconds, pixels in frames:
        masked_pixels = pixels.copy()
        for (left, top), (right, bottom) in boxes:
            masked_pixels[top:bottom, left:right] = _MASK_GRAY_LEVEL
        yield Frame(seconds, masked_pixels)
