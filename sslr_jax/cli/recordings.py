"""The subcommands for long recordings: `cut`, `spot` and `live`."""

import argparse
import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from sslr_jax import runtime
from sslr_jax.cli.common import build_read_options, collect_sources, print_result, resolve_output_path
from sslr_jax.data.elan import document
from sslr_jax.data.elan.document import Annotation
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.labels import Provenance
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.errors import SslrError
from sslr_jax.formatting import format_count
from sslr_jax.inference.predictions import Sign
from sslr_jax.inference.recognizer import Recognizer
from sslr_jax.loading.clip_sources import ClipSource, to_clip_reference
from sslr_jax.loading.recordings import OpenRecording, RecordingOpener, find_elan_media, list_recording_sources
from sslr_jax.logs import create_progress_bar, get_logger
from sslr_jax.reports import timelines
from sslr_jax.segmentation import cutting
from sslr_jax.storage.run_directory import load_model

_logger = get_logger(__name__)

_MIN_REST_SECONDS = 0.3  # two signs with a shorter gap have no rest between them
_SPOT_TIER = "sslr spot"


class _RecordingJob:
    """The input recordings and the output file of `cut` or `spot`.

    Attributes:
      read_options: the options with which the recordings are read.
      recording_count: the number of recordings, unreadable ones included.
      has_failed: whether an unreadable recording has been skipped.
    """

    def __init__(self, args: argparse.Namespace, output_suffixes: Sequence[str]) -> None:
        self.read_options = build_read_options(args)
        self._sources = collect_sources(args, list_recording_sources)
        self.recording_count = len(self._sources)
        self.has_failed = False
        self._first_path = Path(os.path.expanduser(args.paths[0]))
        self._media = args.media
        self._references: list[ClipReference] = []  # one for each recording that `open_recordings` has yielded
        references = map(to_clip_reference, self._sources)
        distinct_recordings = {reference and (reference.path, reference.item_index) for reference in references}
        self._output_path = resolve_output_path(args, output_suffixes, len(distinct_recordings))

    def open_recordings(self) -> Iterator[OpenRecording]:
        """Yields each recording. An unreadable one is logged and skipped, or raises if it is the only one."""
        opener = RecordingOpener(self._sources, self.read_options)
        for source in create_progress_bar(self._sources, "Searching", unit="recording", delay=2):
            try:
                recording = opener.open_recording(source)
            except SslrError as error:
                if self.recording_count == 1:
                    raise
                _logger.warning("Skipped: %s", error)
                self.has_failed = True
                continue
            self._references.append(_build_recording_reference(source, recording))
            yield recording

    def write_signs(
        self, tier: str, indexed_signs: list[tuple[int, Sign]], *, is_classified: bool, include_unknown: bool = False
    ) -> None:
        """Writes the signs to `--out`, if that flag was given and a recording could be read.

        Args:
          tier: the name of the new tier in an ELAN file.
          indexed_signs: pairs of a recording's index and a sign in it. Several recordings may be time ranges of one
            file, so the sign's path does not identify its recording.
          is_classified: whether a model predicted the glosses.
          include_unknown: whether the annotation of an unknown sign shows its nearest gloss, with a question mark.
        """
        output_path = self._output_path
        if not output_path or not self._references:
            return
        signs = [sign for _, sign in indexed_signs]
        annotations = [_build_annotation(sign, include_unknown=include_unknown) for sign in signs]
        match output_path.suffix.lower():
            case ".csv":
                references = [
                    timelines.build_sign_reference(self._references[index], sign, is_classified=is_classified)
                    for index, sign in indexed_signs
                ]
                content = timelines.encode_manifest(references, output_path.parent)
            case ".vtt":
                content = timelines.encode_subtitles(annotations)
            case document.SUFFIX if self._first_path.suffix.lower() == document.SUFFIX:
                origin_seconds = find_elan_media(self._first_path, self._media).origin_seconds
                content = timelines.encode_extended_elan_file(
                    tier, annotations, self._first_path, origin_seconds, output_path
                )
            case document.SUFFIX:
                content = timelines.encode_new_elan_file(tier, annotations, self._references[0].path, output_path)
            case _:
                content = timelines.encode_json_lines(signs)
        timelines.write_output_file(output_path, content, format_count(len(signs), "sign"))


