"""Measures `cut`, `spot` and `live`, each against a simple baseline.

    python -m benchmarks.recordings DATA DGS [GROUP ...] [--workdir studies/recordings] [--seeds 3]

DATA is as for `benchmarks.accuracy`, and also contains asl-sequences. DGS is the directory of the DGS sample and its
ELAN file. Finished runs are reused. `hour` needs an idle machine.
"""

import collections
import dataclasses
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import SSLR_EXECUTABLE, compute_top1_percent, create_parser, format_mean_std, predict_clips
from benchmarks.study_runner import StudyRunner
from sslr_jax import Clip, Recognizer, Sign, read_clip, runtime
from sslr_jax.data import skeleton
from sslr_jax.data.sources import list_source
from sslr_jax.data.sources.dataset_index import ClipReference, LabelOptions
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.data.tables import read_table
from sslr_jax.evaluation.segment_metrics import (
    compute_average_precision,
    compute_iou_matrix,
    compute_segment_f1,
    count_word_errors,
    match_segments,
)
from sslr_jax.formatting import format_table
from sslr_jax.segmentation.cutting import find_sign_times
from sslr_jax.storage import run_data
from sslr_jax.studies.outcomes import collect_outcomes
from sslr_jax.synthesis.recordings import FPS, join_with_rests, join_without_rests
from sslr_jax.testing import read_split_clips, write_clip

type Segments = list[tuple[float, float]]  # starts and ends in seconds

_FIXED_SEGMENT_SECONDS = np.arange(0.2, 1.01, 0.05)  # the best duration on each dataset is its baseline
_MIN_VISIBLE_SECONDS = 0.3
_MAX_GAP_SECONDS = 0.2
_CANDIDATE_COUNT = 100
_SEARCH_MIN_IOU = 0.3
_SEGMENTATION_MIN_IOU = 0.5
_VISIBILITY_BASELINE_LABEL = "cut where no hand is seen"


class SimulatedRecording(NamedTuple):
    """A `recording` that joins `clips`, with their `glosses` and their `times` [clips, 2] in it."""

    glosses: list[str]
    clips: list[Clip]
    recording: Clip
    times: np.ndarray


def get_segments(signs: Iterable[Sign]) -> Segments:
    """Returns the start and the end of each of `signs`."""
    return [(sign.start, sign.end) for sign in signs]


def segment_by_visibility(clip: Clip) -> Segments:
    """Returns the segments of `clip` in which a hand is visible for at least 0.3 s. Gaps of up to 0.2 s are bridged."""
    indices = np.flatnonzero(clip.mask[:, len(skeleton.BODY) :].any(1))
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > _MAX_GAP_SECONDS * clip.fps) + 1)
    return [
        (run[0] / clip.fps, (run[-1] + 1) / clip.fps) for run in runs if len(run) >= _MIN_VISIBLE_SECONDS * clip.fps
    ]


def segment_uniformly(clip: Clip, seconds: float) -> Segments:
    """Divides `clip` into segments of `seconds`. The last one may be shorter."""
    duration = len(clip) / clip.fps
    return [(start, min(start + seconds, duration)) for start in np.arange(0, duration, seconds).tolist()]


def classify_segments(model: Recognizer, clip: Clip, segments: Segments) -> list[Sign]:
    """Returns a sign for each of the `segments` of `clip` for which `model` has a prediction."""
    predictions = predict_clips(
        model, [clip.part(round(start * clip.fps), round(end * clip.fps)) for start, end in segments]
    )
    return [
        Sign(None, start, end, "ok" if prediction.gloss else "unknown", prediction.predictions[0].gloss, 0)
        for (start, end), prediction in zip(segments, predictions, strict=True)
        if prediction.predictions
    ]


def spot_with_baseline(model: Recognizer, clip: Clip) -> dict[str, list[Sign]]:
    """Returns the signs of `clip` from `model.spot` and from the visibility baseline, by their label in a table."""
    baseline_signs = classify_segments(model, clip, segment_by_visibility(clip))
    return {"spot": model.spot(clip), _VISIBILITY_BASELINE_LABEL: baseline_signs}


def match_one_to_one(signs: list[Sign], true_times: np.ndarray) -> list[Sign | None]:
    """Returns, for each of `true_times`, the only one of `signs` that overlaps it, if that overlaps no other."""
    overlaps = compute_iou_matrix(get_segments(signs), true_times) > 0
    is_match = overlaps & (overlaps.sum(0) == 1) & (overlaps.sum(1, keepdims=True) == 1)
    return [signs[column.argmax()] if column.any() else None for column in is_match.T]


