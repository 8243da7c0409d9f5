"""Assignment of each frame's two hand slots to the left and the right hand. The input's slot order is never trusted."""

import jax
import jax.numpy as jnp
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.assembly import find_swapped_hands
from sslr_jax.geometry.pose_sequence import PoseSequence, compute_masked_mean, compute_norm

NO_SLOT = -1  # the hand is masked
IDLE_SLOT = -2  # the hand, its wrist and its elbow are masked

_BODY_JOINT_COUNT = len(skeleton.BODY)
_WRISTS = skeleton.get_pair_indices("wrist")
_ELBOWS = skeleton.get_pair_indices("elbow")
_ARM_MASKS = np.stack([np.isin(np.arange(_BODY_JOINT_COUNT), arm) for arm in zip(_ELBOWS, _WRISTS, strict=True)])
_KNUCKLES = [5, 9, 13, 17]
_MIDDLE_JOINTS = [6, 10, 14, 18]
# These pairs are about half a hand's radius apart in any handshape. Random points are 1.3 times the radius apart.
_ADJACENT_JOINT_PAIRS = np.array([(5, 9), (9, 13), (13, 17), (7, 8), (11, 12), (15, 16), (19, 20)])
_MAX_JOINT_SPACING = 1.0  # hand radii

# Scores and costs, in the units of `_score_chirality`, which gives at most 1 per hand and frame.
_WRIST_SCORE = 100.0
_SIDE_SCORE = 1.0
_COST_PER_RADIUS_MOVED = 2.0
_VISIBILITY_CHANGE_COST = 6.0
_PROHIBITIVE_COST = 1e3


def assign_hand_slots(pose: PoseSequence) -> jax.Array:
    """Determines which slot holds the left hand and which the right, in each frame.

    A hand is assigned to the nearer wrist. Without wrists, its shape and side decide, summed over the frames through
    which it can be tracked. Points that do not have the proportions of a hand get no slot.

    Args:
      pose: an upright clip.

    Returns:
      int [frames, 2]: the slot (0 or 1) of the left and of the right hand, or `NO_SLOT`.
    """
    hands, hand_mask = pose.points[:, skeleton.HANDS], pose.mask[:, skeleton.HANDS]
    centers = compute_masked_mean(hands, hand_mask[..., None], 2)
    radii = jnp.sqrt(compute_masked_mean(compute_norm(hands - centers[:, :, None]) ** 2, hand_mask, 2))
    is_present = radii > 1e-4 * compute_norm(centers)
    first, second = _ADJACENT_JOINT_PAIRS.T
    spacings = compute_norm(hands[:, :, first] - hands[:, :, second]) / jnp.maximum(radii, 1e-9)[..., None]
    pair_mask = is_present[..., None] & hand_mask[:, :, first] & hand_mask[:, :, second]
    is_present &= compute_masked_mean(spacings, pair_mask) < _MAX_JOINT_SPACING

    has_wrists = pose.mask[:, _WRISTS].all(1) & pose.mask[:, skeleton.HANDS[:, 0]].any(1)
    is_swapped_by_wrists = find_swapped_hands(pose.points, pose.mask)

    def infer_swaps() -> jax.Array:
        scaled_hands = hands / jnp.maximum(radii, 1e-9)[..., None, None]
        chirality = jnp.where(is_present & hand_mask.all(-1), _score_chirality(scaled_hands), 0)
        mean_radius = jnp.maximum(compute_masked_mean(radii, is_present), 1e-9)
        scores = chirality[:, 0] - chirality[:, 1]
        scores += _SIDE_SCORE * is_present.all(1) * jnp.tanh((centers[:, 1, 0] - centers[:, 0, 0]) / (2 * mean_radius))
        scores = jnp.where(has_wrists, jnp.where(is_swapped_by_wrists, _WRIST_SCORE, -_WRIST_SCORE), scores)
        scores = jnp.where(is_present.any(1), scores, 0)
        return _decode_swaps(scores, _compute_switch_costs(centers / mean_radius, is_present))

    # The wrists' score dominates the others, so a clip that has wrists wherever it has a hand needs no decoding.
    is_swapped = jax.lax.cond((has_wrists | ~is_present.any(1)).all(), lambda: is_swapped_by_wrists, infer_swaps)
    slots = jnp.where(is_swapped[:, None], np.array([[1, 0]]), np.array([[0, 1]]))
    return jnp.where(jnp.take_along_axis(is_present.astype(int), slots, 1) > 0, slots, NO_SLOT)


