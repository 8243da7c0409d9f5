"""Measures accuracy on real held-out clips with simulated corruptions, like those of a new user's recordings.

    python -m benchmarks.robustness DATA [--workdir studies/robustness] [--seeds 3] [--splits val,test]

DATA contains the directories wlasl100 and wlasl2000. Models are trained on top100.csv, and finished runs are reused.
"""

import collections
from pathlib import Path

import numpy as np

from benchmarks.common import (
    compute_status_percent,
    compute_top1_percent,
    create_parser,
    format_mean_std,
    predict_clips,
)
from benchmarks.study_runner import StudyRunner
from sslr_jax import Clip, read_clip, runtime
from sslr_jax.data import skeleton
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.formatting import format_table
from sslr_jax.synthesis.corruptions import CORRUPTIONS, NON_SIGNS, corrupt_clips, mirror_clip
from sslr_jax.synthesis.recordings import join_on_first_signer
from sslr_jax.testing import write_clip

type Row = tuple[str, str, str]  # the label, the percentage, and its change from the baseline

_BASELINE_CORRUPTIONS = ("clean", "hands alone")  # each is the baseline of the rows that follow it
_ONE_HANDED_GLOSSES = ("drink", "who", "candy", "cousin")  # among top100's first ten
_JOINED_CLIP_STRIDE = 7


class RobustnessBenchmark:
    """wlasl100's clips of `splits`. Each `measure_*` method returns rows of the results table."""

    def __init__(self, data_directory: Path, runner: StudyRunner, splits: list[str]) -> None:
        self._runner = runner
        self._splits = splits
        self._top100_path = data_directory / "wlasl2000/top100.csv"
        self._references = read_manifest(data_directory / "wlasl100/manifest.csv").entries
        self._clips, self._glosses = self._read_held_out_clips(self._references)

    def measure_corruptions(self) -> list[Row]:
        """Measures top-1 accuracy under each corruption, and how often joined signs get the status `several_signs`."""
        models = self._runner.train_models(top100={"data.path": self._top100_path})
        rows = []
        baseline = np.zeros(len(models))
        for name, corruption in CORRUPTIONS.items():
            clips = corrupt_clips(self._clips, corruption)
            accuracies = np.array(
                [compute_top1_percent(predict_clips(model, clips), self._glosses) for model in models]
            )
            if name in _BASELINE_CORRUPTIONS:
                baseline, change = accuracies, ""
            else:
                change = f"{(accuracies - baseline).mean():+.1f}"
            rows.append((name, format_mean_std(accuracies), change))
        for sign_count in (2, 3):
            clips = [
                join_on_first_signer(self._clips[start::_JOINED_CLIP_STRIDE][:sign_count])
                for start in range(len(self._clips) - _JOINED_CLIP_STRIDE * sign_count)
            ]
            percents = [compute_status_percent(predict_clips(model, clips), "several_signs") for model in models]
            rows.append((f"{sign_count} signs with rests between: `several_signs`", format_mean_std(percents), ""))
        return rows

    def measure_mirror_pairs(self) -> list[Row]:
        """Trains on ten glosses and the mirror image of a one-handed one, which is labelled as a separate gloss."""
        vocabulary = read_manifest(self._top100_path).glosses[:10]
        accuracies = []
        for gloss in _ONE_HANDED_GLOSSES:
            others = [entry for entry in self._references if entry.gloss in vocabulary and entry.gloss != gloss]
            pair = self._write_mirror_pair(gloss)
            other_clips, other_glosses = self._read_held_out_clips(others)
            test_sets = (
                self._read_held_out_clips(pair),
                (other_clips, other_glosses),
                (corrupt_clips(other_clips, mirror_clip), other_glosses),
            )
            for model in self._runner.train_models(pair=self._runner.write_manifest(f"mirror-{gloss}", others + pair)):
                accuracies.append(
                    [compute_top1_percent(predict_clips(model, clips), glosses) for clips, glosses in test_sets]
                )
        names = ("a mirror pair among 10 glosses", "the other glosses", "the other glosses, made left-handed")
        return [(name, format_mean_std(row), "") for name, row in zip(names, np.transpose(accuracies), strict=True)]

    def measure_small_vocabularies(self) -> list[Row]:
        """Measures how often models of ten glosses, trained with no validation clips, give the status `ok`."""
        index = read_manifest(self._top100_path)
        train_references = [reference for reference in index.entries if reference.split == "train"]
        manifest_override = self._runner.write_manifest("training", train_references)
        levels = {
            str(start): manifest_override | {"data.glosses": index.glosses[start::10], "data.split": "none"}
            for start in range(3)
        }
        non_signs = {name: corrupt_clips(self._clips, corruption) for name, corruption in NON_SIGNS.items()}
        percents = collections.defaultdict(list)
        for model in self._runner.train_models(**levels):
            is_known = np.isin(self._glosses, model.glosses)
            signs = {
                "their own signs": [self._clips[row] for row in np.flatnonzero(is_known)],
                "other signs": [self._clips[row] for row in np.flatnonzero(~is_known)],
            }
            for name, clips in (signs | non_signs).items():
                percents[name].append(compute_status_percent(predict_clips(model, clips), "ok"))
        return [(f"10 glosses, `ok` for {name}", format_mean_std(values), "") for name, values in percents.items()]

    def _read_held_out_clips(self, references: list[ClipReference]) -> tuple[list[Clip], np.ndarray]:
        held_out = [reference for reference in references if reference.split in self._splits]
        return [read_clip(entry.path) for entry in held_out], np.array([entry.gloss for entry in held_out])

    def _write_mirror_pair(self, gloss: str) -> list[ClipReference]:
        """Returns each clip of `gloss` that has a hand, and its mirror image. The left-handed one is `twin`."""
        pair = []
        for reference in (reference for reference in self._references if reference.gloss == gloss):
            clip = read_clip(reference.path)
            left_count, right_count = clip.mask[:, skeleton.HANDS[:, 0]].sum(0)
            if left_count or right_count:
                stem = self._runner.workdir / "mirrored" / reference.path.stem
                mirrored_path = write_clip(corrupt_clips([clip], mirror_clip)[0], stem)
                source_gloss, mirrored_gloss = ("twin", gloss) if left_count > right_count else (gloss, "twin")
                pair.append(ClipReference(reference.path, source_gloss, reference.split))
                pair.append(ClipReference(mirrored_path, mirrored_gloss, reference.split))
        return pair


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path("studies/robustness"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--splits", default="val,test", help="the splits to score; use val alone during development")
    options = parser.parse_args()
    runtime.tune_process()
    runner = StudyRunner("Accuracy", options.workdir.absolute(), options.seeds)
    benchmark = RobustnessBenchmark(options.data.absolute(), runner, options.splits.split(","))
    rows = benchmark.measure_corruptions() + benchmark.measure_mirror_pairs() + benchmark.measure_small_vocabularies()
    print(format_table(("held-out wlasl100 clips, simulated", "percent", "change"), rows))


if __name__ == "__main__":
    main()
