"""The skeleton onto which every reader maps its points. Left and right are from the signer's point of view."""

import numpy as np

BODY = (
    "nose", "neck", "left_eye", "right_eye", "left_ear", "right_ear", "left_mouth", "right_mouth",
    "left_shoulder", "right_shoulder", "left_elbow", "right_elbow", "left_wrist", "right_wrist",
)  # fmt: skip
FINGERS = ("thumb", "index", "middle", "ring", "little")
# MediaPipe, OpenPose and COCO all use this order: the root, then each finger from base (1) to tip (4).
HAND = ("root", *(f"{finger}_{joint}" for finger in FINGERS for joint in range(1, 5)))
LEFT_HAND = tuple(f"left_hand_{name}" for name in HAND)
RIGHT_HAND = tuple(f"right_hand_{name}" for name in HAND)
JOINTS = BODY + LEFT_HAND + RIGHT_HAND
JOINT_INDEX = {name: index for index, name in enumerate(JOINTS)}


def get_joint_indices(*names: str) -> np.ndarray:
    """Returns the index in `JOINTS` of each of `names`."""
    return np.array([JOINT_INDEX[name] for name in names])


def get_pair_indices(name: str) -> np.ndarray:
    """Returns the indices of the left and the right joint called `name`, such as "wrist"."""
    return get_joint_indices(f"left_{name}", f"right_{name}")


def _mirror_name(name: str) -> str:
    return name.replace("left", "right") if "left" in name else name.replace("right", "left")


HANDS = np.stack([get_joint_indices(*LEFT_HAND), get_joint_indices(*RIGHT_HAND)])  # [2, 21]
PALM = HAND.index("middle_1")  # the knuckle that represents a hand's position
PALMS = HANDS[:, PALM]
MIRRORED = get_joint_indices(*map(_mirror_name, JOINTS))  # the index of the opposite side's joint
HAND_PARENTS = np.array([0 if joint % 4 == 1 else joint - 1 for joint in range(1, len(HAND))])  # of joints 1 to 20
BONES = np.array(
    [
        *(get_pair_indices(name) for name in ("eye", "mouth", "shoulder")),
        *zip(get_pair_indices("shoulder"), get_pair_indices("elbow"), strict=True),
        *zip(get_pair_indices("elbow"), get_pair_indices("wrist"), strict=True),
        *(bone for hand in HANDS for bone in zip(hand[HAND_PARENTS], hand[1:], strict=True)),
    ]
)

# The 54 joints of SPOTER, in its order: the body, then each hand with its fingers from tip to base.
SPOTER_BODY = (
    "nose", "neck", "right_eye", "left_eye", "right_ear", "left_ear",
    "right_shoulder", "left_shoulder", "right_elbow", "left_elbow", "right_wrist", "left_wrist",
)  # fmt: skip
_SPOTER_HAND = [0, 8, 7, 6, 5, 12, 11, 10, 9, 16, 15, 14, 13, 20, 19, 18, 17, 4, 3, 2, 1]
SPOTER_JOINTS = np.concatenate([get_joint_indices(*SPOTER_BODY), *HANDS[:, _SPOTER_HAND]])

# The transfer paper's 46 joints.
ICONICITY_JOINTS = np.concatenate([*HANDS, get_pair_indices("shoulder"), get_pair_indices("wrist")])
