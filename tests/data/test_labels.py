"""A model's label counts as a person's only once a person has confirmed or changed it."""

import json
import re
import shutil
from pathlib import Path

import pytest

from sslr_jax import Recognizer
from sslr_jax.data.sources import list_source
from sslr_jax.data.sources.dataset_index import LabelOptions
from sslr_jax.data.sources.manifest import write_manifest
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.storage import run_data
from sslr_jax.testing import write_clip, write_table
from tests.helpers import TINY_SETTINGS, edit_table, make_synthetic_recording, run_sslr

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
PREDICTED_GLOSSES = ["guess-0", "guess-1", "guess-2"]


@pytest.fixture
def recording_directory(tmp_path, monkeypatch):
    """Makes `tmp_path` the working directory, with a recording of three signs in `story.pose`."""
    monkeypatch.chdir(tmp_path)
    write_clip(make_synthetic_recording([0, 1, 2])[0], tmp_path / "story")
    return tmp_path


@pytest.fixture
def run_spot(spotting_model, recording_directory):
    """A function that runs `sslr spot` on `story.pose`, and returns the path of its output file."""

    def run_command(name, *flags):
        assert run_sslr("spot", spotting_model, "story.pose", "--threshold=0", "--out", name, *flags) == 0
        return recording_directory / name

    return run_command


def list_labels(path, **options):
    """Returns each clip's (person's label, model's label)."""
    return [
        (entry.gloss, entry.model_gloss)
        for entry in list_source(str(path), label_options=LabelOptions(**options)).entries
    ]


def replace_text(path, pattern, replacement):
    path.write_text(re.sub(pattern, replacement, path.read_text(), count=1))


@pytest.mark.parametrize("name", ["signs.csv", "signs.eaf"])
def test_spot_output_is_only_used_as_unlabeled_data(run_spot, spotting_model, name, capsys):
    signs_path = run_spot(name)
    for command in (
        ("evaluate", spotting_model, "--data", signs_path),
        ("teach", "base", signs_path, "mine.safetensors"),
    ):
        assert run_sslr(*command) == 1
        assert re.search("Found 3 labels that a model made.*To confirm", capsys.readouterr().err)
    settings = TINY_SETTINGS.updated({"data.path": f"synthetic:2x5,{signs_path}", "data.labeled_fraction": 1.0})
    dataset = settings.create_preprocessor().open_dataset(settings.data)
    partition = run_data.partition_dataset(dataset, settings)
    assert partition.glosses == ["sign-0", "sign-1"]
    assert [dataset.model_glosses[name] for name in dataset.name[partition.unlabeled_rows]] == PREDICTED_GLOSSES


def test_teach_does_not_label_model_rows_from_file_name(run_spot, tmp_path):
    edit_table(run_spot("manifest.csv"), lambda index, row: row.update(label=["typed", "", row["label"]][index]))
    assert Recognizer.load("base").teach(tmp_path).glosses == ["typed"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("book,ok,book,model", ("", "book")),
        (" BOOK,ok,book,Model", ("", "BOOK")),
        ("book,,,model", ("", "book")),
        ("drink,ok,book,model", ("drink", "")),
        ("book,unknown,book,model", ("book", "")),
        ("book,ok,book,Ann", ("book", "")),
        ("book,ok,book,", ("book", "")),
        (",ok,book,model", ("", "")),
    ],
)
def test_write_manifest_preserves_provenance(tmp_path, cells, expected):
    manifest = tmp_path / "a.csv"
    manifest.write_text(f"path,Gloss,status,nearest,Labelled By\na.pose,{cells}\n")
    assert list_labels(manifest) == [expected]
    write_manifest(tmp_path / "b.csv", list_source(str(manifest)).entries)
    assert list_labels(tmp_path / "b.csv") == [expected]


def test_write_manifest_preserves_model_provenance_when_nearest_is_label_column(tmp_path):
    manifest = write_table(
        tmp_path / "a.csv", [("path", "status", "nearest", "labelled_by"), ("a.pose", "unknown", "go", "model")]
    )
    write_manifest(
        tmp_path / "b.csv", list_source(str(manifest), label_options=LabelOptions(columns=("label=nearest",))).entries
    )
    assert list_labels(tmp_path / "b.csv") == [("", "go")]


