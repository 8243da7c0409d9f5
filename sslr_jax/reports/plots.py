"""Renders the plots of studies as PNG files."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

_RC_PARAMS: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MAX_GROUPS_PER_PANEL = 3
_MAX_PANELS_PER_ROW = 3
_MAX_HEATMAPS_PER_ROW = 6
# The extent of a heatmap, in shoulder widths from the neck, with y down.
_HEATMAP_X_RANGE = (-1.4, 1.4)
_HEATMAP_Y_RANGE = (-1.4, 1.6)
_HEATMAP_BIN_COUNT = 60
_HEATMAP_SIGMA_BINS = 1.5


class ScorePoint(NamedTuple):
    """The scores of one cell of a study at one stage of training."""

    level: str  # on the plotted axis
    group: str  # the levels of the other axes
    stage: str  # empty if the study has only one stage
    scores: np.ndarray  # [seeds]
    published_score: float | None


def render_png(figure: Figure, caption: str = "") -> bytes:
    """Renders `figure` as PNG, with `caption` below it."""
    if caption:
        figure.supxlabel(textwrap.fill(caption, int(figure.get_figwidth() * 16)), fontsize=8, color="0.35")
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Matplotlib warns about scripts that it cannot shape
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


@matplotlib.rc_context(_RC_PARAMS)
def plot_scores_by_level(
    points: list[ScorePoint], axis_name: str, score_name: str, caption: str, *, is_ordinal: bool
) -> bytes:
    """Plots the mean and standard deviation of scores against the levels of a study's axis.

    Args:
      points: the scores. Each pair of a group and a stage is one series.
      axis_name: the label of the levels' axis.
      score_name: the label of the scores' axis.
      caption: the text below the plot.
      is_ordinal: whether the levels are ordered. If so, each series is a line. Otherwise each level is a row of dots.

    Returns:
      The content of a PNG file.
    """
    levels = list(dict.fromkeys(point.level for point in points))
    groups = list(dict.fromkeys(point.group for point in points))
    panels = [groups] if len(groups) <= _MAX_GROUPS_PER_PANEL else [[group] for group in groups]
    column_count = min(len(panels), _MAX_PANELS_PER_ROW)
    row_count = math.ceil(len(panels) / column_count)
    panel_height_inches = 3.4 if is_ordinal else 1 + 0.3 * len(levels)
    series_spacing = 0.04 if is_ordinal else 0.2
    figure = Figure((5 + 2.5 * column_count, 1 + row_count * panel_height_inches), layout="constrained")
    grid = figure.subplots(row_count, column_count, squeeze=False, sharex=True, sharey=True).ravel()
    for axes, panel_groups in itertools.zip_longest(grid, panels):
        if panel_groups is None:
            axes.remove()
            continue
        series_keys = list(dict.fromkeys((point.group, point.stage) for point in points if point.group in panel_groups))
        for series_index, (group, stage) in enumerate(series_keys):
            series = [point for point in points if (point.group, point.stage) == (group, stage)]
            offset = (series_index - (len(series_keys) - 1) / 2) * series_spacing
            positions = np.array([levels.index(point.level) for point in series]) + offset
            label = ", ".join(filter(None, [group if len(panels) == 1 else "", stage])) or "measured"
            _draw_series(axes, series, positions, label, f"C{panel_groups.index(group)}", is_ordinal=is_ordinal)
        if is_ordinal:
            axes.set_xticks(range(len(levels)), levels)
            axes.set(xlabel=axis_name, ylabel=score_name)
        else:
            axes.set_yticks(range(len(levels)), levels)
            axes.set(xlabel=score_name, ylabel=axis_name)
        if len(panels) > 1:
            axes.set_title(panel_groups[0])
        axes.yaxis.set_inverted(not is_ordinal)
        axes.grid(axis="y" if is_ordinal else "x", alpha=0.3)
        axes.tick_params(labelbottom=True, labelleft=True)
    handles_by_label = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles_by_label.values(), handles_by_label.keys(), loc="outside upper center", ncols=2, fontsize=9)
    return render_png(figure, caption)


def _draw_series(
    axes: Axes, points: list[ScorePoint], positions: np.ndarray, label: str, color: str, *, is_ordinal: bool
) -> None:
    """Draws `points` with error bars, and any published scores, at `positions` [points] on the levels' axis."""
    means = [point.scores.mean() for point in points]
    deviations = [point.scores.std(ddof=1) if len(point.scores) > 1 else 0 for point in points]
    is_supervised = points[0].stage == "supervised"
    style: dict[str, Any] = {
        "color": color,
        "markerfacecolor": "white" if is_supervised else color,
        "marker": "o",
        "elinewidth": 1,
    }
    if is_ordinal:
        axes.errorbar(positions, means, yerr=deviations, ls="--" if is_supervised else "-", label=label, **style)
    else:
        axes.errorbar(means, positions, xerr=deviations, ls="", label=label, **style)
    if any(point.published_score is not None for point in points):
        published_scores = [np.nan if point.published_score is None else point.published_score for point in points]
        x, y = (positions, published_scores) if is_ordinal else (published_scores, positions)
        published_label = f"published, {label}".removesuffix(", measured")
        axes.plot(x, y, "+" if is_supervised else "x", color="0.3", label=published_label)


