"""The transfer paper's experiment: a target trained from scratch, compared with the same target after pre-training."""

import re
from typing import TypedDict

from etils import epath

from sslr_jax.config.resolved import Settings
from sslr_jax.data.sources import get_label_options, list_source
from sslr_jax.errors import SslrError
from sslr_jax.formatting import format_percent, format_table, sanitize_text
from sslr_jax.papers import iconic
from sslr_jax.storage import run_data
from sslr_jax.storage.results import Results, Scores, get_scored_splits
from sslr_jax.storage.run_directory import RunDirectory
from sslr_jax.training.devices import get_first_host_logger
from sslr_jax.training.run import train, write_json_once

_logger = get_first_host_logger(__name__)

_TABLE_HEADER = ("run", "val top-1", "val F1", "test top-1", "test F1", "epoch of best top-1 / F1")


class Comparison(TypedDict):
    """The schema of `comparison.json`."""

    selected: str  # the name of the from-scratch run whose model size was selected
    runs: dict[str, Results]
    shared_concepts: list[str] | None  # None unless the concepts of both datasets are known


def compare(settings: Settings, workdir: epath.PathLike) -> Comparison:
    """Trains the runs `scratch[-SIZE]`, `source` and `transfer` under `workdir`, and writes `comparison.json`.

    Each is an ordinary run, so an interrupted comparison resumes.

    Args:
      settings: the target's settings, whose `compare` section describes the source and the model sizes.
      workdir: the parent of the run directories.

    Returns:
      The content of `comparison.json`, which `format_comparison` formats.
    """
    directory, uses_source = RunDirectory(workdir), has_source(settings)
    sizes = [_parse_size(size) for size in settings.compare.sizes] or [{}]
    target, target_concepts = resolve_target_settings(settings)
    source, source_concepts = resolve_source_settings(settings) if uses_source else (None, None)

    def train_run(name: str, run_settings: Settings) -> Results:
        _logger.info("\n== %s", name)
        return train(run_settings, directory.path / name)

    size_by_run = {"-".join(["scratch", *map(str, size.values())]): size for size in sizes}
    runs = {name: train_run(name, get_scratch_settings(target).updated(size)) for name, size in size_by_run.items()}
    selected = max(runs, key=lambda name: _get_selection_key(runs[name])) if len(runs) > 1 else next(iter(runs))
    record: Comparison = {"selected": selected, "runs": runs, "shared_concepts": None}
    if source is not None:
        size = size_by_run[selected]
        train_run("source", source.updated(size))
        checkpoint = {"init.checkpoint": str(directory.path / "source")}
        runs["transfer"] = train_run("transfer", target.updated(size | checkpoint))
        if source_concepts is not None and target_concepts is not None:
            record["shared_concepts"] = sorted(source_concepts & target_concepts)
    write_json_once(directory, "comparison.json", record)
    return record


def has_source(settings: Settings) -> bool:
    """Returns whether `settings` need a source run. The RGB baseline does not, since it transfers frame features."""
    return settings.compare.source_glosses != "none" and not settings.create_preprocessor().reads_pixels


def get_scratch_settings(target: Settings) -> Settings:
    """Returns the `target` settings with random initial parameters."""
    return target.reset("init")


def resolve_target_settings(settings: Settings) -> tuple[Settings, set[str] | None]:
    """Returns the target run's settings for the comparison `settings`, and its concepts or None if unknown."""
    options = settings.compare
    target = settings.reset("compare", "init.checkpoint")
    reads_pixels = settings.create_preprocessor().reads_pixels
    if reads_pixels and options.target_videos:
        target = target.updated({"data.path": options.target_videos})
    target = run_data.resolve_paths(target)
    if options.target_glosses == "all" and not options.target_concepts:
        return target, None
    index = list_source(target.data.path, prefer_video=reads_pixels, label_options=get_label_options(target.data))
    concepts = iconic.load_concepts(index, options.target_concepts, "compare.target_concepts")
    if options.target_glosses == "iconic":
        target = target.updated({"data.glosses": list(concepts)})
    return target, set(concepts.values())


