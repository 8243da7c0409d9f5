"""The subcommands other than `predict`, `cut`, `spot` and `live`.

Each `run_*` function takes the result of `parse_arguments` and returns the exit status. It imports its dependencies
itself, so that no command waits for the libraries of another.
"""

import argparse
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from sslr_jax.cli.common import build_label_options, build_read_options, print_result
from sslr_jax.data.sources import make_path_absolute, split_sources
from sslr_jax.errors import SslrError
from sslr_jax.files import compute_fingerprint, create_path_lock, get_file_stamps, write_atomically
from sslr_jax.formatting import format_count, format_table
from sslr_jax.logs import get_logger

if TYPE_CHECKING:
    from etils import epath

    from sslr_jax.evaluation.evaluate import Evaluation

_logger = get_logger(__name__)

_MAX_PRINTED_PROBLEMS = 10
_MAX_PRINTED_CONFUSIONS = 5


def run_extract(args: argparse.Namespace) -> int:
    """Runs `sslr extract`."""
    label_options, read_options = build_label_options(args), build_read_options(args)

    from sslr_jax.video.extraction import extract_keypoints

    result = extract_keypoints(
        args.videos,
        args.out,
        read_options.landmarker,
        args.workers,
        read_options.crop,
        label_options=label_options,
        shard=args.shard,
    )
    for error in result.errors:
        _logger.warning("Skipped: %s", error)
    print_result(
        f"{format_count(result.extracted_count, 'clip')} extracted, {result.reused_count:,} done before, "
        f"{len(result.errors):,} skipped."
    )
    if args.shard:
        print_result("When all shares are done, run it without --share to write the manifest.")
    else:
        print_result(f"Wrote {result.manifest_path}")
    return 0


def run_inspect(args: argparse.Namespace) -> int:
    """Runs `sslr inspect`."""
    label_options = build_label_options(args)

    from sslr_jax import runtime
    from sslr_jax.data.diagnostics import diagnose_dataset
    from sslr_jax.loading.datasets import open_dataset
    from sslr_jax.reports import inspection
    from sslr_jax.segmentation.cutting import create_recording_segmenter
    from sslr_jax.settings import DataSettings

    if not args.out.lower().endswith((".html", ".htm")):
        raise SslrError(f"--out is {args.out}, expected the name of a page. Give a name that ends in .html.")
    runtime.tune_process()
    segmenter = create_recording_segmenter(DataSettings.cut_seconds)
    dataset = open_dataset(args.path, args.layout, label_options=label_options, segmenter=segmenter, strict=False)
    diagnostics = diagnose_dataset(dataset)
    write_atomically(Path(os.path.expanduser(args.out)), inspection.render_page(args.path, dataset, diagnostics))
    lines = [f"{topic:17}{description}" for topic, description in inspection.summarize_dataset(dataset, diagnostics)]
    print_result("\n".join([*lines, *dataset.problems[:_MAX_PRINTED_PROBLEMS], f"Wrote {args.out}"]))
    return 0


def run_train(args: argparse.Namespace) -> int:
    """Runs `sslr train`. In a distributed run, only the first host prints the result."""
    from sslr_jax.config import get_config_name, load_settings

    settings = load_settings(args.config, args.overrides)  # before the slow imports, so that a mistake fails early

    from sslr_jax import runtime
    from sslr_jax.papers import comparison
    from sslr_jax.storage.run_names import compute_run_name
    from sslr_jax.training.devices import is_first_host
    from sslr_jax.training.run import train
    from sslr_jax.training.summary import format_run_result

    if args.distributed:
        runtime.initialize_distributed()
    runtime.tune_process()
    workdir = args.workdir or f"runs/{get_config_name(args.config)}-{compute_run_name(settings)[:8]}"
    if settings.compare.enabled:
        record = comparison.compare(settings, workdir)
        if is_first_host():
            print_result(comparison.format_comparison(record))
    else:
        train(settings, workdir)
        if is_first_host():
            print_result(format_run_result(workdir))
    return 0


def run_evaluate(args: argparse.Namespace) -> int:
    """Runs `sslr evaluate`."""
    label_options = build_label_options(args)

    from sslr_jax import runtime
    from sslr_jax.evaluation.evaluate import evaluate_model
    from sslr_jax.reports.error_analysis import write_error_reports

    runtime.tune_process()
    evaluation = evaluate_model(args.model_path, args.data, args.layout, label_options, args.against)
    for warning in evaluation.warnings:
        _logger.warning("%s", warning)
    if args.as_json:
        print_result(json.dumps(evaluation.to_json()))
    else:
        _print_evaluation(evaluation, args.model_path, args.against)
    output_directory = make_path_absolute(args.out) if args.out else _get_report_directory(args.model_path, args.data)
    for split, predictions in evaluation.splits.items():
        write_error_reports(predictions, output_directory, split)
    _logger.info("\nThe confusion plot and scores per gloss and per signer are in %s", output_directory)
    return 0


