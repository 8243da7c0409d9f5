"""Builds the rows of the manifest that the labelling page saves."""

import collections
import dataclasses
from pathlib import Path

import numpy as np

from sslr_jax.data import sources
from sslr_jax.data.clip_names import split_time_range
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.prepared import is_prepared
from sslr_jax.data.sources.dataset_index import ClipReference, read_reference
from sslr_jax.data.splits import Partition, assign_splits
from sslr_jax.errors import SslrError
from sslr_jax.loading.datasets import open_dataset_from_settings
from sslr_jax.segmentation.cutting import create_recording_segmenter
from sslr_jax.settings import DataSettings


def build_run_references(
    dataset: Dataset, partition: Partition, settings: DataSettings, *, needs_val: bool
) -> dict[int, ClipReference]:
    """Builds a reference to each clip that a run used, with the run's split, and with no label if the run hid it.

    Since each reference states its split, new labels cannot move a clip into or out of the test set.

    Args:
      dataset: the run's dataset.
      partition: the run's partition of `dataset`.
      settings: the run's data settings.
      needs_val: whether the run selected its parameters on validation clips.

    Returns:
      The references by their row in `dataset`.

    Raises:
      SslrError: if a source is in a bucket.
    """
    references = [
        reference
        for source in sources.split_sources(sources.resolve_source(settings))
        for reference in _list_source_references(dataclasses.replace(settings, path=source))
    ]
    splits = assign_splits(dataset, settings, needs_val)[0]
    glosses = dataset.gloss.copy()
    glosses[partition.unlabeled_rows] = ""
    return {
        row: references[row]._replace(gloss=glosses[row], split=splits[row], signer=dataset.signer[row])
        for row in np.flatnonzero(splits != "").tolist()
    }


def _list_source_references(settings: DataSettings) -> list[ClipReference]:
    """Returns a reference to each clip of the single source `settings.path`, in the order of its dataset."""
    if "://" in (source := settings.path):
        raise SslrError(
            f"data.path is {source}, and a manifest cannot name clips in a bucket. Copy it to a local directory, and "
            "train on the copy."
        )
    dataset = open_dataset_from_settings(settings, create_recording_segmenter(settings.cut_seconds))
    label_options = sources.get_label_options(settings)
    index = None if is_prepared(source) else sources.list_source(source, label_options=label_options)
    if index is None or index.read_recording is not read_reference:
        # These clips are not separate files, so each is identified by its index in the source.
        return [
            ClipReference(Path(source), item_index=item_index, model_gloss=dataset.model_glosses.get(name, ""))
            for item_index, name in enumerate(dataset.name)
        ]
    unlabeled_recordings = {
        split_time_range(reference.name)[0]: reference for reference in index.entries if not reference.label
    }
    # Several manifest rows may list one clip, each with different cells. The dataset keeps their order.
    references_by_name = collections.defaultdict(collections.deque)
    for reference in index.entries:
        references_by_name[reference.name].append(reference)

    def build_segment_reference(row: int) -> ClipReference:
        """Builds the reference to a segment that was cut from an unlabelled recording."""
        recording_name, time_range = split_time_range(dataset.name[row])
        assert time_range is not None
        fps = round(float(dataset.clips.rows["fps"][row]), 4)
        return unlabeled_recordings[recording_name]._replace(start=time_range.start, end=time_range.end, fps=fps)

    return [
        references_by_name[name].popleft() if references_by_name[name] else build_segment_reference(row)
        for row, name in enumerate(dataset.name)
    ]


def find_video(reference: ClipReference) -> ClipReference | None:
    """Returns the clip's video if it exists: the one that its manifest names, else a sibling with the same stem."""
    if video := reference.video_segment:
        return video if video.path.exists() else None
    video_path = file_kinds.find_sibling_video(reference.path) if reference.item_index is None else None
    return reference._replace(path=video_path) if video_path else None