def resolve_source_settings(settings: Settings) -> tuple[Settings, set[str] | None]:
    """Returns the source run's settings for the comparison `settings`, and its concepts or None if unknown.

    The source run trains with all of its labels.
    """
    options = settings.compare
    if not options.source:
        raise SslrError("compare.source is empty, expected a source dataset. Pass --config.compare.source=PATH.")
    overrides = {
        "data.path": options.source,
        "data.layout": settings.data.layout,
        "data.split": "random" if settings.train.selects_on_validation else "none",
        "input.wrist_filter": options.source_wrist_filter,
    }
    source = run_data.resolve_paths(settings.reset("data", "init", "compare").updated(overrides))
    if options.source_glosses == "all" and not options.source_concepts:
        return source, None
    index = list_source(source.data.path)
    concepts = iconic.load_concepts(index, options.source_concepts, "compare.source_concepts")
    if options.source_glosses != "all":
        glosses = iconic.choose_glosses(index, concepts, options.source_glosses, settings.seed)
        source = source.updated({"data.glosses": glosses})
    return source, set() if options.source_glosses == "non_iconic" else set(concepts.values())


def _parse_size(size: str) -> dict[str, int]:
    if not (match := re.fullmatch(r"(\d+)[xX×/](\d+)", size)):
        raise SslrError(f"compare.sizes contains {size!r}, expected WIDTHxHIDDEN. Write it as in 256x512,512x1024.")
    return {"model.width": int(match[1]), "model.hidden": int(match[2])}


def _get_selection_key(results: Results) -> tuple[float, int]:
    """Returns a sort key: the validation accuracy, with ties broken in favour of the earlier best epoch."""
    if not results["val"]:
        raise SslrError(
            "compare.sizes has several sizes, but the target has no validation clips to select one with. "
            "Add validation clips, or give one size."
        )
    return results["val"]["top1"], -results["best_epochs"]["top1_epoch"] if results["best_epochs"] else 0


def format_comparison(record: Comparison) -> str:
    """Formats `record` as a table of its runs, followed by the shared concepts and the effect of transfer."""
    rows = [_format_row(name, results, record["selected"]) for name, results in record["runs"].items()]
    lines = [format_table(_TABLE_HEADER, rows), ""]
    if shared_concepts := record["shared_concepts"]:
        lines.append(f"Source and target share {len(shared_concepts)} iconic concepts: {', '.join(shared_concepts)}.")
    elif shared_concepts is not None:
        lines.append("Source and target share no iconic concept.")
    scratch, transfer = record["runs"][record["selected"]], record["runs"].get("transfer")
    split = "test" if scratch["test"] else "val"
    if transfer and (scratch_scores := get_scored_splits(scratch).get(split)):
        lines.append(_format_transfer_effect(scratch_scores, get_scored_splits(transfer).get(split), split))
    return sanitize_text("\n".join(lines))


def _format_row(name: str, results: Results, selected_name: str) -> list[str]:
    row = [f"{name} (selected)" if name == selected_name != "scratch" else name]
    for scores in (results["val"], results["test"]):
        row += [format_percent(scores["top1"]), format_percent(scores["macro_f1"])] if scores else ["", ""]
    best_epochs = results["best_epochs"]
    return [*row, f"{best_epochs['top1_epoch']} / {best_epochs['macro_f1_epoch']}" if best_epochs else ""]


def _format_transfer_effect(scratch: Scores, transfer: Scores | None, split: str) -> str:
    if transfer is None or transfer["clips"] != scratch["clips"]:
        return "The source contains some of the target's clips, so the runs cannot be compared."
    gain = 100 * (transfer["top1"] - scratch["top1"])
    effect = f"{'helped' if gain > 0 else 'hurt'}: {gain:+.1f} points of top-1" if gain else "made no difference"
    return f"Transfer {effect} on {scratch['clips']:,} {split} clips, with this one seed."