def compute_mean_average_precision(
    candidates: list[Sign], references: list[ClipReference], glosses: list[str]
) -> float:
    """Returns the mean average precision of the ranked `candidates`, over the `glosses` that occur in `references`."""
    precisions = []
    for gloss in {reference.gloss for reference in references} & set(glosses):
        signs = [sign for sign in candidates if sign.gloss == gloss]
        targets = [reference for reference in references if reference.gloss == gloss]
        iou_matrix = compute_iou_matrix(get_segments(signs), np.array([(entry.start, entry.end) for entry in targets]))
        sign_paths = np.array([sign.path for sign in signs], str)
        iou_matrix *= np.equal.outer(sign_paths, [str(entry.path) for entry in targets])
        precisions.append(compute_average_precision(match_segments(iou_matrix, _SEARCH_MIN_IOU), len(targets)))
    return float(np.mean(precisions))


def measure_command(*arguments: object) -> tuple[str, str]:
    """Returns the seconds and the peak gigabytes of `sslr` with `arguments`.

    A child process inherits its parent's peak memory, so a small intermediate process starts the command.
    """
    launcher_code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start_time = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", launcher_code, SSLR_EXECUTABLE, *map(str, arguments)])
    return f"{time.perf_counter() - start_time:.1f}", f"{int(output) / 1e6:.2f}"


