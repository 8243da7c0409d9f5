"""Builds a dataset from clips that a program passes, with the same result as for the same clips in files."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sslr_jax.data.clip import Clip
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.dataset import TEXT_FIELDS, Dataset
from sslr_jax.data.formats.arrays import ReadContext
from sslr_jax.data.read_options import ReadOptions
from sslr_jax.data.records import RecordingSegmenter, read_indexed_clips
from sslr_jax.data.sources.dataset_index import ClipReference, DatasetIndex
from sslr_jax.errors import SslrError
from sslr_jax.loading.clip_sources import ClipSource, convert_to_clip, to_clip_reference
from sslr_jax.loading.readers import KeypointReader, read_clips


def build_memory_dataset(
    clips: Sequence[ClipSource], glosses: Sequence[str], options: ReadOptions, segmenter: RecordingSegmenter | None
) -> Dataset:
    """Builds a dataset in memory, without the dataset cache.

    Args:
      clips: files or clips in memory. A clip in memory is named after its index, as `X[3]`.
      glosses: one per clip; empty for an unlabelled clip.
      options: how to read the clips.
      segmenter: splits long unlabelled recordings into clips; None keeps them whole.

    Raises:
      SslrError: for the first clip that cannot be read.
    """
    references = [to_clip_reference(clip) for clip in clips]
    paths = [
        Path(os.path.abspath(reference.name) if reference else f"X[{row}]") for row, reference in enumerate(references)
    ]
    sources_by_path = dict(zip(paths, clips, strict=True))
    files_by_path = {path: reference for path, reference in zip(paths, references, strict=True) if reference}
    results = read_clips(KeypointReader(options), list(files_by_path.values()))
    for path, (_, result) in zip(files_by_path, results, strict=True):
        if isinstance(result, SslrError):
            raise result
        sources_by_path[path] = result

    def read_recording(reference: ClipReference, context: ReadContext) -> Clip:
        return convert_to_clip(sources_by_path[reference.path], context)

    index = DatasetIndex(
        [ClipReference(path, gloss, fps=options.fps) for path, gloss in zip(paths, glosses, strict=True)],
        read_recording=read_recording,
    )
    metadata, unordered_records = read_indexed_clips(index, options.layout, segmenter)
    records = sorted(unordered_records, key=lambda record: record.row)
    if metadata["problems"]:
        raise SslrError(metadata["problems"][0])
    text_columns = {name: np.array([record.text_fields[name] for record in records], object) for name in TEXT_FIELDS}
    return Dataset(ClipSet.from_clips([record.clip for record in records]), **text_columns, **metadata)
