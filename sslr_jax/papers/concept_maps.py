"""Reports a dataset's iconic subset, with heatmaps of the hand positions for each concept."""

import collections
import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from sslr_jax.data import skeleton
from sslr_jax.data.batches import ClipBatch
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.sources import format_source_names, get_label_options, list_source
from sslr_jax.data.sources.dataset_index import LabelOptions
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.papers import iconic
from sslr_jax.preprocessing.signing import SigningPreprocessor
from sslr_jax.reports import plots
from sslr_jax.reports.document import Document, Table
from sslr_jax.segmentation.cutting import create_recording_segmenter
from sslr_jax.settings import AugmentSettings, CompareSettings, DataSettings, InputSettings

_FINGERTIP_JOINTS = skeleton.HANDS[:, skeleton.HAND.index("index_4")]
_PREPROCESSOR = SigningPreprocessor(InputSettings(), AugmentSettings())
_MAX_CLIPS_PER_HEATMAP = 2000  # so that the cost does not grow with the dataset
_BATCH_SIZE = 64
_SUBSETS_HEADER = ("dataset", "figures", "glosses", "clips per gloss", "clips", "concepts", "balanced")


@dataclasses.dataclass(frozen=True)
class ConceptStudy:
    """Describes the iconic signs of `data.path` and `compare.source`, and trains nothing.

    Attributes:
      title: the report's heading.
      published: a paper's rows, each as the dataset, its gloss count, its clips per gloss and its concepts.
    """

    title: str
    published: Sequence[tuple[str, int, float, str]] = ()


def build_concept_report(study: ConceptStudy, data: DataSettings, compare: CompareSettings) -> Document:
    """Builds the table of iconic subsets, and the heatmaps.

    Args:
      study: the title and the published rows.
      data: the target dataset and how to read it. An empty path is skipped.
      compare: the source dataset, which is skipped if empty, and both tables of concepts.

    Returns:
      A report with the table `subsets`, and the images `concepts` and `groups`.
    """
    sources = {
        "compare.source_concepts": (compare.source, compare.source_concepts),
        "compare.target_concepts": (data.path, compare.target_concepts),
    }
    rows: list[list[object]] = []
    notes = ["The shipped tables of iconic glosses are a model-labelled reconstruction, not the paper's lists."]
    points_by_concept: dict[str, dict[str, np.ndarray]] = {}
    points_by_group: dict[str, dict[str, np.ndarray]] = {}
    segmenter = create_recording_segmenter(data.cut_seconds)
    for setting_name, (path, table) in sources.items():
        if not path:
            continue
        name = format_source_names(path)
        label_options = get_label_options(data) if path == data.path else LabelOptions()
        concept_by_gloss = iconic.load_concepts(list_source(path, label_options=label_options), table, setting_name)
        concepts = sorted(set(concept_by_gloss.values()))
        dataset = open_dataset(path, data.layout, label_options=label_options, segmenter=segmenter)
        clip_concepts = np.array([concept_by_gloss.get(gloss, "") for gloss in dataset.gloss])
        is_iconic = clip_concepts != ""
        rows.append(_build_subset_row(name, dataset.gloss[is_iconic], concepts))
        notes += dataset.notes
        points_by_concept[name] = {
            concept: _collect_fingertips(dataset, clip_concepts == concept) for concept in concepts
        }
        points_by_group[name] = {
            "iconic": _collect_fingertips(dataset, is_iconic),
            "other signs": _collect_fingertips(dataset, ~is_iconic & (dataset.gloss != "")),
        }
    rows += [
        [name, "published", gloss_count, clips_per_gloss, None, concept_list, None]
        for name, gloss_count, clips_per_gloss, concept_list in study.published
    ]
    caption = f"Where the index fingertips are, seen from the front, in {' and '.join(points_by_concept)}."
    images = {
        "concepts": plots.plot_hand_heatmaps(points_by_concept, caption),
        "groups": plots.plot_hand_heatmaps(points_by_group, caption),
    }
    subsets_table = Table("subsets", "Each dataset's iconic subset.", _SUBSETS_HEADER, rows)
    return Document(study.title, notes, [subsets_table], images)


def _build_subset_row(name: str, clip_glosses: np.ndarray, concepts: list[str]) -> list[object]:
    clip_counts = list(collections.Counter(clip_glosses).values())
    mean_count = round(np.mean(clip_counts), 1)
    balance_text = "yes" if min(clip_counts) == max(clip_counts) else "no"
    return [name, "ours", len(clip_counts), mean_count, sum(clip_counts), ", ".join(concepts), balance_text]


@jax.jit
def _extract_fingertips(batch: ClipBatch) -> tuple[jax.Array, jax.Array]:
    """Returns the fingertips in signing space [clips, frames, hands, 2], and their mask [clips, frames, hands]."""
    poses = jax.vmap(_PREPROCESSOR.convert_to_signing_space)(batch, None)
    return poses.points[:, :, _FINGERTIP_JOINTS], poses.mask[:, :, _FINGERTIP_JOINTS]


def _collect_fingertips(dataset: Dataset, clip_mask: np.ndarray) -> np.ndarray:
    """Returns [points, 2] in shoulder widths from the neck, over the frames of the clips within `clip_mask`."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(clip_mask))[:_MAX_CLIPS_PER_HEATMAP]
    if not len(rows):
        return np.zeros((0, 2))
    batcher = _PREPROCESSOR.create_batcher(dataset.clips, shared_shape=True)

    def dispatch_batch(batch_rows: np.ndarray) -> tuple[jax.Array, jax.Array]:
        padded_length = batcher.get_bucket_length(batch_rows)
        return _extract_fingertips(batcher.gather_batch(np.resize(batch_rows, _BATCH_SIZE), padded_length))

    points, visibility_mask = batcher.map_batches(rows, _BATCH_SIZE, dispatch_batch, jax.device_get)
    return points[visibility_mask]