@dataclasses.dataclass(frozen=True)
class RecordingsBenchmark:
    """Each `measure_*` method prints one group's table. Its docstring is printed as the table's heading."""

    data_directory: Path
    dgs_directory: Path
    runner: StudyRunner

    def measure_with_rests(self) -> None:
        """Measures spotting in simulated recordings of wlasl100's held-out clips, in percent."""
        percents = collections.defaultdict(list)
        for seed, model in enumerate(self._train_models("wlasl100")):
            glosses, clips, recording, times = self._simulate_recording(seed)
            percents["pre-cut"].append([100, compute_top1_percent(predict_clips(model, clips), glosses)])
            for name, signs in spot_with_baseline(model, recording).items():
                matches = match_one_to_one(signs, times)
                is_matched = [sign is not None for sign in matches]
                is_correct = np.array([sign.gloss if sign else "" for sign in matches]) == glosses
                percents[name].append([100 * np.mean(is_matched), 100 * np.mean(is_correct)])
        rows = [(name, *map(format_mean_std, np.transpose(values))) for name, values in percents.items()]
        print(format_table(("", "found once", "top-1"), rows))

    def measure_without_rests(self) -> None:
        """Measures the word error rate, in percent, of simulated continuous signing: the same clips with no rests."""
        error_rates = collections.defaultdict(list)
        for seed, model in enumerate(self._train_models("wlasl100")):
            glosses, clips, _, _ = self._simulate_recording(seed)
            recording, times = join_without_rests(clips, seed)
            uniform_segments = segment_uniformly(recording, np.diff(times[:, 0]).mean())[:-1]
            baseline_signs = classify_segments(model, recording, uniform_segments)
            for name, signs in {
                "spot": model.spot(recording),
                "a fixed cut at the mean length": baseline_signs,
            }.items():
                words = [sign.gloss for sign in signs if sign.status == "ok"]
                error_rates[name].append(100 * count_word_errors(words, glosses) / len(glosses))
        rows = [(name, format_mean_std(rates)) for name, rates in error_rates.items()]
        print(format_table(("", "word error rate"), rows))

    def measure_recording_as_pool(self) -> None:
        """Measures held-out top-1 with a quarter of wlasl100's labels, and the other clips as a simulated recording."""
        manifest_path = self.data_directory / "wlasl100/manifest.csv"
        references = read_manifest(manifest_path).entries
        plan = self.runner.plan_study(Data={"": {"data.path": manifest_path, "data.labeled_fraction": 0.25}})
        accuracies = collections.defaultdict(list)
        for seed, job in enumerate(plan.list_jobs()):
            dataset = job.settings.create_preprocessor().open_dataset(job.settings.data)
            partition = run_data.partition_dataset(dataset, job.settings)
            labeled_rows = np.concatenate([partition.labeled_rows, partition.val_rows, partition.test_rows])
            labeled = [references[row] for row in labeled_rows]
            unlabeled_rows = np.random.default_rng(seed).permutation(partition.unlabeled_rows)
            unlabeled = [references[row]._replace(gloss="") for row in unlabeled_rows]
            recording_path = self.runner.workdir / f"pool-{seed}.pose"
            if not recording_path.exists():
                recording, _ = join_with_rests([read_clip(reference.path) for reference in unlabeled], seed)
                write_clip(recording, recording_path.with_suffix(""))
            pools = {"no pool": [], "pre-cut": unlabeled, "recording": [ClipReference(recording_path, "", "train")]}
            for name, pool in pools.items():
                overrides = self.runner.write_manifest(f"{name}-{seed}", labeled + pool)
                *_, final_outcome = collect_outcomes(self.runner.run_study(1, Data={"all": overrides}))
                accuracies[name].append(final_outcome.get_scores("pooled")[0])
        print(format_table(("pool", "top-1"), [(name, format_mean_std(values)) for name, values in accuracies.items()]))

    def measure_sequences(self) -> None:
        """Measures the word error rate on asl-sequences, in percent, with models of top100."""
        directory = self.data_directory / "asl-sequences"
        sequences = [
            (read_clip(directory / row["path"]), row["words"].split())
            for _, row in read_table(directory / "words.csv", "path")
        ]
        word_count = sum(len(words) for _, words in sequences)
        error_rates = collections.defaultdict(list)
        for initialization, overrides in {"scratch": {}, "base": {"init.checkpoint": "base"}}.items():
            for model in self._train_models("wlasl2000/top100.csv", **overrides):
                error_counts = collections.defaultdict(list)
                for clip, words in sequences:
                    for name, signs in spot_with_baseline(model, clip).items():
                        all_words = [sign.gloss for sign in signs]
                        known_words = [sign.gloss for sign in signs if sign.status == "ok"]
                        error_counts[name].append(
                            [count_word_errors(all_words, words), count_word_errors(known_words, words)]
                        )
                for name, counts in error_counts.items():
                    error_rates[initialization, name].append(100 * np.sum(counts, 0) / word_count)
        rows = [(*key, *map(format_mean_std, np.transpose(rates))) for key, rates in error_rates.items()]
        print(format_table(("start", "", "every sign's gloss", "without unknown signs"), rows))

    def measure_search(self) -> None:
        """Measures the mean average precision of `spot --candidates` in AEC's recordings, at an IoU of 0.3."""
        references = read_manifest(self.data_directory / "aec/timed-signs.csv").entries
        paths = sorted({str(reference.path) for reference in references})
        examples_path = "aec/examples.csv"
        taught_model = Recognizer.load("base").teach(self.data_directory / examples_path)
        trained_models = self._train_models(examples_path, **{"data.split": "none", "init.checkpoint": "base"})
        glosses = taught_model.glosses
        rng = np.random.default_rng(0)
        times = np.array([(reference.start, reference.end) for reference in references])
        random_candidates = [
            Sign(str(references[row].path), times[row, 0], times[row, 1], "ok", gloss, 0)
            for gloss in glosses
            for row in rng.choice(len(references), _CANDIDATE_COUNT, replace=False)
        ]
        searches_by_method = {
            "chance": [random_candidates],
            "base, taught": [taught_model.spot(paths, candidates=_CANDIDATE_COUNT)],
            "trained from base": [model.spot(paths, candidates=_CANDIDATE_COUNT) for model in trained_models],
        }
        signers = sorted({reference.signer for reference in references})
        subsets = [references, *([entry for entry in references if entry.signer == signer] for signer in signers)]
        rows = []
        for name, searches in searches_by_method.items():
            cells = []
            for subset in subsets:
                subset_paths = {str(reference.path) for reference in subset}
                scores = [
                    compute_mean_average_precision(
                        [sign for sign in signs if sign.path in subset_paths], subset, glosses
                    )
                    for signs in searches
                ]
                cells.append(format_mean_std(scores, 3) if len(scores) > 1 else f"{scores[0]:.3f}")
            rows.append((name, *cells))
        print(format_table(("", "both", *signers), rows))

    def measure_segmentation(self) -> None:
        """Measures the segment F1 of `cut` at an IoU of 0.5, on real continuous signing."""
        aec = read_manifest(self.data_directory / "aec/timed-signs.csv").entries
        datasets = {f"AEC, {signer}": [entry for entry in aec if entry.signer == signer] for signer in ("pro", "ira")}
        label_options = LabelOptions(tier="Lexem_Gebärde_r_B")
        datasets["DGS"] = list_source(str(self.dgs_directory), label_options=label_options).entries
        rows = []
        for name, references in datasets.items():
            segments_by_path = collections.defaultdict(list)
            for reference in references:
                segments_by_path[reference.path].append((reference.start, reference.end))
            recordings = [(read_clip(path), np.array(segments)) for path, segments in segments_by_path.items()]
            pairs = [(list(find_sign_times([clip])), segments) for clip, segments in recordings]
            score = compute_segment_f1(pairs, _SEGMENTATION_MIN_IOU)
            baseline_scores = [
                compute_segment_f1(
                    [(segment_uniformly(clip, seconds), segments) for clip, segments in recordings],
                    _SEGMENTATION_MIN_IOU,
                )
                for seconds in _FIXED_SEGMENT_SECONDS
            ]
            best_seconds = _FIXED_SEGMENT_SECONDS[np.argmax(baseline_scores)]
            rows.append((name, f"{score:.3f}", f"{max(baseline_scores):.3f} (every {best_seconds:.2f} s)"))
        print(format_table(("", "cut", "the best fixed cut"), rows))

    def measure_streaming(self) -> None:
        """Streams the simulated recordings frame by frame. A delay is in recording time, from the end of a sign."""
        metrics = collections.defaultdict(list)
        for seed, model in enumerate(self._train_models("wlasl100")):
            _, _, recording, times = self._simulate_recording(seed)
            stream = model.stream(FPS)
            signs, delays = [], []
            for index in range(len(recording)):
                for sign in stream.push(recording.part(index, index + 1)):
                    signs.append(sign)
                    delays.append((index + 1) / FPS - sign.end)
            signs += stream.finish()
            metrics["% the same as spot"].append(100 * (signs == model.spot(recording)))
            metrics["median delay"].append(np.median(delays))
            metrics["90th percentile"].append(np.quantile(delays, 0.9))
            metrics["% within 0.5 s"].append(100 * np.mean(np.array(delays) <= 0.5))
            rest_minutes = (len(recording) / FPS - np.diff(times).sum()) / 60
            for name, segments in (
                ("false signs per minute of rest", get_segments(signs)),
                (f"the same, {_VISIBILITY_BASELINE_LABEL}", segment_by_visibility(recording)),
            ):
                overlaps = compute_iou_matrix(segments, times) > 0
                metrics[name].append((~overlaps.any(1)).sum() / rest_minutes)
        print(format_table(("", ""), [(name, format_mean_std(values, 2)) for name, values in metrics.items()]))

    def measure_long_recordings(self) -> None:
        """Times `sslr spot base` on recordings of one and of three hours, with the compiled programs cached."""
        aec_paths = sorted((self.data_directory / "aec/recordings").iterdir())
        recordings = {
            "simulated, with rests": self._simulate_recording(0).recording,
            "AEC, repeated": Clip.concatenate([read_clip(path) for path in aec_paths]),
        }
        rows = []
        for name, clip in recordings.items():
            for hours in (0.01, 1, 3):  # the first fills the cache
                indices = np.arange(round(3600 * hours * clip.fps)) % len(clip)
                repeated_clip = Clip(clip.points[indices], clip.mask[indices], clip.size, clip.fps)
                path = write_clip(repeated_clip, self.runner.workdir / "long")
                rows.append((name, hours, *measure_command("spot", "base", path)))
                path.unlink()
        print(format_table(("recording", "hours", "seconds", "GB"), rows))

    def _train_models(self, dataset: str, **overrides: Any) -> list[Recognizer]:
        return self.runner.train_models(all={"data.path": self.data_directory / dataset} | overrides)

    def _simulate_recording(self, seed: int) -> SimulatedRecording:
        """Joins wlasl100's held-out clips with rests, in a random order."""
        _, held_out_clips = read_split_clips(self.data_directory / "wlasl100/manifest.csv")
        shuffled = [held_out_clips[index] for index in np.random.default_rng(seed).permutation(len(held_out_clips))]
        clips = [clip for _, clip in shuffled]
        return SimulatedRecording([gloss for gloss, _ in shuffled], clips, *join_with_rests(clips, seed))


GROUPS = {
    "rests": RecordingsBenchmark.measure_with_rests,
    "together": RecordingsBenchmark.measure_without_rests,
    "pool": RecordingsBenchmark.measure_recording_as_pool,
    "sequences": RecordingsBenchmark.measure_sequences,
    "search": RecordingsBenchmark.measure_search,
    "running": RecordingsBenchmark.measure_segmentation,
    "live": RecordingsBenchmark.measure_streaming,
    "hour": RecordingsBenchmark.measure_long_recordings,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("dgs", type=Path)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--workdir", type=Path, default=Path("studies/recordings"))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    runtime.tune_process()
    options.workdir.mkdir(parents=True, exist_ok=True)
    runner = StudyRunner("Recordings", options.workdir.absolute(), options.seeds)
    benchmark = RecordingsBenchmark(options.data.absolute(), options.dgs.absolute(), runner)
    for group in options.groups or GROUPS:
        print(f"\n{GROUPS[group].__doc__}", flush=True)
        GROUPS[group](benchmark)


if __name__ == "__main__":
    main()
