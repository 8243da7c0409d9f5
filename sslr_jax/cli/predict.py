"""The subcommand `predict`."""

import argparse
import json
from pathlib import Path

from sslr_jax import runtime
from sslr_jax.cli.common import build_read_options, collect_sources, print_result, resolve_output_path
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.formatting import format_count
from sslr_jax.inference.predictions import Prediction
from sslr_jax.inference.recognizer import Recognizer
from sslr_jax.loading.clip_sources import ClipSource, get_source_name, list_clip_sources, to_clip_reference
from sslr_jax.logs import get_logger
from sslr_jax.reports import timelines
from sslr_jax.storage.run_directory import load_model

_logger = get_logger(__name__)

_MAX_PATH_COLUMN_WIDTH = 60


def run_predict(args: argparse.Namespace) -> int:
    """Runs `sslr predict`. The exit status is 1 if any clip has the status `error`."""
    read_options = build_read_options(args)
    runtime.tune_process()
    output_path = resolve_output_path(args, (".csv", ".jsonl"))
    sources = collect_sources(args, list_clip_sources)
    path_width = min(max(len(get_source_name(source) or "") for source in sources), _MAX_PATH_COLUMN_WIDTH)
    recognizer = Recognizer(load_model(args.model_path), read_options, args.threshold)
    predictions, has_failed = [], False
    for prediction in recognizer.predict_lazily(sources, args.top):
        has_failed |= prediction.status == "error"
        if args.as_json:
            print_result(json.dumps(prediction.to_json()))
        elif not output_path:
            print_result(f"{prediction.path:{path_width}}  {_format_prediction(prediction)}")
        elif prediction.status == "error":
            _logger.warning("Skipped: %s", prediction.message)
        if output_path:
            predictions.append(prediction)
    if output_path:
        _write_predictions(output_path, sources, predictions, read_options.fps)
    return int(has_failed)


def _format_prediction(prediction: Prediction) -> str:
    ranking = "  ".join(f"{gloss} {probability:.0%}" for gloss, probability in prediction.predictions)
    if prediction.example:
        ranking += f"  [like {prediction.example}]"
    if prediction.span:
        ranking += f"  [frames {prediction.span[0]} to {prediction.span[1]}]"
    return {
        "ok": ranking,
        "unknown": f"unknown sign (nearest: {ranking})",
        "several_signs": prediction.message,
        "no_sign": "no sign found",
        "error": f"error: {prediction.message}",
    }[prediction.status]


def _write_predictions(
    output_path: Path, sources: list[ClipSource], predictions: list[Prediction], default_fps: float
) -> None:
    """Writes JSON lines or a manifest. A manifest omits the unreadable clips, so that it is a usable dataset."""
    if output_path.suffix.lower() == ".jsonl":
        content, row_count = timelines.encode_json_lines(predictions), len(predictions)
    else:
        references = [
            timelines.build_prediction_reference(_build_absolute_reference(source, default_fps), prediction)
            for source, prediction in zip(sources, predictions, strict=True)
            if prediction.status != "error"
        ]
        content, row_count = timelines.encode_manifest(references, output_path.parent), len(references)
    timelines.write_output_file(output_path, content, format_count(row_count, "answer"))


def _build_absolute_reference(source: ClipSource, default_fps: float) -> ClipReference:
    if reference := to_clip_reference(source):
        return reference._replace(path=reference.path.absolute(), fps=reference.fps or default_fps)
    return ClipReference(Path(str(get_source_name(source))))
