"""ResNet-50 (v1.5) as a frozen feature extractor, and conversion of its parameters from Hugging Face's layout."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np

_STAGES = ((3, 64), (4, 128), (6, 256), (3, 512))  # the block count and the bottleneck width
_BATCH_NORM_EPSILON = 1e-5
_KERNEL_SUFFIX = ".convolution.weight"


def _create_conv(name: str, features: int, kernel_size: int, stride: int = 1) -> nn.Conv:
    shape = (kernel_size, kernel_size)
    return nn.Conv(features, shape, stride, padding=kernel_size // 2, precision="highest", name=name)


class ResNet50(nn.Module):
    """ResNet-50 without its classifier. It is never trained, so each batch norm is folded into its convolution."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """Maps the standardised images `x` [images, height, width, 3] to features [images, 2048]."""
        x = nn.max_pool(nn.relu(_create_conv("embedder.embedder", 64, 7, 2)(x)), (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage_index, (block_count, width) in enumerate(_STAGES):
            for block_index in range(block_count):
                name = f"encoder.stages.{stage_index}.layers.{block_index}"
                stride = 2 if stage_index and not block_index else 1
                y = nn.relu(_create_conv(f"{name}.layer.0", width, 1)(x))
                y = nn.relu(_create_conv(f"{name}.layer.1", width, 3, stride)(y))
                shortcut = x if block_index else _create_conv(f"{name}.shortcut", 4 * width, 1, stride)(x)
                x = nn.relu(shortcut + _create_conv(f"{name}.layer.2", 4 * width, 1)(y))
        return x.mean((1, 2))


def fold_batch_norms(tensors: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Returns the parameters of `ResNet50`, given the `tensors` of `microsoft/resnet-50` by name."""
    params = {}
    for name in (key.removesuffix(_KERNEL_SUFFIX) for key in tensors if key.endswith(_KERNEL_SUFFIX)):
        norm = f"{name}.normalization"
        scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
        params[name.removeprefix("resnet.")] = {
            "kernel": tensors[name + _KERNEL_SUFFIX].transpose(2, 3, 1, 0) * scale,
            "bias": tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * scale,
        }
    return params
