"""Reads and writes the `.pose` files of the pose-format library."""

import functools
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pose_format import Pose
from pose_format.pose_body import EmptyPoseBody
from pose_format.pose_header import VERSION, PoseHeader, PoseHeaderComponent, PoseHeaderDimensions
from pose_format.utils.reader import BytesIOReader

from sslr_jax.data import limits, skeleton
from sslr_jax.data.assembly import assemble_clip
from sslr_jax.data.clip import Clip
from sslr_jax.data.formats import estimators
from sslr_jax.data.formats.clip_handles import ClipHandle
from sslr_jax.data.recording import LongRecording, Recording
from sslr_jax.data.signer_selection import MAX_PERSON_COUNT, find_signer
from sslr_jax.errors import SslrError, wrap_parser_errors, wrap_read_errors

_SMALL_FILE_BYTES = 4 << 20  # a file up to this size is always read whole

_MEDIAPIPE_FINGERS = {
    "THUMB": ("CMC", "MCP", "IP", "TIP"),
    **dict.fromkeys(("INDEX_FINGER", "MIDDLE_FINGER", "RING_FINGER", "PINKY"), ("MCP", "PIP", "DIP", "TIP")),
}
_MEDIAPIPE_HAND = ["WRIST", *(f"{finger}_{joint}" for finger, joints in _MEDIAPIPE_FINGERS.items() for joint in joints)]
_MEDIAPIPE_LIMBS = [(11, 12), (11, 13), (13, 15), (12, 14), (14, 16), (11, 23), (12, 24), (23, 24), (9, 10)]


def list_clips(path: Path) -> list[ClipHandle]:
    """Returns the handle of the one clip in the `.pose` file `path`."""
    return [ClipHandle(lambda _: _read_recording(path))]


def convert_pose(pose: Pose) -> Clip:
    """Converts `pose` to a clip of the person who signs.

    Raises:
      SslrError: if it has no known component or no person, or if two people sign.
    """
    components = pose.header.components
    names = tuple(name for part in components for name in _map_joint_names(part.name, tuple(part.points)))
    if not any(names):
        component_names = ", ".join(component.name for component in components)
        raise SslrError(
            f"none of its components ({component_names}) is a MediaPipe or OpenPose body or hand. "
            "Estimate its keypoints with one of those."
        )
    confidence = pose.body.confidence  # [frames, people, points]
    size = (pose.header.dimensions.width, pose.header.dimensions.height)
    points = np.ma.getdata(pose.body.data)
    if not confidence.shape[1]:
        raise SslrError("it holds 0 people, expected at least one. Replace or remove it.")
    people = [
        assemble_clip(names, points[:, index, :, :3], confidence=confidence[:, index], size=size, fps=pose.body.fps)
        for index in np.argsort(-confidence.sum((0, 2)), kind="stable")[:MAX_PERSON_COUNT]
    ]
    return people[find_signer(people, "Save each of them in a separate file.")]


def write_holistic(path: Path, landmarks: np.ndarray, size: tuple[int, int], fps: float) -> None:
    """Writes MediaPipe's body and hands as a `.pose` file, with the component names that other tools use.

    Args:
      path: the output file.
      landmarks: [frames, 75, 3] in fractions of the frame, with NaN for a missing point.
      size: the frame's width and height in pixels.
      fps: frames per second.
    """
    write_holistic_blocks(path, [landmarks], len(landmarks), size, fps)


def write_holistic_blocks(
    path: Path, blocks: Iterable[np.ndarray], frame_count: int, size: tuple[int, int], fps: float
) -> None:
    """Writes the file of `write_holistic` block by block. The library's writer needs all the frames in memory.

    Args:
      path: the output file.
      blocks: consecutive landmarks, each [frames, 75, 3].
      frame_count: the total number of frames in `blocks`.
      size: the frame's width and height in pixels.
      fps: frames per second.
    """
    hand_limbs = [(int(parent), joint) for joint, parent in enumerate(skeleton.HAND_PARENTS, 1)]
    components = [
        PoseHeaderComponent(name, points, limbs, [(255, 0, 0)], "XYZC")
        for name, points, limbs in (
            ("POSE_LANDMARKS", [str(name).upper() for name in estimators.MEDIAPIPE_BODY_POINTS], _MEDIAPIPE_LIMBS),
            ("LEFT_HAND_LANDMARKS", _MEDIAPIPE_HAND, hand_limbs),
            ("RIGHT_HAND_LANDMARKS", _MEDIAPIPE_HAND, hand_limbs),
        )
    ]
    with path.open("wb") as file:
        PoseHeader(VERSION, PoseHeaderDimensions(*size, 0), components).write(file)
        file.write(struct.pack("<fIH", fps, frame_count, 1))  # the last field is the number of people
        # The file has two sections: the points of all frames, and then their confidences.
        offsets = [file.tell(), file.tell() + frame_count * len(estimators.MEDIAPIPE_75) * 3 * 4]
        for block in blocks:
            for section, values in enumerate((np.nan_to_num(block * (*size, 1)), np.isfinite(block[..., 0]))):
                file.seek(offsets[section])
                offsets[section] += file.write(values.astype("<f4").tobytes())


def _read_recording(path: Path) -> Recording:
    def read_frames(start: int, end: int) -> Clip:
        with wrap_parser_errors(path), path.open("rb") as file:
            pose = Pose.read(file, start_frame=start, end_frame=end)
        with wrap_read_errors(path), np.errstate(all="ignore"):
            return convert_pose(pose)

    if path.stat().st_size > _SMALL_FILE_BYTES and (metadata := _read_metadata(path)):
        frame_count, person_count = metadata.body.data.shape[:2]
        size = metadata.header.dimensions
        # Selecting the signer, or estimating a frame size that is not stated, needs all the frames.
        if frame_count > limits.MAX_CLIP_FRAMES and person_count == 1 and min(size.width, size.height) > 1:
            read_frames(frame_count - 1, frame_count)  # fails early for a truncated file
            return LongRecording(frame_count, metadata.body.fps, read_frames)
    limits.check_file_size(path, limits.MAX_KEYPOINT_BYTES)
    with wrap_parser_errors(path):
        pose = Pose.read(path.read_bytes())
    return convert_pose(pose)


def _read_metadata(path: Path) -> Pose | None:
    """Reads the header and the shape of the data. Returns None for version 0, which cannot be read in blocks."""
    with wrap_parser_errors(path), path.open("rb") as file:
        if not PoseHeader.read(BytesIOReader(file)).version:
            return None
        file.seek(0)
        return Pose.read(file, EmptyPoseBody)


@functools.lru_cache(maxsize=64)
def _map_joint_names(component_name: str, point_names: tuple[str, ...]) -> estimators.JointNames:
    component_name = component_name.lower()
    if "world" in component_name:  # metres from the hips, not image coordinates
        return (None,) * len(point_names)
    if "hand" in component_name and len(point_names) == len(skeleton.HAND):
        return skeleton.LEFT_HAND if "left" in component_name else skeleton.RIGHT_HAND
    if "face" in component_name and len(point_names) in (68, 70):
        return estimators.FACES[f"face{len(point_names)}"]
    if "face" in component_name:
        return tuple(estimators.FACE_MESH.get(int(name)) if name.isdigit() else None for name in point_names)
    return tuple(map(estimators.parse_joint_name, point_names))
