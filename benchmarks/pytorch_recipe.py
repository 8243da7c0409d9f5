"""The model, loss and optimiser of the default recipe in PyTorch, as a speed baseline.

Its features are precomputed on the device, whereas sslr_jax augments and computes them within the timed step.
"""

import itertools

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from sslr_jax.data.clip import Clip

_WIDTH = 128
_HIDDEN_WIDTH = 256
_HEAD_COUNT = 8
_FRAME_COUNT = 16
_HANDSHAPE_FEATURE_COUNT = 107
_LOCATION_FEATURE_COUNT = 47


class Stream(nn.Module):
    """One stream. `layer_widths` are one hand's feature count, then the widths of the layers that the hands share."""

    def __init__(self, *layer_widths: int) -> None:
        super().__init__()
        self.hand_layers = nn.ModuleList(nn.Linear(*widths) for widths in itertools.pairwise(layer_widths))
        self.both_hands = nn.Linear(4 * layer_widths[-1], _WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(_WIDTH) for _ in range(2))
        self.convolution = nn.Conv1d(_WIDTH, _WIDTH, 5, padding=2, groups=_WIDTH, bias=False)
        self.mlp = nn.Sequential(nn.Linear(_WIDTH, _HIDDEN_WIDTH), nn.ReLU(), nn.Linear(_HIDDEN_WIDTH, _WIDTH))
        self.query = nn.Linear(_WIDTH, _HEAD_COUNT, bias=False)
        self.value = nn.Linear(_WIDTH, _HIDDEN_WIDTH)
        self.output = nn.Sequential(nn.Dropout(0.1), nn.Linear(_HIDDEN_WIDTH, _WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.hand_layers:
            x = layer(x).relu()
        x = self.both_hands(x.reshape(len(x), _FRAME_COUNT // 2, -1))
        x = self.norms[1](x + self.mlp(self.convolution(self.norms[0](x).mT).mT))
        attended = self.query(x).softmax(1)[..., None] * self.value(x).relu().unflatten(2, (_HEAD_COUNT, -1))
        return functional.normalize(self.output(attended.sum(1).flatten(1)), dim=1)


class SignNet(nn.Module):
    """The counterpart of `sslr_jax.models.signnet.SignNet` at its default size, with the loss."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.streams = nn.ModuleList(
            [Stream(_HANDSHAPE_FEATURE_COUNT, _WIDTH, _WIDTH // 2), Stream(_LOCATION_FEATURE_COUNT, _WIDTH // 2)]
        )
        self.head = nn.Parameter(0.05 * torch.randn(2, class_count, _WIDTH))

    def forward(self, features: list[torch.Tensor], labels: torch.Tensor) -> torch.Tensor:
        """Returns the loss of each stream's `features` [clips, frames, 2 hands, values] for `labels` [clips]."""
        embeddings = torch.stack([stream(x) for stream, x in zip(self.streams, features, strict=True)])
        logits = 16 * embeddings @ functional.normalize(self.head, dim=2).mT
        ensemble_loss = functional.cross_entropy(logits.mean(0), labels, label_smoothing=0.2)
        stream_loss = functional.cross_entropy(logits.flatten(0, 1), labels.repeat(2), label_smoothing=0.2)
        return 0.6 * ensemble_loss + 0.4 * stream_loss


def _orthogonalize(x: torch.Tensor, coefficients: tuple[float, ...], step_count: int, epsilon: float) -> torch.Tensor:
    """Runs Muon's Newton-Schulz steps in float32. PyTorch uses bfloat16, which is many times slower on most CPUs."""
    if len(x) > x.shape[1]:
        return _orthogonalize(x.T, coefficients, step_count, epsilon).T
    linear, cubic, quintic = coefficients
    x = x / x.norm().clamp(min=epsilon)
    for _ in range(step_count):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


class RecipeTrainer:
    """Trains `SignNet` on one fixed batch of random features.

    Args:
      class_count: the number of glosses.
      batch_size: the number of clips in the batch.
      mode: `PyTorch`, `torch.compile`, or `CUDA graph`, which replays the whole step without running Python.
    """

    def __init__(self, class_count: int, batch_size: int, mode: str) -> None:
        self._has_gpu = torch.cuda.is_available()
        with torch.device("cuda" if self._has_gpu else "cpu"):
            model = SignNet(class_count)
            self._labels = torch.randint(class_count, (batch_size,))
            self._features = [
                torch.randn(batch_size, _FRAME_COUNT, 2, feature_count)
                for feature_count in (_HANDSHAPE_FEATURE_COUNT, _LOCATION_FEATURE_COUNT)
            ]
        matrices = [param for param in model.parameters() if param.ndim == 2]
        other_params = [param for param in model.parameters() if param.ndim != 2]
        if not self._has_gpu:
            torch.optim._muon._zeropower_via_newtonschulz = _orthogonalize  # pyrefly: ignore[bad-assignment]
        self._optimizers = (
            torch.optim.Muon(matrices, 6e-3, 0.4, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(other_params, 6e-3, weight_decay=0.4, fused=True, capturable=self._has_gpu),
        )
        self._model = model
        self._compute_loss = torch.compile(model) if mode == "torch.compile" else model
        self._graph = None
        if mode == "CUDA graph":
            with torch.cuda.stream(torch.cuda.Stream()):  # a capture needs a warm-up on another stream
                self._update_params()
            torch.cuda.synchronize()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self._loss = self._update_params()
            self._graph = graph

    def run_step(self, clips: list[Clip], labels: np.ndarray) -> torch.Tensor:
        """Runs one training step on the fixed batch, and returns the loss. `clips` and `labels` are unused."""
        if self._graph is None:
            return self._update_params()
        self._graph.replay()
        return self._loss

    def _update_params(self) -> torch.Tensor:
        self._model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=self._has_gpu, cache_enabled=False):  # as in sslr_jax
            loss = self._compute_loss(self._features, self._labels)
        loss.backward()
        for optimizer in self._optimizers:
            optimizer.step()
        return loss.detach()
