"""Round trips of several thousand items through each format that the package writes."""

import json
from pathlib import Path

import numpy as np
import pytest
import rustling
from etils import epath
from pyarrow import parquet

from sslr_jax import Recognizer, Sign, SslrError, read_clip
from sslr_jax.data import prepared
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.elan.document import Annotation
from sslr_jax.data.formats import pose as pose_file
from sslr_jax.data.labels import Provenance
from sslr_jax.data.sources import list_source, synthetic
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.data.sources.manifest import format_row
from sslr_jax.data.sources.manifest_merge import EditedManifest
from sslr_jax.inference.prototypes import build_taught_model
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.reports import timelines
from sslr_jax.storage.checkpoints import Checkpoint, CheckpointStore
from sslr_jax.storage.model_file import read_model, write_model
from sslr_jax.testing import convert_to_array, write_clip
from sslr_jax.video.extraction_log import ClipRecord, ExtractionLog

ITEM_COUNT = 4500  # more than one shard of a prepared dataset
GLOSSES = [f"=ж {index}" for index in range(ITEM_COUNT)]
SIGNS = [Sign("story.pose", index / 2, index / 2 + 0.25, "ok", gloss, 0.5) for index, gloss in enumerate(GLOSSES)]
ANNOTATIONS = [Annotation(sign.start, sign.end, sign.gloss, provenance=Provenance.MODEL) for sign in SIGNS]
CLIP = synthetic.generate_clip(0, 0)


def build_dataset(clip_count):
    """Builds a dataset of `clip_count` clips of one frame each."""
    clips = ClipSet.from_clips([CLIP.part(index % len(CLIP), index % len(CLIP) + 1) for index in range(clip_count)])
    names, glosses, empty = (np.array(texts, object) for texts in (GLOSSES[::-1], GLOSSES, [""] * ITEM_COUNT))
    return Dataset(clips, *(texts[:clip_count] for texts in (names, glosses, empty, empty)), GLOSSES[:clip_count])


def write_prepared(dataset, directory, fingerprint):
    prepared.write_prepared_dataset(dataset, epath.Path(directory), fingerprint)
    return str(directory / fingerprint / "sign_clips/1.0.0")


def truncate_shard(directory, row_count):
    [shard] = Path(directory).glob("*.parquet-*")
    parquet.write_table(parquet.read_table(shard).slice(0, row_count), shard)


def test_prepared_dataset_and_cache_preserve_every_clip(tmp_path):
    dataset = build_dataset(ITEM_COUNT)
    loaded = open_dataset(write_prepared(dataset, tmp_path, "fingerprint"))
    assert list(loaded.gloss) == GLOSSES
    assert list(loaded.name) == GLOSSES[::-1]
    np.testing.assert_array_equal(loaded.clips.frames, dataset.clips.frames)


@pytest.mark.parametrize("later_fingerprint", ["fingerprint", "fingerprint of a later release"])
def test_prepared_dataset_is_rejected_and_rewritten_when_truncated(tmp_path, later_fingerprint):
    dataset = build_dataset(120)
    directory = write_prepared(dataset, tmp_path, "fingerprint")
    truncate_shard(directory, 100)
    write_prepared(build_dataset(3), tmp_path, "fingerprint of other clips")
    with pytest.raises(SslrError, match=r"hold 100 examples.*states 120.*prepared_dir"):
        open_dataset(directory)
    write_prepared(dataset, tmp_path, later_fingerprint)
    assert list(open_dataset(directory).gloss) == GLOSSES[:120]


def test_spot_manifest_preserves_every_sign(tmp_path):
    references = [
        timelines.build_sign_reference(ClipReference(tmp_path / "story.pose"), sign, is_classified=True)
        for sign in SIGNS
    ]
    (tmp_path / "a.csv").write_bytes(timelines.encode_manifest(references, tmp_path))
    assert list_source(str(tmp_path / "a.csv")).entries == references


def test_elan_file_preserves_every_sign(tmp_path):
    path = tmp_path / "a.eaf"
    path.write_bytes(timelines.encode_new_elan_file("ours", ANNOTATIONS, write_clip(CLIP, tmp_path / "story"), path))
    expected = [(sign.start, sign.end, sign.gloss) for sign in SIGNS]
    references = list_source(str(path)).entries
    assert [(reference.start, reference.end, reference.model_gloss) for reference in references] == expected
    assert [annotation.value for annotation in rustling.read_elan(path).tiers()[0]["ours"].annotations] == GLOSSES


def test_subtitles_and_json_lines_preserve_every_sign():
    cues = timelines.encode_subtitles(ANNOTATIONS).decode().split("\n\n")[2:]
    assert [cue.splitlines()[1] for cue in cues] == GLOSSES
    assert [Sign(**json.loads(line)) for line in timelines.encode_json_lines(SIGNS).splitlines()] == SIGNS


def test_extraction_manifest_and_log_preserve_every_clip(tmp_path):
    references = [ClipReference(tmp_path / f"{index}.pose", gloss) for index, gloss in enumerate(GLOSSES)]
    rows = {reference.path.name: format_row(reference, tmp_path) for reference in references}
    EditedManifest(tmp_path / "manifest.csv").merge({}, rows)
    assert list_source(str(tmp_path)).entries == references
    records = {name: ClipRecord(name, "stamp", {"source": row}, row) for name, row in rows.items()}
    ExtractionLog(tmp_path, shard_number=1).append_records(records)
    ExtractionLog(tmp_path).compact_files()
    assert ExtractionLog(tmp_path).records == records


def test_pose_file_preserves_every_frame(tmp_path):
    frame_indices = np.arange(ITEM_COUNT) % len(CLIP)
    values = convert_to_array(CLIP, "75")[frame_indices]
    blocks = np.array_split(np.where(values[..., :1] == 0, np.nan, values), 7)
    pose_file.write_holistic_blocks(tmp_path / "a.pose", blocks, ITEM_COUNT, (640, 480), 25)
    np.testing.assert_allclose(read_clip(tmp_path / "a.pose").points, CLIP.points[frame_indices], atol=1e-6)


def test_model_file_preserves_every_example(tmp_path):
    embeddings = np.random.default_rng(0).normal(size=(ITEM_COUNT, 256)).astype(np.float32)
    model = build_taught_model(Recognizer.load("base").model, GLOSSES[::-1], GLOSSES, embeddings, keep=False)
    write_model(model, path := epath.Path(tmp_path / "a.safetensors"))
    loaded = read_model(path)
    assert loaded.glosses == GLOSSES
    assert loaded.network.variants == tuple(range(ITEM_COUNT))
    np.testing.assert_equal(loaded.examples, model.examples)


def test_checkpoint_preserves_every_pseudo_label(tmp_path):
    saved = Checkpoint(
        {"head": np.ones((ITEM_COUNT, 2))}, {"label": np.arange(ITEM_COUNT)}, {"answers": list(range(ITEM_COUNT))}
    )
    store = CheckpointStore(epath.Path(tmp_path))
    store.save(saved)
    store.close()
    np.testing.assert_equal(store.restore(saved.params, saved.state), saved)