def apply_hand_slots(pose: PoseSequence, slots: jax.Array) -> PoseSequence:
    """Reorders the hands of a clip, so that the left hand is first.

    Args:
      pose: the clip.
      slots: int [frames, 2], from `assign_hand_slots`. `NO_SLOT` masks a hand, and `IDLE_SLOT` masks its arm too.
    """
    hands, hand_mask = pose.points[:, skeleton.HANDS], pose.mask[:, skeleton.HANDS]
    is_first, is_second = (slots == 0)[..., None], (slots == 1)[..., None]
    hands = jnp.where(is_second[..., None], hands[:, 1:], hands[:, :1]).reshape(-1, skeleton.HANDS.size, 2)
    hand_mask = ((is_first & hand_mask[:, :1]) | (is_second & hand_mask[:, 1:])).reshape(-1, skeleton.HANDS.size)
    points = jnp.concatenate([pose.points[:, :_BODY_JOINT_COUNT], hands], 1)
    body_mask = pose.mask[:, :_BODY_JOINT_COUNT] & ~((slots == IDLE_SLOT)[..., None] & _ARM_MASKS[None]).any(1)
    return PoseSequence(points, jnp.concatenate([body_mask, hand_mask], 1)).replace_points(points)


def _compute_cross_product(first: jax.Array, second: jax.Array) -> jax.Array:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _score_chirality(hands: jax.Array) -> jax.Array:
    """Scores `hands` [..., 21, 2], in units of the hand's radius, from -1 for a left hand to 1 for a right hand.

    In two dimensions, the palm of one hand resembles the back of the other. But the fingers and the thumb bend towards
    the palm, and a hand mostly points inwards. The weights come from a logistic regression on the training clips of
    WLASL, INCLUDE and AEC. Mirroring negates each term.
    """
    root = hands[..., 0, :]
    palm_axis = hands[..., _KNUCKLES, :].mean(-2) - root
    knuckle_line = hands[..., 5, :] - hands[..., 17, :]
    fingers = (hands[..., _MIDDLE_JOINTS, :] - hands[..., _KNUCKLES, :]).mean(-2)
    thumb_base = hands[..., 2, :] - (root + hands[..., 5, :]) / 2
    thumb = hands[..., 4, :] - hands[..., 2, :]
    thumb_alignment = (knuckle_line * thumb_base).sum(-1)
    terms = (
        (2.1, fingers[..., 0] * (palm_axis * palm_axis).sum(-1)),
        (4.0, _compute_cross_product(knuckle_line, thumb_base)),
        (1.8, _compute_cross_product(thumb_base, fingers) * palm_axis[..., 1]),
        (2.7, palm_axis[..., 0] * thumb_alignment),
        (1.8, _compute_cross_product(thumb_base, thumb) * thumb[..., 1]),
        (-1.1, _compute_cross_product(palm_axis, thumb) * thumb_alignment),
    )
    return jnp.tanh(sum(weight * jnp.tanh(term) for weight, term in terms) / 3)


def _compute_switch_costs(centers: jax.Array, is_present: jax.Array) -> jax.Array:
    """Returns [frames]: the extra cost of switching the slot order, relative to the previous frame with a hand.

    Args:
      centers: [frames, 2 slots, 2], in hand radii.
      is_present: bool [frames, 2 slots].
    """
    frame_indices = jnp.arange(centers.shape[0])
    latest_indices = jax.lax.cummax(jnp.where(is_present.any(1), frame_indices, -1))
    previous_indices = jnp.concatenate([jnp.array([-1]), latest_indices[:-1]])
    previous_centers = centers[previous_indices]
    was_present = is_present[previous_indices] & (previous_indices >= 0)[:, None]

    def compute_cost(centers: jax.Array, is_present: jax.Array) -> jax.Array:
        distances = compute_norm(centers - previous_centers)
        movement_costs = jnp.minimum(_COST_PER_RADIUS_MOVED * distances, 2 * _VISIBILITY_CHANGE_COST)
        visibility_costs = _VISIBILITY_CHANGE_COST * (is_present ^ was_present)
        return jnp.where(is_present & was_present, movement_costs, visibility_costs).sum(1)

    extra_costs = compute_cost(centers[:, ::-1], is_present[:, ::-1]) - compute_cost(centers, is_present)
    # The previous positions count for less after a longer gap. The order cannot switch in a frame with no hand.
    return jnp.where(is_present.any(1), extra_costs / jnp.sqrt(frame_indices - previous_indices), _PROHIBITIVE_COST)


def _decode_swaps(swap_scores: jax.Array, switch_costs: jax.Array) -> jax.Array:
    """Returns bool [frames]: the best sequence of the two states swapped and unswapped, by Viterbi's algorithm.

    `margin` is the score of the best path that ends swapped, minus that of the best path that ends unswapped.
    """

    def step_forward(margin: jax.Array, frame: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        score, cost = frame
        margin = score + jnp.maximum(margin, -cost) - jnp.maximum(0, margin - cost)
        return margin, margin

    def step_backward(threshold: jax.Array, frame: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        margin, cost = frame
        is_swapped = margin > threshold
        return jnp.where(is_swapped, -cost, cost), is_swapped

    _, margins = jax.lax.scan(step_forward, jnp.zeros(()), (swap_scores, switch_costs))
    return jax.lax.scan(step_backward, jnp.zeros(()), (margins, switch_costs), reverse=True)[1]
