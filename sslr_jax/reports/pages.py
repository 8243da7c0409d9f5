"""Renders self-contained HTML pages from the templates in this directory."""

import base64

import jinja2
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.clip import DEFAULT_FPS, Clip

# The keys are those that skeleton.js reads.
SKELETON_TOPOLOGY = {
    "bones": skeleton.BONES.tolist(),
    "leftHandStart": int(skeleton.HANDS[0, 0]),
    "rightHandStart": int(skeleton.HANDS[1, 0]),
    "jointCount": len(skeleton.JOINTS),
}


def render_template(template_name: str, **variables: object) -> bytes:
    """Renders the template `template_name` with `variables` to UTF-8. Text is escaped for HTML."""
    loader = jinja2.PackageLoader("sslr_jax.reports", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template(template_name).render(variables).encode()


def encode_animation(clip: Clip, max_frame_count: int) -> dict[str, object]:
    """Encodes up to `max_frame_count` evenly spaced frames of `clip` for skeleton.js.

    Returns:
      `points`, the Base64 of uint8 [frames, joints, 2], and `durationSeconds`. x and y lie between 1 and 255 in a
      square around the signer, and are 0 for a missing joint.
    """
    frame_indices = np.unique(np.linspace(0, len(clip) - 1, max_frame_count).round().astype(int))
    points, mask = clip.points[frame_indices, :, :2] * clip.size, clip.mask[frame_indices]
    if mask.any():
        minimum, maximum = points[mask].min(0), points[mask].max(0)
        points = 128 + 240 * (points - (minimum + maximum) / 2) / max((maximum - minimum).max(), 1e-9)
    quantized_points = np.where(mask[..., None], points, 0).round().astype(np.uint8)
    return {
        "points": base64.b64encode(quantized_points.tobytes()).decode(),
        "durationSeconds": len(clip) / (clip.fps or DEFAULT_FPS),
    }