def _print_evaluation(evaluation: Evaluation, model_path: str, baseline_path: str | None) -> None:
    """Prints the scores, the differences from the baseline, the calibration and the most confused glosses."""
    from sslr_jax.evaluation.evaluate import get_split_scores
    from sslr_jax.reports.error_analysis import count_confused_pairs
    from sslr_jax.training import summary

    scores_by_model = {model_path: evaluation.get_scores()}
    if baseline_path:
        scores_by_model[baseline_path] = get_split_scores(evaluation.baseline_splits)
    print_result(summary.format_score_table(scores_by_model) + "\n")
    for split, difference in evaluation.compute_differences().items():
        print_result(f"On {split} clips, {model_path} against {baseline_path}: {difference.format_summary()}.")
    print_result(summary.format_calibration(evaluation.calibration))
    last_split, predictions = list(evaluation.splits.items())[-1]
    if pairs := count_confused_pairs(predictions)[:_MAX_PRINTED_CONFUSIONS]:
        print_result("\n" + format_table((f"{last_split} gloss", "predicted", "clips"), pairs))


def _get_report_directory(model_path: str, data_path: str | None) -> epath.Path:
    """Returns the default `--out` of `evaluate`: a directory inside the run directory, or beside the model file."""
    from sslr_jax.storage.run_directory import RunDirectory

    name = "evaluation"
    if data_path:
        stem = Path(data_path).stem.replace(":", "-")  # Windows forbids a colon, as in `synthetic:4x9`, in a name
        name += f"-{stem}-{compute_fingerprint(Path(data_path).absolute())[:6]}"
    path = RunDirectory(model_path).path
    return path / name if path.is_dir() else path.with_name(f"{path.stem}-{name}")


def run_teach(args: argparse.Namespace) -> int:
    """Runs `sslr teach`."""
    read_options = build_read_options(args)

    from sslr_jax import runtime
    from sslr_jax.inference.overwrite_check import check_examples_preserved, check_output_model
    from sslr_jax.inference.recognizer import Recognizer
    from sslr_jax.storage.run_directory import load_model

    runtime.tune_process()
    output_path = make_path_absolute(args.out)
    while True:  # retries if another process changed the output file, so that --keep keeps that file's signs too
        initial_stamps = get_file_stamps([Path(output_path)])
        source = Recognizer(load_model(args.model_path), read_options)
        existing_model = check_output_model(output_path, source.model, keep=args.keep)
        recognizer = source.teach(
            args.examples, keep=args.keep, pattern=args.pattern, columns=args.columns, tier=args.tier, media=args.media
        )
        with create_path_lock(output_path):
            if get_file_stamps([Path(output_path)]) == initial_stamps:
                if existing_model:
                    check_examples_preserved(existing_model, recognizer.model, keep=args.keep)
                recognizer.save(args.out)
                break
        _logger.warning("%s changed while this command ran, so it starts again.", args.out)
    example_count = len(recognizer.model.examples.names) if recognizer.model.examples else 0
    print_result(
        f"Wrote {args.out}: {format_count(len(recognizer.glosses), 'gloss')}, {format_count(example_count, 'example')}."
    )
    _print_terms(recognizer.model.terms)
    return 0


def run_export(args: argparse.Namespace) -> int:
    """Runs `sslr export`."""
    from sslr_jax import runtime
    from sslr_jax.export.onnx_file import export_onnx
    from sslr_jax.inference.recognizer import Recognizer

    runtime.tune_process()
    recognizer = Recognizer.load(args.model_path, threshold=args.threshold)
    export_onnx(recognizer, args.out, fps=args.fps)
    size_megabytes = os.path.getsize(os.path.expanduser(args.out)) / 1e6
    print_result(
        f"Wrote {args.out}: {len(recognizer.glosses):,} glosses, {size_megabytes:.1f} MB, "
        f"for {args.fps:g} frames per second."
    )
    print_result("Under ONNX Runtime, it answered synthetic clips as the model does.")
    _print_terms(recognizer.model.terms)
    return 0


def _print_terms(terms_of_use: Iterable[str]) -> None:
    for text in terms_of_use:
        print_result(f"Its terms: {text}")


def run_suggest(args: argparse.Namespace) -> int:
    """Runs `sslr suggest`."""
    from sslr_jax import runtime
    from sslr_jax.active_learning.suggestions import build_suggestions
    from sslr_jax.reports import labelling
    from sslr_jax.storage.run_directory import RunDirectory

    runtime.tune_process()
    run_directory = RunDirectory(args.run)
    output_directory = RunDirectory(args.out or run_directory.path / "suggestions")
    output_paths = [Path(output_directory.path, name).resolve() for name in labelling.FILE_NAMES]
    for source in split_sources(run_directory.read_info().settings.data.path):
        if Path(source).resolve() in output_paths:
            raise SslrError(f"Writing to --out would overwrite {source}, this run's own manifest. Give another --out.")
    suggestions = build_suggestions(run_directory, args.count, args.suspects)
    labelling.check_tables_are_unedited(Path(output_directory.path), suggestions)
    for name, content in labelling.render_files(suggestions).items():
        output_directory.write_file(name, content)
    print_result(
        f"{format_count(len(suggestions.unlabeled_queries), 'clip')} to label, and "
        f"{format_count(len(suggestions.suspect_queries), 'label')} to check."
    )
    print_result(f"Open {output_directory.path / labelling.PAGE_NAME}")
    return 0


def run_study(args: argparse.Namespace) -> int:
    """Runs `sslr study`. The exit status is 1 if a run is unfinished and no other worker is training it."""
    from sslr_jax import runtime
    from sslr_jax.studies import runner

    runtime.tune_process()
    has_succeeded = runner.run_study(
        args.config, args.workdir, args.overrides, args.seeds, args.only, args.workers, args.dry_run
    )
    return 0 if has_succeeded else 1
