"""The two papers' models and training steps in PyTorch, written from their descriptions, as speed baselines."""

import numpy as np
import torch
from torch import nn

from sslr_jax.data import skeleton
from sslr_jax.data.clip import Clip

# Indices into `skeleton.SPOTER_JOINTS`.
_BODY_JOINT_COUNT = len(skeleton.SPOTER_BODY)
_NECK = 1
_LEFT_EYE = 3
_RIGHT_SHOULDER = 6
_LEFT_SHOULDER = 7
_ARMS = (((1, 7, 9, 11), range(12, 33)), ((1, 6, 8, 10), range(33, 54)))  # each arm's chain of joints, and its hand


class DecoderLayer(nn.Module):
    """A transformer decoder layer for one query, whose self-attention reduces to a value projection."""

    def __init__(self) -> None:
        super().__init__()
        self.self_attention = nn.Sequential(nn.Linear(108, 108), nn.Linear(108, 108), nn.Dropout(0.1))
        self.cross_attention = nn.MultiheadAttention(108, 9, 0.1, batch_first=True)
        self.dropout = nn.Dropout(0.1)
        self.mlp = nn.Sequential(
            nn.Linear(108, 2048), nn.ReLU(), nn.Dropout(0.1), nn.Linear(2048, 108), nn.Dropout(0.1)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(108) for _ in range(3))

    def forward(self, x: torch.Tensor, memory: torch.Tensor, padding_mask: torch.Tensor | None) -> torch.Tensor:
        x = self.norms[0](x + self.self_attention(x))
        attended, _ = self.cross_attention(x, memory, memory, padding_mask, need_weights=False)
        x = self.norms[1](x + self.dropout(attended))
        return self.norms[2](x + self.mlp(x))


class Spoter(nn.Module):
    """The counterpart of `sslr_jax.models.spoter.Spoter` at its default size."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(108, 9, 2048, 0.1, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 6, nn.LayerNorm(108), enable_nested_tensor=False)
        self.decoder = nn.ModuleList(DecoderLayer() for _ in range(6))
        self.positions = nn.Parameter(0.1 * torch.randn(256, 108))
        self.query = nn.Parameter(torch.rand(1, 1, 108))
        self.head = nn.Sequential(nn.LayerNorm(108), nn.Linear(108, class_count))

    def forward(self, x: torch.Tensor, frame_counts: torch.Tensor) -> torch.Tensor:
        padding_mask = torch.arange(x.shape[1], device=x.device) >= frame_counts[:, None] if len(x) > 1 else None
        memory = self.encoder(x + self.positions[: x.shape[1]], src_key_padding_mask=padding_mask)
        query = self.query.expand(len(x), 1, 108)
        for layer in self.decoder:
            query = layer(query, memory, padding_mask)
        return self.head(query[:, 0])


class MlpGru(nn.Module):
    """The counterpart of `sslr_jax.models.mlp_gru.MlpGru` at its default size."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.mlp = nn.Linear(138, 512)
        self.gru = nn.GRU(512, 1024, batch_first=True)
        self.head = nn.Linear(1024, class_count)

    def forward(self, x: torch.Tensor, frame_counts: torch.Tensor) -> torch.Tensor:
        states, _ = self.gru(self.mlp(x).relu())
        return self.head(states[torch.arange(len(x)), frame_counts - 1])


def compute_spoter_features(clip: Clip, rng: np.random.Generator) -> np.ndarray:
    """Returns [frames, 108]: `clip` after SSLR's augmentation with `rng` and its normalisation, vectorised in NumPy."""
    xy, mask = clip.points[:, skeleton.SPOTER_JOINTS, :2], clip.mask[:, skeleton.SPOTER_JOINTS]
    xy = xy + rng.normal(0, 0.001, xy.shape) - 0.5
    points = xy[..., 0] + 1j * xy[..., 1]  # complex, so that a rotation is a product
    points[:, _NECK] = (points[:, _RIGHT_SHOULDER] + points[:, _LEFT_SHOULDER]) / 2
    mask[:, _NECK] = True
    if rng.random() < 0.5:
        points *= np.exp(1j * np.radians(rng.uniform(-13, 13)))
    for chain, hand in _ARMS if rng.random() < 0.5 else ():
        for index in np.flatnonzero(rng.random(4) < 0.3):
            distal_joints, pivot = [*chain[index + 1 :], *hand], points[:, chain[index], None]
            rotation = np.exp(1j * np.radians(rng.uniform(-4, 4)))
            points[:, distal_joints] = pivot + (points[:, distal_joints] - pivot) * rotation
    xy = np.stack([points.real, points.imag], -1)
    if rng.random() < 0.5:
        low_margin, high_margin = rng.uniform(0, 0.15, (2, 2))
        xy = xy * (1 - low_margin - high_margin) + (low_margin - high_margin) / 2
    shoulder_width = np.linalg.norm(xy[:, _LEFT_SHOULDER] - xy[:, _RIGHT_SHOULDER], axis=-1)
    corner = np.stack([xy[:, _NECK, 0] - 3 * shoulder_width, xy[:, _LEFT_EYE, 1] - shoulder_width], -1)
    body = (xy[:, :_BODY_JOINT_COUNT] - corner[:, None]) / (6 * shoulder_width[:, None, None] + 1e-6)
    hands = xy[:, _BODY_JOINT_COUNT:].reshape(len(xy), 2, 21, 2)
    min_corner, max_corner = hands.min(2, keepdims=True), hands.max(2, keepdims=True)
    box_size = 1.2 * (max_corner - min_corner).max(-1, keepdims=True) + 1e-6
    hands = (hands - (min_corner + max_corner) / 2) / box_size + 0.5
    return (np.concatenate([body, hands.reshape(len(xy), 42, 2)], 1) * mask[..., None] - 0.5).reshape(len(xy), -1)


def compute_gru_features(clip: Clip, rng: np.random.Generator) -> np.ndarray:
    """Returns the raw coordinates [frames, 138] of `clip`. `rng` is unused, since the paper has no augmentation."""
    return clip.points[:, skeleton.ICONICITY_JOINTS].reshape(len(clip), -1)


class PaperTrainer:
    """Trains a paper's model. Each batch is padded only to its longest clip.

    Args:
      model_kind: `spoter` or `mlp_gru`.
      class_count: the number of glosses.
      use_compile: whether to apply `torch.compile` to the model.
    """

    def __init__(self, model_kind: str, class_count: int, use_compile: bool) -> None:
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        torch.backends.cudnn.allow_tf32 = False  # float32 products, as in sslr_jax
        is_spoter = model_kind == "spoter"
        model = (Spoter if is_spoter else MlpGru)(class_count).to(self._device)
        self._compute_features = compute_spoter_features if is_spoter else compute_gru_features
        params = model.parameters()
        self._optimizer = torch.optim.SGD(params, 1e-3) if is_spoter else torch.optim.Adam(params, 1e-5, fused=True)
        self._model = torch.compile(model, dynamic=True) if use_compile else model
        self._rng = np.random.default_rng(0)

    def run_step(self, clips: list[Clip], labels: np.ndarray) -> torch.Tensor:
        """Runs one training step on `clips` and their `labels`, and returns the loss."""
        features = [torch.from_numpy(self._compute_features(clip, self._rng)).float() for clip in clips]
        x = nn.utils.rnn.pad_sequence(features, batch_first=True).to(self._device)
        logits = self._model(x, torch.tensor([len(clip) for clip in clips], device=self._device))
        loss = nn.functional.cross_entropy(logits, torch.from_numpy(labels).long().to(self._device))
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.detach()