@pytest.mark.parametrize(
    ("header", "columns"),
    [("path,gloss,confidence,cycle,labelled_by", ("signer=labelled_by",)), ("path,gloss,confidence,cycle,comment", ())],
)
def test_read_manifest_detects_model_label_with_extra_columns(tmp_path, header, columns):
    (manifest := tmp_path / "a.csv").write_text(f"{header}\na.pose,go,0.9,1,model\n")
    assert list_labels(manifest, columns=columns) == [("", "go")]


def test_list_source_keeps_directory_labels_when_spot_output_is_present(spotting_model, tmp_path):
    for number, gloss in enumerate(("book", "go")):
        write_clip(make_synthetic_recording([number])[0], tmp_path / gloss / "1")
    assert run_sslr("spot", spotting_model, tmp_path, "--out", tmp_path / "signs.csv") == 0
    assert list_labels(tmp_path) == [("book", ""), ("go", "")]


def test_list_elan_confirms_labels_individually_or_by_tier(run_spot):
    signs_path = run_spot("signs.eaf")
    replace_text(signs_path, ">guess-0<", ">typed<")
    replace_text(signs_path, "model: guess-1", "")
    assert list_labels(signs_path) == [("typed", ""), ("guess-1", ""), ("", "guess-2")]
    replace_text(signs_path, r"sslr_jax \(model-labelled\)", "Ann")
    assert list_labels(signs_path) == [("typed", ""), ("guess-1", ""), ("guess-2", "")]


def test_list_elan_marks_overlapping_candidates_as_model_labels(run_spot):
    labels = list_labels(run_spot("signs.eaf", "--candidates=2"), tier="sslr*")
    assert [gloss for gloss, _ in labels] == [""] * 8


def test_list_elan_reads_edited_cut_tier_as_person_labels(recording_directory):
    assert run_sslr("cut", "story.pose", "--out", "cut.eaf") == 0
    for path in (
        recording_directory / "cut.eaf",
        Path(shutil.copy(STORED_DIRECTORY / "timelines-1/cut.eaf", "old.eaf")),
    ):
        replace_text(path, "<ANNOTATION_VALUE></ANNOTATION_VALUE>", "<ANNOTATION_VALUE>typed</ANNOTATION_VALUE>")
        dataset_index = list_source(str(path))
        assert dataset_index.glosses == ["typed"]
        assert "model" not in " ".join(dataset_index.notes)


@pytest.mark.parametrize("name", ["timelines-1/spot.csv", "timelines-1/spot.eaf", "run-2/pseudo_labels.csv"])
def test_list_source_reads_stored_outputs_as_model_labels(recording_directory, name):
    labels = list_labels(shutil.copy(STORED_DIRECTORY / name, recording_directory))
    assert all(model_gloss and not gloss for gloss, model_gloss in labels)


def test_list_source_reads_pseudo_labels_as_model_labels(tiny_run):
    assert all(model_gloss and not gloss for gloss, model_gloss in list_labels(tiny_run / "pseudo_labels.csv"))


def test_read_manifest_confirms_pseudo_label_only_in_row_with_author(tmp_path):
    table = Path(shutil.copy(STORED_DIRECTORY / "run-2/pseudo_labels.csv", tmp_path))
    edit_table(table, lambda index, row: row.update(labelled_by="" if index else "Ann"))
    confirmed_gloss, *other_glosses = (gloss for gloss, _ in list_labels(table))
    assert confirmed_gloss
    assert set(other_glosses) == {""}


def test_prepared_dataset_preserves_provenance(run_spot, tmp_path):
    signs_path = edit_table(
        run_spot("signs.csv"), lambda index, row: row.update(labelled_by="model" if index else "Ann")
    )
    open_dataset(str(signs_path), prepared_dir="copies")
    dataset = open_dataset(str(next(tmp_path.glob("copies/*/*/*"))))
    assert list(dataset.gloss) == ["guess-0", "", ""]
    assert list(dataset.model_glosses.values()) == PREDICTED_GLOSSES[1:]


def test_prepared_dataset_has_no_person_label_when_notes_identify_spot_output(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / "dataset-1.0.0-parquet", tmp_path / "copy")
    note = "Of s.csv's columns, we did not read 'status', 'nearest', 'score', 'labelled_by'."
    metadata = json.loads((directory / "metadata.json").read_text()) | {"notes": [note]}
    (directory / "metadata.json").write_text(json.dumps(metadata))
    dataset = open_dataset(str(directory))
    assert list(dataset.gloss) == ["", ""]
    assert list(dataset.model_glosses.values()) == ["sign-0", "sign-1"]
