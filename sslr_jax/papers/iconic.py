"""Finds the glosses of a dataset that stand for iconic concepts, whose signs look alike across languages.

The tables in `concepts/` are a model-labelled reconstruction, made from the glosses' meanings and not from videos.
"""

from pathlib import Path

import numpy as np

from sslr_jax.data.labels import normalize_label
from sslr_jax.data.sources.dataset_index import DatasetIndex
from sslr_jax.data.tables import read_table
from sslr_jax.errors import SslrError

_TABLE_DIRECTORY = Path(__file__).parent / "concepts"


def load_concepts(index: DatasetIndex, table: str, setting_name: str) -> dict[str, str]:
    """Reads a table of concepts, and matches it to a dataset's glosses.

    Args:
      index: the dataset's index.
      table: a file with the columns `concept` and `gloss`, or the name of a built-in table. If empty, it is the
        built-in table of the dataset's corpus.
      setting_name: the setting that gives `table`, for error messages.

    Returns:
      The concept of each iconic gloss that has a clip, in the order of the dataset's glosses.

    Raises:
      SslrError: if no table is known for the dataset, or the table matches none of its glosses.
    """
    built_in_paths = {path.stem: path for path in sorted(_TABLE_DIRECTORY.glob("*.csv"))}
    name = table or index.corpus
    if not table and name not in built_in_paths:
        raise SslrError(
            f"No table of iconic glosses is known for this dataset. Pass --config.{setting_name}=FILE, a CSV with the "
            f"columns concept and gloss, or one of: {', '.join(built_in_paths)}."
        )
    path = built_in_paths.get(name.lower(), Path(name))
    concept_by_key = {
        normalize_label(row["gloss"]): normalize_label(row.get("concept", "")) for _, row in read_table(path, "gloss")
    }
    glosses_with_clips = {entry.gloss for entry in index.entries}
    concept_by_gloss = {
        gloss: concept
        for gloss in index.glosses
        if gloss in glosses_with_clips and (concept := concept_by_key.get(normalize_label(gloss)))
    }
    if not concept_by_gloss:
        raise SslrError(
            f"{path} gives a concept for none of the dataset's glosses. Check {setting_name} and its columns."
        )
    return concept_by_gloss


def choose_glosses(index: DatasetIndex, concept_by_gloss: dict[str, str], subset: str, seed: int) -> list[str]:
    """Returns the glosses that a source run trains on.

    Args:
      index: the source dataset's index.
      concept_by_gloss: the result of `load_concepts`.
      subset: `iconic`, `non_iconic` for an equal number of other glosses, or `both`.
      seed: selects the other glosses.

    Raises:
      SslrError: if other glosses are needed, and there are fewer of them than iconic ones.
    """
    iconic_glosses = list(concept_by_gloss)
    if subset == "iconic":
        return iconic_glosses
    other_glosses = sorted({entry.gloss for entry in index.entries} - set(iconic_glosses) - {""})
    if len(other_glosses) < len(iconic_glosses):
        raise SslrError(
            f"compare.source_glosses is {subset!r}, but the source has {len(iconic_glosses)} iconic glosses and only "
            f"{len(other_glosses)} others to match them. Use a larger source, or 'iconic'."
        )
    order = np.random.default_rng(seed).permutation(len(other_glosses))
    sampled_glosses = [other_glosses[position] for position in order[: len(iconic_glosses)]]
    return sampled_glosses if subset == "non_iconic" else [*iconic_glosses, *sampled_glosses]
