"""The point order of each pose estimator, as joint names of the skeleton."""

import re

from sslr_jax.data import skeleton

# The skeleton joint of each of an estimator's points; None for a point that the skeleton lacks.
JointNames = tuple[str | None, ...]

_SIDE_WORDS = {"l": "left", "left": "left", "lh": "left", "r": "right", "right": "right", "rh": "right"}
_JOINT_NUMBERS = {str(number): number for number in range(1, 5)}
_FINGER_JOINT_NUMBERS = _JOINT_NUMBERS | {"mcp": 1, "pip": 2, "dip": 3, "tip": 4}
_THUMB_JOINT_NUMBERS = _JOINT_NUMBERS | {"cmc": 1, "mcp": 2, "mp": 2, "ip": 3, "tip": 4}


def split_words(name: object) -> list[str]:
    """Splits `name` into lower-case words and numbers: `leftHand_0x` gives left, hand, 0 and x."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", str(name))]


def find_side(words: list[str]) -> str | None:
    """Returns "left" or "right" for the first of `words` that names a side, or None."""
    return next((_SIDE_WORDS[word] for word in words if word in _SIDE_WORDS), None)


def parse_joint_name(name: object) -> str | None:
    """Returns the skeleton joint for MediaPipe's, OpenPose's or COCO's `name` of a point, or None if there is none."""
    words = [word for word in split_words(name) if word not in ("pose", "body", "landmark", "landmarks")]
    side = find_side(words)
    words = [word for word in words if word not in _SIDE_WORDS]
    if (body_joint := "_".join([side, *words] if side else words)) in skeleton.BODY:
        return body_joint
    if side and words in (["hand", "wrist"], ["hand", "root"]):
        return f"{side}_hand_root"
    finger = "little" if "pinky" in words else next((word for word in words if word in skeleton.FINGERS), None)
    joint_numbers = _THUMB_JOINT_NUMBERS if finger == "thumb" else _FINGER_JOINT_NUMBERS
    number = next((joint_numbers[word] for word in words if word in joint_numbers), None)
    return f"{side}_hand_{finger}_{number}" if side and finger and number else None


def _expand_sparse_names(point_count: int, names: dict[int, str]) -> JointNames:
    return tuple(names.get(index) for index in range(point_count))


def _expand_sides(*names: str) -> JointNames:
    return tuple(f"{side}_{name}" for name in names for side in ("left", "right"))


MEDIAPIPE_BODY_POINTS = (
    "nose", "left_eye_inner", "left_eye", "left_eye_outer", "right_eye_inner", "right_eye", "right_eye_outer",
    "left_ear", "right_ear", "mouth_left", "mouth_right",
    *_expand_sides("shoulder", "elbow", "wrist", "pinky", "index", "thumb"),
    *_expand_sides("hip", "knee", "ankle", "heel", "foot_index"),
)  # fmt: skip
MEDIAPIPE_BODY = tuple(map(parse_joint_name, MEDIAPIPE_BODY_POINTS))
FACE_MESH = {4: "nose", 386: "left_eye", 159: "right_eye", 291: "left_mouth", 61: "right_mouth"}
MEDIAPIPE_75: JointNames = MEDIAPIPE_BODY + skeleton.LEFT_HAND + skeleton.RIGHT_HAND

_COCO_UPPER_BODY = ("nose", *_expand_sides("eye", "ear", "shoulder", "elbow", "wrist"))
_OPENPOSE_ARMS = (
    "nose", "neck", "right_shoulder", "right_elbow", "right_wrist", "left_shoulder", "left_elbow", "left_wrist",
)  # fmt: skip
_OPENPOSE_HEAD = ("right_eye", "left_eye", "right_ear", "left_ear")

# The parts of a layout. The number in a name is the part's point count.
BODIES: dict[str, JointNames] = {
    "body33": MEDIAPIPE_BODY,
    "body25": MEDIAPIPE_BODY[:25],  # older MediaPipe's upper body
    "body23": MEDIAPIPE_BODY[:23],  # without the hips
    "openpose25": (*_OPENPOSE_ARMS, *[None] * 7, *_OPENPOSE_HEAD, *[None] * 6),
    "openpose18": (*_OPENPOSE_ARMS, *[None] * 6, *_OPENPOSE_HEAD),
    "coco17": (*_COCO_UPPER_BODY, *[None] * 6),
    "coco23": (*_COCO_UPPER_BODY, *[None] * 12),
    "arms4": _expand_sides("shoulder", "wrist"),
}
FACES: dict[str, JointNames] = {
    **{f"face{count}": _expand_sparse_names(count, FACE_MESH) for count in (468, 478)},
    **{f"face{count}": _expand_sparse_names(count, {54: "left_mouth", 48: "right_mouth"}) for count in (68, 70)},
}
_HANDS: dict[str, JointNames] = {
    "left": skeleton.LEFT_HAND,
    "right": skeleton.RIGHT_HAND,
    "left20": skeleton.LEFT_HAND[1:],
    "right20": skeleton.RIGHT_HAND[1:],
}
PARTS = BODIES | FACES | _HANDS
