"""95% confidence intervals for an accuracy, and for the difference between two models on the same clips."""

from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval


class PairedDifference(NamedTuple):
    """The difference between two top-1 accuracies and the bounds of its 95% interval, each from -1 to 1."""

    mean: float
    low: float
    high: float

    @classmethod
    def from_clip_differences(cls, differences: np.ndarray) -> Self:
        """Summarises `differences` [seeds, clips]: the first model's correctness (0 or 1) minus the second's."""
        return cls(float(differences.mean()), *map(float, compute_paired_interval(differences)))

    @property
    def is_significant(self) -> bool:
        """Whether the interval excludes 0."""
        return self.low > 0 or self.high < 0

    @property
    def conclusion(self) -> str:
        """`better`, `worse` or `not clear`, as a study's tables store it."""
        if not self.is_significant:
            return "not clear"
        return "better" if self.mean > 0 else "worse"

    def format_summary(self) -> str:
        """Returns the difference and its interval in percentage points, followed by the conclusion."""
        mean, low, high = (f"{100 * fraction:+z.1f}" for fraction in (self.mean, self.low, self.high))
        conclusion = f"clearly {self.conclusion}" if self.is_significant else "no clear difference"
        return f"{mean} points of top-1 (95% interval {low} to {high}), {conclusion}"


def compute_wilson_interval(accuracy: float, clip_count: int) -> tuple[float, float]:
    """Returns the 95% Wilson interval of `accuracy` (0 to 1) on `clip_count` clips. More seeds do not narrow it."""
    z = NormalDist().inv_cdf(_UPPER_QUANTILE)
    center = accuracy + z * z / (2 * clip_count)
    half_width = z * (accuracy * (1 - accuracy) / clip_count + (z / (2 * clip_count)) ** 2) ** 0.5
    denominator = 1 + z * z / clip_count
    return max(0.0, (center - half_width) / denominator), min(1.0, (center + half_width) / denominator)


def compute_paired_interval(differences: np.ndarray) -> tuple[float, float]:
    """Computes the 95% interval of a mean difference, with seeds and clips as crossed random effects.

    Each variance gets a separate t quantile (Banerjee, 1961), since a pooled quantile is too narrow with three seeds.
    With one seed, the interval covers only the variation over clips.

    Args:
      differences: [seeds, clips], each from -1 to 1.

    Returns:
      The lower and the upper bound, clipped to [-1, 1].
    """
    from scipy import special  # slow to import, and most commands need no paired interval

    seed_count, clip_count = differences.shape
    if clip_count < 2:
        return -1.0, 1.0
    mean, seed_means, clip_means = differences.mean(), differences.mean(1), differences.mean(0)
    # A sample variance of 0 does not imply that new clips would agree, so the floor is that of one differing clip.
    clip_variance = max(clip_means.var(ddof=1), 1 / clip_count) / clip_count
    seed_variance = 0.0
    if seed_count > 1:
        residuals = differences - seed_means[:, None] - clip_means[None] + mean
        residual_variance = (residuals**2).sum() / ((seed_count - 1) * (clip_count - 1) * seed_count * clip_count)
        seed_variance = max(seed_means.var(ddof=1) / seed_count - residual_variance, 0)
    t_quantiles = special.stdtrit([clip_count - 1, max(seed_count - 1, 1)], _UPPER_QUANTILE)
    half_width = np.sqrt(t_quantiles**2 @ [clip_variance, seed_variance])
    return max(mean - half_width, -1.0), min(mean + half_width, 1.0)
