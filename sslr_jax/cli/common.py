"""Converts the flags that several commands share into the library's arguments, and prints results."""

import argparse
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from sslr_jax.data.limits import check_fps
from sslr_jax.data.read_options import Crop, ReadOptions
from sslr_jax.data.sources.dataset_index import LabelOptions
from sslr_jax.formatting import sanitize_text
from sslr_jax.logs import get_logger

_logger = get_logger(__name__)


def print_result(text: str) -> None:
    """Prints a part of the command's result to stdout, with control characters replaced."""
    print(sanitize_text(text), flush=True)


def build_label_options(args: argparse.Namespace) -> LabelOptions:
    """Builds options from `--pattern`, `--columns`, `--tier`, `--media` and `--fps`."""
    return LabelOptions(
        pattern=args.pattern, columns=args.columns, tier=args.tier, media=args.media, fps=_get_source_fps(args)
    )


def build_read_options(args: argparse.Namespace) -> ReadOptions:
    """Builds options from `--layout`, `--model`, `--crop` and `--fps`."""
    crop = None if args.crop is None else Crop.parse(args.crop)
    return ReadOptions(layout=args.layout, landmarker=args.landmarker, crop=crop, fps=_get_source_fps(args))


def _get_source_fps(args: argparse.Namespace) -> float:
    """Returns the validated value of `--fps`, or 0 if the flag is absent."""
    if args.source_fps is None:
        return 0.0
    check_fps(args.source_fps)
    return args.source_fps


def collect_sources[Source](
    args: argparse.Namespace, list_sources: Callable[[str, LabelOptions, str], tuple[Iterable[Source], Sequence[str]]]
) -> list[Source]:
    """Lists the clips or recordings in each of `args.paths`, and logs the warnings about them.

    Args:
      args: the arguments of `predict`, `cut` or `spot`.
      list_sources: maps a path, the label options and the array layout to the path's sources and warnings.
    """
    label_options = build_label_options(args)
    sources: list[Source] = []
    for path in args.paths:
        path_sources, warnings = list_sources(path, label_options, args.layout)
        sources += path_sources
        for warning in warnings:
            _logger.warning("%s", warning)
    return sources


def resolve_output_path(args: argparse.Namespace, suffixes: Sequence[str], recording_count: int = 1) -> Path | None:
    """Returns `--out` as an absolute path, or None if the flag is absent.

    Raises:
      SslrError: if the file exists, has none of `suffixes`, or has a format that cannot hold `recording_count`
        recordings.
    """
    from sslr_jax.reports.timelines import check_output_path

    if not args.out:
        return None
    output_path = Path(os.path.abspath(os.path.expanduser(args.out)))
    check_output_path(output_path, suffixes, recording_count)
    return output_path