@matplotlib.rc_context(_RC_PARAMS)
def plot_scores_by_cycle(rows: Sequence[Sequence[Any]], score_name: str, caption: str) -> bytes:
    """Plots the score and the precision of the pseudo-labels against the cycle.

    Args:
      rows: each starts with a series' name, a cycle, the mean score, its standard deviation and the precision. The
        rows of one series are consecutive.
      score_name: the label of the scores' axis.
      caption: the text below the plot.

    Returns:
      The content of a PNG file.
    """
    figure = Figure((9, 4), layout="constrained")
    score_axes, precision_axes = figure.subplots(1, 2, sharex=True)
    for name, series_rows in itertools.groupby(rows, lambda row: row[0]):
        cycles, means, deviations, precisions = np.array([row[1:5] for row in series_rows], float).T
        [line] = score_axes.plot(cycles, means, ".-", label=name)
        color = line.get_color()
        score_axes.fill_between(cycles, means - deviations, means + deviations, color=color, alpha=0.12, lw=0)
        precision_axes.plot(cycles, precisions, ".-", color=color)
    score_axes.set(xlabel="cycle", ylabel=score_name)
    precision_axes.set(xlabel="cycle", ylabel="correct pseudo-labels (%)")
    score_axes.locator_params("x", integer=True)
    figure.legend(*score_axes.get_legend_handles_labels(), loc="outside upper center", ncols=6)
    return render_png(figure, f"{caption} Bands: standard deviation over seeds.")


@matplotlib.rc_context(_RC_PARAMS)
def plot_hand_heatmaps(points_by_dataset: Mapping[str, Mapping[str, np.ndarray]], caption: str) -> bytes:
    """Plots the density of hand positions over a signer's outline, for each dataset and concept.

    Args:
      points_by_dataset: positions [points, 2] in signing space, by dataset and then by concept.
      caption: the text below the plot.

    Returns:
      The content of a PNG file.
    """
    from scipy.ndimage import gaussian_filter  # slow to import, and no other plot needs it

    panels = [
        (concept, dataset_name, points)
        for dataset_name, points_by_concept in points_by_dataset.items()
        for concept, points in points_by_concept.items()
        if len(points)
    ]
    panels.sort(key=lambda panel: panel[0])  # so that the datasets of one concept are adjacent
    column_count = max(2, min(len(panels), _MAX_HEATMAPS_PER_ROW))
    row_count = max(1, math.ceil(len(panels) / column_count))
    figure = Figure((2 * column_count, 0.5 + 2.4 * row_count), layout="constrained")
    for panel_number, (concept, dataset_name, points) in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, column_count, panel_number)
        counts = np.histogram2d(points[:, 0], points[:, 1], _HEATMAP_BIN_COUNT, (_HEATMAP_X_RANGE, _HEATMAP_Y_RANGE))[0]
        density = gaussian_filter(counts, _HEATMAP_SIGMA_BINS).T
        axes.imshow(density, cmap="Reds", extent=(*_HEATMAP_X_RANGE, *_HEATMAP_Y_RANGE[::-1]), interpolation="bilinear")
        axes.add_patch(Ellipse((0, -0.62), 0.5, 0.7, fill=False, color="0.3"))  # the head
        axes.plot([-0.42, -0.5, 0.5, 0.42], [1.4, 0, 0, 1.4], color="0.3", lw=1)  # the torso
        axes.set_title(f"{concept}\n{dataset_name}", fontsize=8)
        axes.set_axis_off()
    return render_png(figure, caption)