def _build_recording_reference(source: ClipSource, recording: OpenRecording) -> ClipReference:
    """Builds a reference with an absolute path, the source video, and the frame rate if the file stores none."""
    reference = to_clip_reference(source) or ClipReference(Path(str(recording.path)))
    path, video = reference.path.absolute(), reference.video
    if not video and (video_path := file_kinds.find_sibling_video(reference.path)):
        video = ClipReference(video_path.absolute())
    if video and video.path == path:
        video = None
    return reference._replace(path=path, video=video, fps=0 if recording.recording.fps else recording.fps)


def _build_annotation(sign: Sign, *, include_unknown: bool) -> Annotation:
    unknown_text = f"{sign.gloss}?" if include_unknown else ""
    text = sign.gloss if sign.status == "ok" else unknown_text
    return Annotation(sign.start, sign.end, text, provenance=Provenance.MODEL)


def run_cut(args: argparse.Namespace) -> int:
    """Runs `sslr cut`. The exit status is 1 if a recording was skipped."""
    runtime.tune_process()
    job = _RecordingJob(args, (".csv", document.SUFFIX))
    indexed_signs = [
        (index, Sign(recording.path, start, end, "unknown", "", 0))
        for index, recording in enumerate(job.open_recordings())
        for start, end in cutting.find_sign_times(recording.iterate_blocks(), recording.start_seconds)
    ]
    job.write_signs(document.CUT_TIER, indexed_signs, is_classified=False)
    if any(
        index == next_index and next_sign.start - sign.end < _MIN_REST_SECONDS
        for (index, sign), (next_index, next_sign) in pairwise(indexed_signs)
    ):
        _logger.warning("Where signs run into each other, the boundaries are suggestions for an annotator.")
    return int(job.has_failed)


def run_spot(args: argparse.Namespace) -> int:
    """Runs `sslr spot`. The exit status is 1 if a recording was skipped."""
    runtime.tune_process()
    job = _RecordingJob(args, (".csv", document.SUFFIX, ".vtt", ".jsonl"))
    recognizer = Recognizer(load_model(args.model_path), job.read_options, args.threshold)
    recognizer.require_keypoints()
    indexed_signs, sign_count = [], 0
    for index, sign in recognizer.spot_lazily(job.open_recordings(), args.candidates):
        if args.out:
            indexed_signs.append((index, sign))
        if args.as_json or not args.out:
            _print_sign(sign, as_json=args.as_json, with_header=sign_count == 0, with_path=job.recording_count > 1)
        sign_count += 1
    job.write_signs(_SPOT_TIER, indexed_signs, is_classified=True, include_unknown=bool(args.candidates))
    if sign_count == 0 and not job.has_failed:
        _logger.warning("No sign was found.")
    return int(job.has_failed)


def run_live(args: argparse.Namespace) -> int:
    """Runs `sslr live`, until the source ends or the user closes the window."""
    from sslr_jax.reports.live_window import LiveWindow, has_display

    read_options = build_read_options(args)
    runtime.tune_process()
    uncropped_options = dataclasses.replace(read_options, crop=None)  # `open_source` applies the crop
    recognizer = Recognizer(load_model(args.model_path), uncropped_options, args.threshold)
    recognizer.require_keypoints()
    with contextlib.ExitStack() as stack:
        window = None if args.as_json or not has_display() else stack.enter_context(contextlib.closing(LiveWindow()))
        # This import loads FFmpeg. Creating the window hangs if FFmpeg is already loaded.
        from sslr_jax.inference.live import iterate_live_frames, open_source

        frames = iterate_live_frames(recognizer, open_source(args.source, read_options), is_real_time=bool(window))
        sign_count = 0
        for frame in stack.enter_context(contextlib.closing(frames)):
            for sign in frame.signs:
                sign_with_path = dataclasses.replace(sign, path=args.source)
                _print_sign(sign_with_path, as_json=args.as_json, with_header=sign_count == 0)
                sign_count += 1
            if window and not window.show_frame(frame.image, frame.keypoints, frame.signs):
                break
    return 0


def _print_sign(sign: Sign, *, as_json: bool, with_header: bool, with_path: bool = False) -> None:
    if as_json:
        print_result(json.dumps(sign.to_json()))
        return
    if with_header:
        print_result(f"{'start':>9} {'end':>9} {'score':>6}  gloss")
    description = sign.gloss if sign.status == "ok" else f"unknown (nearest: {sign.gloss})"
    if with_path:
        description = f"{description:32} {sign.path}"
    print_result(f"{sign.start:9.2f} {sign.end:9.2f} {sign.score:6.2f}  {description}")
