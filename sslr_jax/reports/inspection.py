"""Builds the summary and the page of `sslr inspect`."""

import collections
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.diagnostics import SPLITS, DatasetDiagnostics
from sslr_jax.formatting import format_count
from sslr_jax.reports.pages import SKELETON_TOPOLOGY, encode_animation, render_template
from sslr_jax.segmentation.proposals import find_sign_segments
from sslr_jax.settings import InputSettings

# These two limit the page to about 11 MB.
_MAX_ANIMATION_COUNT = 3000
_MAX_FRAMES_PER_ANIMATION = 24
_HISTOGRAM_BIN_COUNT = 10


def summarize_dataset(dataset: Dataset, diagnostics: DatasetDiagnostics) -> list[tuple[str, str]]:
    """Summarises `dataset` and its `diagnostics` as pairs of a topic and a description."""
    split_counts = collections.Counter(dataset.split)
    left_hand_rate, right_hand_rate = diagnostics.hand_detection_rates.mean(0)
    signers = _describe_clip_counts(diagnostics.split_counts_by_signer)
    if diagnostics.shared_signers:
        signers += f"; {len(diagnostics.shared_signers):,} are in both train and test"
    duplicates = (
        f"{format_count(len(diagnostics.duplicate_groups), 'group')} of identical clips; "
        f"{len(diagnostics.conflicting_groups):,} disagree on the label"
    )
    leaks = f"{len(diagnostics.leaking_groups):,} of those groups span splits"
    if diagnostics.overlapping_groups:
        leaks += f"; {len(diagnostics.overlapping_groups):,} more training clips overlap a held-out one"
    splits = ", ".join(f"{split_counts[split]:,} {split}" for split in SPLITS if split_counts[split])
    return [
        ("Clips", f"{len(dataset):,}, of which {(dataset.gloss == '').sum():,} unlabelled"),
        ("Splits", splits or "none given"),
        ("Glosses", _describe_clip_counts(diagnostics.split_counts_by_gloss)),
        ("Signers", signers),
        ("Frames per clip", _describe_range(dataset.clips.rows["length"].tolist())),
        ("Hands found", f"left in {left_hand_rate:.0%} of a clip's frames, right in {right_hand_rate:.0%}"),
        ("Empty", f"{format_count(len(diagnostics.empty_rows), 'clip')} with no hand"),
        ("Duplicates", duplicates),
        ("Leaks", leaks),
        ("Unreadable", format_count(len(dataset.problems), "clip")),
    ]


def _describe_range(values: list[int]) -> str:
    return f"{min(values):,} to {max(values):,}, median {np.median(values):g}"


def _describe_clip_counts(split_counts_by_name: dict[str, collections.Counter[str]]) -> str:
    clip_counts = [split_counts.total() for split_counts in split_counts_by_name.values()]
    return f"{len(clip_counts):,}; clips each: {_describe_range(clip_counts)}" if clip_counts else "none given"


def render_page(source: str, dataset: Dataset, diagnostics: DatasetDiagnostics) -> bytes:
    """Renders a self-contained HTML page on `dataset` and its `diagnostics`, with the path `source` as its title."""
    findings = {
        "Identical clips in different splits": diagnostics.leaking_groups,
        "Training clips that overlap a held-out clip": diagnostics.overlapping_groups,
        "Identical clips with different labels": diagnostics.conflicting_groups,
        "Clips with no hand": [[row] for row in diagnostics.empty_rows.tolist()],
        "All groups of identical clips": diagnostics.duplicate_groups,
    }
    # Identical clips share the animation of their canonical row, which is the first with their digest.
    _, first_rows, digest_indices = np.unique(dataset.clips.rows["digest"], return_index=True, return_inverse=True)
    canonical_rows = first_rows[digest_indices].tolist()
    prioritized_rows = dict.fromkeys(canonical_rows[row] for row in _sort_rows_by_priority(dataset, findings.values()))
    animated_rows = list(prioritized_rows)[:_MAX_ANIMATION_COUNT]
    animation_index_by_row = {row: index for index, row in enumerate(animated_rows)}
    animation_indices = [animation_index_by_row.get(row) for row in canonical_rows]
    return render_template(
        "inspection.html",
        source=source,
        summary=summarize_dataset(dataset, diagnostics),
        notes=dataset.notes,
        problems=dataset.problems,
        findings=[(title, groups) for title, groups in findings.items() if groups],
        histograms=_compute_histograms(dataset.clips.rows["length"], diagnostics.hand_detection_rates),
        bar_charts={
            "Clips per gloss": diagnostics.split_counts_by_gloss,
            "Clips per signer": diagnostics.split_counts_by_signer,
        },
        splits=SPLITS,
        clip_rows=list(zip(dataset.name, dataset.gloss, dataset.split, dataset.signer, animation_indices, strict=True)),
        animations=_encode_animations(ClipSet(dataset.clips.frames, dataset.clips.rows[animated_rows])),
        topology=SKELETON_TOPOLOGY,
    )


def _compute_histograms(frame_counts: np.ndarray, hand_detection_rates: np.ndarray) -> dict[str, list[tuple[str, int]]]:
    """Returns the label and clip count of each bin, by the histogram's title. The arrays are [clips] and [clips, 2]."""

    def count_bins(values: np.ndarray, edges: np.ndarray, format_spec: str) -> list[tuple[str, int]]:
        counts = np.histogram(values, edges)[0]
        return [(f"from {edge:{format_spec}}", int(count)) for edge, count in zip(edges[:-1], counts, strict=True)]

    edge_count = _HISTOGRAM_BIN_COUNT + 1
    frame_count_edges = np.unique(np.linspace(frame_counts.min(), frame_counts.max() + 1, edge_count).astype(int))
    rate_edges = np.linspace(0, 1, edge_count)
    return {
        "Frames per clip": count_bins(frame_counts, frame_count_edges, "d"),
        "Frames with the left hand": count_bins(hand_detection_rates[:, 0], rate_edges, ".0%"),
        "Frames with the right hand": count_bins(hand_detection_rates[:, 1], rate_edges, ".0%"),
    }


def _sort_rows_by_priority(dataset: Dataset, findings: Iterable[list[list[int]]]) -> list[int]:
    """Returns the rows of the findings, round-robin over their kinds, and then all rows, round-robin over glosses."""
    finding_rows = [
        row for groups in itertools.zip_longest(*findings, fillvalue=[]) for group in groups for row in group
    ]
    counters: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
    ranks_within_gloss = [next(counters[gloss]) for gloss in dataset.gloss]
    return finding_rows + np.argsort(ranks_within_gloss, kind="stable").tolist()


def _encode_animations(clips: ClipSet) -> list[dict[str, object]]:
    """Encodes each clip for inspection.js.

    `signSpan` holds the first and last frame that the default recipe trains on, and is None for a clip with no sign.
    """
    segments = find_sign_segments(clips, InputSettings.max_frames)
    return [
        {
            **encode_animation(clips.get_clip(row), _MAX_FRAMES_PER_ANIMATION),
            "frameCount": int(clips.rows["length"][row]),
            "signSpan": segments.frame_indices[row, [0, -1]].tolist() if segments.weight[row] else None,
        }
        for row in range(len(clips))
    ]
