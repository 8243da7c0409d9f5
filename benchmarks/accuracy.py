"""Measures the accuracy figures in the docs that do not come from a study.

    python -m benchmarks.accuracy GROUP DATA [SOURCE] [--workdir studies/accuracy]

DATA contains the directories wlasl100 and wlasl2000. SOURCE is a run of `configs/pretrain.py` on
wlasl2000/beyond-top100.csv. Without it, every run is from scratch. Finished runs are reused.
"""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import (
    compute_top1_percent,
    create_parser,
    format_mean_std,
    get_top1_probabilities,
    predict_clips,
)
from benchmarks.study_runner import Axis, Overrides, StudyRunner
from sslr_jax import Recognizer, Settings, read_clip, runtime
from sslr_jax.active_learning.suggestions import build_suggestions
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.formatting import format_table
from sslr_jax.storage import run_data
from sslr_jax.storage.run_directory import RunDirectory
from sslr_jax.studies import outcomes, report
from sslr_jax.testing import LAYOUTS, write_clip

_UNKNOWN_CLIP_COUNT = 2000
_QUERY_COUNT = 100
_FLIPPED_FRACTION = 0.05


class AccuracyBenchmark:
    """The data and the initialisations that all groups share. Each `measure_*` method prints one group's figures."""

    def __init__(self, data_directory: Path, source_run: Path | None, runner: StudyRunner) -> None:
        self._runner = runner
        self._wlasl100_directory = data_directory / "wlasl100"
        self._top100_path = data_directory / "wlasl2000/top100.csv"
        self._beyond_top100_path = data_directory / "wlasl2000/beyond-top100.csv"
        self._pretrained: Overrides = {"init.checkpoint": source_run} if source_run else {}
        self._initializations: Axis = {"scratch": {}}
        if source_run:
            self._initializations["pre-trained"] = self._pretrained

    def measure_pools(self) -> None:
        """Trains on a quarter of top100's labels, with unlabelled pools that are imbalanced or contain other signs."""
        rng = np.random.default_rng(0)
        references = read_manifest(self._top100_path).entries
        settings = Settings().updated({"data.path": self._top100_path, "data.labeled_fraction": 0.25})
        dataset = settings.create_preprocessor().open_dataset(settings.data)
        partition = run_data.partition_dataset(dataset, settings)
        labeled_rows = np.concatenate([partition.labeled_rows, partition.val_rows, partition.test_rows])
        labeled = [references[row] for row in labeled_rows]
        pool = [references[row]._replace(gloss="") for row in partition.unlabeled_rows]
        beyond_top100 = read_manifest(self._beyond_top100_path).entries
        others = [beyond_top100[row]._replace(gloss="", split="train") for row in rng.permutation(len(beyond_top100))]
        pool_labels = dataset.encode_labels(partition.glosses)[partition.unlabeled_rows]
        ranked_pool = list(zip(pool, rng.permutation(len(partition.glosses))[pool_labels], strict=True))
        pools = {
            "50% other signs": pool + others[: len(pool)],
            "90% other signs": pool + others[: 9 * len(pool)],
            "90% other signs in a small pool": pool[::10] + others[: len(pool) * 9 // 10],
            "a long tail": [reference for reference, rank in ranked_pool if rng.random() < 10 / (rank + 1)],
            "half the glosses": [reference for reference, rank in ranked_pool if rank % 2],
        }
        axis = {
            name: self._runner.write_manifest(f"pool-{index}", labeled + unlabeled)
            for index, (name, unlabeled) in enumerate(pools.items())
        }
        plan = self._runner.run_study(2, Pool=axis, Start=self._initializations)
        for table in report.build_report(plan.study, outcomes.collect_outcomes(plan), []).tables:
            if table.name in ("cells", "differences"):
                print(format_table(table.header, table.rows), end="\n\n", flush=True)

    def measure_open_set(self) -> None:
        """Separates top100's held-out clips from 2,000 clips of other glosses."""
        known_paths = [entry.path for entry in read_manifest(self._top100_path).entries if entry.split != "train"]
        others = read_manifest(self._beyond_top100_path).entries
        other_rows = np.random.default_rng(0).permutation(len(others))[:_UNKNOWN_CLIP_COUNT]
        paths = known_paths + [others[row].path for row in other_rows]
        is_known = np.arange(len(paths)) < len(known_paths)
        plan = self._runner.run_study(Data={"top100": {"data.path": self._top100_path}}, Start=self._initializations)
        for (_, initialization), jobs in plan.cells.items():
            metrics = []
            for job in jobs:
                predictions = predict_clips(Recognizer.load(job.run_directory), paths)
                unknown_percents = 100 * np.array([prediction.status == "unknown" for prediction in predictions])
                metrics.append(
                    [
                        roc_auc_score(is_known, [prediction.familiarity or 0 for prediction in predictions]),
                        roc_auc_score(is_known, get_top1_probabilities(predictions)),
                        unknown_percents[is_known].mean(),
                        unknown_percents[~is_known].mean(),
                    ]
                )
            names = ("AUROC", "of the top probability", "% of known called unknown", "% of others")
            columns = zip(names, np.transpose(metrics), strict=True)
            print(initialization, *(f"{name} {format_mean_std(values, 3)}" for name, values in columns))

    def measure_suggestions(self) -> None:
        """Starts from one label per gloss, and compares labelling 100 suggested clips with 100 random ones."""
        true_references = read_manifest(self._top100_path).entries
        overrides = {"data.path": self._top100_path, "data.labels_per_class": 1} | self._pretrained
        scores = []  # [seeds, selections, splits]
        for seed, job in enumerate(self._runner.run_study(Data={"top100": overrides}).list_jobs()):
            suggestions = build_suggestions(RunDirectory(job.run_directory), _QUERY_COUNT)
            selections = {
                "suggested": {query.row for query in suggestions.unlabeled_queries},
                "random": set(np.random.default_rng(seed).permutation(job.partition.unlabeled_rows)[:_QUERY_COUNT]),
            }
            axis: Axis = {}
            for name, rows in selections.items():
                references = [
                    true_references[row] if row in rows else reference for row, reference in suggestions.entries.items()
                ]
                manifest_override = self._runner.write_manifest(f"{name}-{seed}", references)
                axis[name] = manifest_override | self._pretrained | {"seed": seed}
            plan = self._runner.run_study(1, Picks=axis)
            final_outcomes = {outcome.cell: outcome for outcome in outcomes.collect_outcomes(plan)}.values()
            splits = ("test", "val", "pooled")
            scores.append([[outcome.get_scores(split)[0] for split in splits] for outcome in final_outcomes])
        suggested, random = np.transpose(scores, (1, 2, 0))
        for name, split_scores in {"suggested": suggested, "random": random, "gain": suggested - random}.items():
            test, val, pooled = map(format_mean_std, split_scores)
            print(f"{name}: test {test}, val {val}, pooled {pooled}")

    def measure_label_errors(self) -> None:
        """Flips 5% of top100's training labels, and measures their recall in a list of that many suspects."""
        index = read_manifest(self._top100_path)
        train_rows = [row for row, reference in enumerate(index.entries) if reference.split == "train"]
        flipped_count = round(_FLIPPED_FRACTION * len(train_rows))
        for name, initialization in self._initializations.items():
            recalls = []
            for seed in range(3):
                rng = np.random.default_rng([1, seed])
                references = list(index.entries)
                flipped_rows = rng.permutation(train_rows)[:flipped_count]
                for row in flipped_rows:
                    other_glosses = [gloss for gloss in index.glosses if gloss != references[row].gloss]
                    references[row] = references[row]._replace(gloss=str(rng.choice(other_glosses)))
                overrides = self._runner.write_manifest(f"flipped-{seed}", references) | initialization
                # The search for suspects trains separate models, so this run's length has no effect.
                overrides |= {"seed": seed, "train.effort": 0.01}
                [job] = self._runner.run_study(1, Data={"flipped": overrides}).list_jobs()
                queries = build_suggestions(RunDirectory(job.run_directory), 1, flipped_count).suspect_queries
                recalls.append(100 * np.isin(flipped_rows, [query.row for query in queries]).mean())
            print(f"{name}: {format_mean_std(recalls)}% of {flipped_count}", flush=True)

    def measure_layouts(self) -> None:
        """Trains on `.pose` files, and scores the held-out clips after a round trip through each layout."""
        models = self._runner.train_models(all={"data.path": self._wlasl100_directory})
        references = read_manifest(self._wlasl100_directory / "manifest.csv").entries
        held_out = [reference for reference in references if reference.split != "train"]
        source_clips = [read_clip(reference.path) for reference in held_out]
        glosses = np.array([reference.gloss for reference in held_out])
        for layout in (*LAYOUTS, "42"):
            with tempfile.TemporaryDirectory() as directory:
                clips = [
                    read_clip(write_clip(clip, Path(directory, str(index)), layout))
                    for index, clip in enumerate(source_clips)
                ]
            accuracies = [compute_top1_percent(predict_clips(model, clips), glosses) for model in models]
            print(f"{layout}: pooled {format_mean_std(accuracies)}", flush=True)


GROUPS = {
    "pools": AccuracyBenchmark.measure_pools,
    "unknown": AccuracyBenchmark.measure_open_set,
    "suggestions": AccuracyBenchmark.measure_suggestions,
    "suspects": AccuracyBenchmark.measure_label_errors,
    "layouts": AccuracyBenchmark.measure_layouts,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("group", choices=GROUPS)
    parser.add_argument("data", type=Path)
    parser.add_argument("source", type=Path, nargs="?")
    parser.add_argument("--workdir", type=Path, default=Path("studies/accuracy"))
    options = parser.parse_args()
    runtime.tune_process()
    print("The WLASL sets contain only the clips that are still available, so these are not WLASL-100 figures.")
    runner = StudyRunner("Accuracy", options.workdir.absolute())
    source_run = options.source and options.source.absolute()
    GROUPS[options.group](AccuracyBenchmark(options.data.absolute(), source_run, runner))


if __name__ == "__main__":
    main()
