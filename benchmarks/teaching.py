"""Measures `teach`: accuracy from one example per gloss, its probabilities, unknown signs, and the cost of `--keep`.

    python -m benchmarks.teaching DATA SOURCE [RUN ...]

DATA and SOURCE are as for `benchmarks.accuracy`. Each RUN is a model of some of top100's glosses, to add signs to.
"""

from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import (
    compute_status_percent,
    compute_top1_percent,
    create_parser,
    format_mean_std,
    get_top1_probabilities,
    predict_clips,
)
from sslr_jax import Clip, Recognizer, read_clip, runtime
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.formatting import format_table
from sslr_jax.testing import LabeledClips, read_split_clips

_TRIAL_COUNT = 5
_TOP100 = "wlasl2000/top100"
_INCLUDE50 = "include50/manifest"
_DATASET_NAMES = (_TOP100, _INCLUDE50, "aec/new-signer", "aec/frequent")


class Percentages(NamedTuple):
    """A model's top-1 accuracy, the mean probability of its top gloss, and the rate of the status `unknown`."""

    top1: float
    probability: float
    unknown: float


def score_model(model: Recognizer, clips: LabeledClips) -> Percentages:
    """Returns the percentages of `model` on `clips`."""
    predictions = predict_clips(model, [clip for _, clip in clips])
    return Percentages(
        compute_top1_percent(predictions, [gloss for gloss, _ in clips]),
        100 * float(np.mean(get_top1_probabilities(predictions))),
        compute_status_percent(predictions, "unknown"),
    )


def sample_examples(clips: LabeledClips, seed: int, gloss_count: int | None = None) -> dict[str, Clip]:
    """Samples one of `clips` per gloss with `seed`, for `gloss_count` random glosses or for all."""
    examples = dict(clips[index] for index in np.random.default_rng(seed).permutation(len(clips)))
    return dict(list(examples.items())[:gloss_count])


def split_by_vocabulary(clips: LabeledClips, vocabulary: Container[str]) -> tuple[LabeledClips, LabeledClips]:
    """Returns those of `clips` whose gloss is in `vocabulary`, and the others."""
    return [pair for pair in clips if pair[0] in vocabulary], [pair for pair in clips if pair[0] not in vocabulary]


def group_by_gloss(clips: LabeledClips) -> dict[str, list[Clip]]:
    """Returns `clips` by gloss, in order of first occurrence."""
    groups: dict[str, list[Clip]] = {}
    for gloss, clip in clips:
        groups.setdefault(gloss, []).append(clip)
    return groups


def measure_one_shot(model: Recognizer, train_clips: LabeledClips, held_out_clips: LabeledClips) -> list[str]:
    """Teaches `model` from `train_clips`, and returns the cells of the first table's row for `held_out_clips`."""
    metrics = []
    for seed in range(_TRIAL_COUNT):
        ten_examples = sample_examples(train_clips, seed, 10)
        ten_gloss_model = model.teach(ten_examples)
        scores = score_model(model.teach(sample_examples(train_clips, seed)), held_out_clips)
        unknown_percents = [
            score_model(ten_gloss_model, clips).unknown for clips in split_by_vocabulary(held_out_clips, ten_examples)
        ]
        metrics.append([scores.top1, scores.probability, *unknown_percents])
    all_examples_top1 = score_model(model.teach(group_by_gloss(train_clips)), held_out_clips).top1
    return [*map(format_mean_std, np.transpose(metrics)), f"{all_examples_top1:.1f}"]


def measure_added_signs(
    model: Recognizer,
    original_clips: LabeledClips,
    train_clips: LabeledClips,
    held_out_clips: LabeledClips,
    gloss_count: int,
) -> list[str]:
    """Adds signs to a model with `keep=True`.

    Args:
      model: the model to extend.
      original_clips: held-out clips of the model's vocabulary.
      train_clips: the examples of the new signs.
      held_out_clips: the test clips of the new signs.
      gloss_count: the number of new signs.

    Returns:
      Top-1 on `original_clips` before teaching, its decrease, and top-1 on the new signs.
    """
    original_top1 = score_model(model, original_clips).top1
    renamed_clips = [(f"new {gloss}", clip) for gloss, clip in held_out_clips]
    metrics = []
    for seed in range(_TRIAL_COUNT):
        examples = {f"new {gloss}": clip for gloss, clip in sample_examples(train_clips, seed, gloss_count).items()}
        extended_model = model.teach(examples, keep=True)
        new_clips, _ = split_by_vocabulary(renamed_clips, examples)
        decrease = original_top1 - score_model(extended_model, original_clips).top1
        metrics.append([decrease, score_model(extended_model, new_clips).top1])
    return [f"{original_top1:.1f}", *map(format_mean_std, np.transpose(metrics))]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("source", type=Path)
    parser.add_argument("runs", type=Path, nargs="*")
    options = parser.parse_args()
    runtime.tune_process()
    datasets = {name: read_split_clips(options.data / f"{name}.csv") for name in _DATASET_NAMES}
    models = {"source": Recognizer.load(options.source), "base": Recognizer.load("base")}
    rows = [
        (dataset_name, model_name, *measure_one_shot(model, *splits))
        for dataset_name, splits in datasets.items()
        for model_name, model in models.items()
        if (dataset_name, model_name) != (_TOP100, "base")  # the base model was trained on top100
    ]
    header = ("data", "model", "top-1", "probability", "10 glosses: own unknown", "others unknown", "all examples")
    print(format_table(header, rows), end="\n\n", flush=True)

    references = read_manifest(options.data / "wlasl2000/manifest.csv").entries
    test_clips = [(reference.gloss, read_clip(reference.path)) for reference in references if reference.split == "test"]
    rows = [("base", "50 Indian", *measure_added_signs(models["base"], test_clips, *datasets[_INCLUDE50], 50))]
    train_clips, held_out_clips = datasets[_TOP100]
    for run_path in options.runs:
        model = Recognizer.load(run_path)
        _, new_train_clips = split_by_vocabulary(train_clips, model.glosses)
        original_clips, new_held_out_clips = split_by_vocabulary(held_out_clips, model.glosses)
        for gloss_count in (10, 50):
            cells = measure_added_signs(model, original_clips, new_train_clips, new_held_out_clips, gloss_count)
            rows.append((run_path.name, f"{gloss_count} American", *cells))
    print(format_table(("model", "new signs", "old top-1", "lost", "new top-1"), rows))


if __name__ == "__main__":
    main()
