"""Defines `Study`, which a study's config file returns."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from sslr_jax.config import load_settings
from sslr_jax.config.resolved import Settings
from sslr_jax.data.labels import normalize_label
from sslr_jax.errors import SslrError, check_type

Changes = Mapping[str, object]  # settings by dotted name
Cell = tuple[str, ...]  # one level of each axis


@dataclasses.dataclass(frozen=True)
class Study:
    """A grid of runs.

    Attributes:
      title: the report's heading.
      axes: maps each axis's name to its levels, and each level's name to the settings that it changes. The first axis
        gives the report's rows and the plot's x axis. The key `config` replaces the base config. A cell with
        `compare.enabled` trains its source first.
      config: the base config, as `--config` takes it.
      changes: settings for every run.
      seeds: the number of seeds per cell, starting from 0.
      baseline: the name of a level. Each other cell is compared with the cell that has this level on that axis.
      published: maps a cell to a paper's top-1 in percent, or to a pair of supervised and semi-supervised top-1.
      published_on: a description of the data behind the published figures.
      by_cycle: whether to also report each pseudo-label cycle.
      over_folds: whether the first axis's levels are cross-validation folds. If so, the report adds the mean and
        standard deviation over them.
      notes: sentences for the top of the report.
      overrides: those of `changes` that came from the command's flags.
    """

    title: str
    axes: Mapping[str, Mapping[str, Changes]]
    config: str = "custom"
    changes: Changes = dataclasses.field(default_factory=dict)
    seeds: int = 3
    baseline: str = ""
    published: Mapping[Cell, float | tuple[float, float]] = dataclasses.field(default_factory=dict)
    published_on: str = ""
    by_cycle: bool = False
    over_folds: bool = False
    notes: Sequence[str] = ()
    overrides: Changes = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        remedy = "Give a dict from each axis's name to a dict of its levels."
        check_type("axes", self.axes, Mapping, remedy)
        for levels in self.axes.values():
            check_type("axes", levels, Mapping, remedy)
        check_type("seeds", self.seeds, int, "Give the number of seeds, such as 3.")
        if not self.axes or not all(self.axes.values()) or self.seeds < 1:
            raise SslrError(f"The study {self.title!r} is empty. Give it a seed, and an axis with a level.")
        for axis, levels in self.axes.items():
            for level, changes in levels.items():
                if not (isinstance(level, str) and isinstance(changes, Mapping)):
                    raise SslrError(
                        f"The axis {axis!r} has the level {level!r}: {changes!r}. Write each level of a study as a "
                        'name and its changes: "25%": {"data.labeled_fraction": 0.25}.'
                    )

    def list_cells(self) -> list[Cell]:
        """Returns every combination of one level per axis."""
        return list(itertools.product(*self.axes.values()))

    def load_cell_settings(self, cell: Cell, seed: int) -> Settings:
        """Returns the settings of the run for `cell` and `seed`. A level's changes take precedence over `changes`."""
        changes = {**self.changes, "seed": seed}
        for levels, level in zip(self.axes.values(), cell, strict=True):
            changes |= levels[level]
        return load_settings(str(changes.pop("config", self.config)), changes)

    def get_baseline_cell(self, cell: Cell) -> Cell | None:
        """Returns the cell that `cell` is compared with, or None if there is none."""
        for index, levels in enumerate(self.axes.values()):
            if self.baseline in levels and cell[index] != self.baseline:
                return (*cell[:index], self.baseline, *cell[index + 1 :])
        return None

    def apply_flags(self, overrides: Changes, seed_count: int | None, level_filters: Sequence[str]) -> Study:
        """Returns a copy with the flags of `sslr study` applied.

        Args:
          overrides: settings for every run.
          seed_count: the number of seeds, or None to keep the study's.
          level_filters: the levels to keep, each as `AXIS=LEVEL,LEVEL`.

        Raises:
          SslrError: if `overrides` has a setting that the study varies, or a filter names no axis or level of it.
        """
        if "seed" in overrides:
            raise SslrError("A study sets `seed` itself. Give the number of seeds with --seeds.")
        for (axis, levels), key in itertools.product(self.axes.items(), overrides):
            if all(key in changes for changes in levels.values()):
                raise SslrError(f"This study varies {key} itself. Choose with --only {axis}={next(iter(levels))}.")
        axes = dict(self.axes)
        for level_filter in level_filters:
            axis_text, _, levels_text = level_filter.partition("=")
            axis = _match_name(axis_text, list(axes), "axis")
            kept_levels = {_match_name(text, list(axes[axis]), "level") for text in levels_text.split(",")}
            axes[axis] = {level: changes for level, changes in axes[axis].items() if level in kept_levels}
        return dataclasses.replace(
            self, axes=axes, changes={**self.changes, **overrides}, overrides=overrides, seeds=seed_count or self.seeds
        )


def format_cell(cell: Cell) -> str:
    """Formats the levels of `cell` as in `25% · scratch`."""
    return " · ".join(cell)


def _match_name(text: str, names: list[str], kind: str) -> str:
    """Returns the one of `names` that equals `text` after normalisation. A trailing `%` is optional."""
    for name in names:
        if normalize_label(name).removesuffix("%") == normalize_label(text).removesuffix("%"):
            return name
    raise SslrError(f"--only names the {kind} {text!r}. This study has: {', '.join(names)}.")
