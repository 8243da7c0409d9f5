"""Common directory layouts, with synthetic clips."""

import json
import os
import unicodedata

import numpy as np
import pytest

from sslr_jax import SslrError
from sslr_jax.data.sources import list_source, synthetic
from sslr_jax.data.sources.dataset_index import LabelOptions
from sslr_jax.testing import convert_to_array, write_clip, write_table
from tests.helpers import run_sslr

CLIP = synthetic.generate_clip(0, 0)


def write_clips(root, *stems, layout="pose"):
    return [write_clip(CLIP, root / stem, layout) for stem in stems]


def list_rows(root, pattern="", columns=()):
    """Returns each clip's (gloss, split, signer), and the joined notes."""
    dataset_index = list_source(str(root), label_options=LabelOptions(pattern, columns))
    return [(entry.gloss, entry.split, entry.signer) for entry in dataset_index.entries], " ".join(dataset_index.notes)


def list_glosses(root, pattern=""):
    rows, _ = list_rows(root, pattern)
    return [gloss for gloss, _, _ in rows]


def test_inspect_suggests_working_pattern_when_labels_are_in_file_names(tmp_path, capsys):
    write_clips(tmp_path / "data", "go_1", "go_2", "thank_you_1", "thank_you_2")
    assert run_sslr("inspect", tmp_path / "data", "--out", tmp_path / "page.html") == 0
    assert capsys.readouterr().err.startswith(
        "No clip has a label. If go_1.pose is of the gloss 'go', pass --pattern '{label}_{take}'"
    )
    assert list_glosses(tmp_path / "data", "{label}_{take}") == ["go"] * 2 + ["thank_you"] * 2


def test_pattern_captures_signer_and_split_and_counts_unmatched_clips(tmp_path):
    write_clips(tmp_path, "ann/go/Test-1", "bo/eat/train-1", "bo/eat/notes", "bo/unlabelled/train-2", "unlabelled/1")
    rows, notes = list_rows(tmp_path, "{signer}/{label}/{split}-{take}")
    assert rows == [("go", "test", "ann"), ("eat", "train", "bo"), ("", "train", "bo"), ("", "", "")]
    assert "1 clips whose names do not match" in notes


@pytest.mark.parametrize(("pattern", "message"), [("{take}", "Name {label}"), ("x{label}", "matches no clip.*go.pose")])
def test_pattern_raises_when_invalid_or_unmatched(tmp_path, pattern, message):
    write_clips(tmp_path, "go")
    with pytest.raises(SslrError, match=message):
        list_rows(tmp_path, pattern)


def test_list_directory_suggests_pattern_when_frames_may_be_stills(tmp_path):
    write_clips(tmp_path, "a", "b", layout="frames")
    assert "--pattern '{label}/{take}'" in list_rows(tmp_path)[1]
    assert list_glosses(tmp_path, "{label}/{take}") == ["a"] * len(CLIP) + ["b"] * len(CLIP)


def test_list_directory_counts_skipped_files_by_reason(tmp_path):
    write_clips(tmp_path / "MP_Data", "go/0", "eat/0", layout="frames")
    np.save(tmp_path / "0.npy", convert_to_array(CLIP, "258")[0])
    for name in ("notes.txt", "MP_Data/go/photo.heic", "MP_Data/go/1.mp4", ".DS_Store"):
        (tmp_path / name).write_text("text " * 999)
    rows, notes = list_rows(tmp_path)
    assert [gloss for gloss, _, _ in rows] == ["eat", "go"]
    for reason in ("1 single frames", "2 files that are neither", "1 videos", "1 hidden"):
        assert reason in notes


def test_list_source_reads_kaggle_root(tmp_path):
    write_clips(tmp_path, "train_landmark_files/16069/1", "train_landmark_files/18796/2", layout="kaggle")
    rows = [
        (f"train_landmark_files/{signer}/{sequence_id}.parquet", signer, sequence_id, sign)
        for sequence_id, (signer, sign) in enumerate([(1, "x"), (16069, "blow"), (18796, "wait")])
    ]
    write_table(tmp_path / "train.csv", [("path", "participant_id", "sequence_id", "sign"), *rows])
    (tmp_path / "sign_to_prediction_index_map.json").write_text('{"blow": 0}')
    rows, notes = list_rows(tmp_path)
    assert rows == [("blow", "", "16069"), ("wait", "", "18796")]
    assert "'sign' as label" in notes
    assert "1 of the 3 clips listed there are missing" in notes


def test_list_source_reads_asl_citizen_root_when_keypoints_have_video_names(tmp_path):
    write_clips(tmp_path / "videos", "1-GO", "2-EAT")
    (tmp_path / "splits").mkdir()
    for split, row in {"train": ("P1", "1-GO.mp4", "GO"), "val": ("P2", "2-EAT.mp4", "EAT")}.items():
        write_table(tmp_path / f"splits/{split}.csv", [("Participant ID", "Video file", "Gloss"), row])
    assert list_rows(tmp_path)[0] == [("GO", "train", "P1"), ("EAT", "val", "P2")]


def test_list_source_reads_include_keypoint_directories(tmp_path):
    for split in ("train", "test"):
        for label in ("bank", "bird"):
            [path] = write_clips(tmp_path, f"include50_{split}_keypoints/{label}_MVI_1", layout="include")
            path.write_text(json.dumps(json.loads(path.read_text()) | {"uid": path.stem, "label": label}))
    assert list_rows(tmp_path)[0] == [(label, split, "") for split in ("test", "train") for label in ("bank", "bird")]


def test_list_directory_prefers_directory_name_to_embedded_label(tmp_path):
    for name in ("go/1", "unlabelled/1"):
        (tmp_path / name).parent.mkdir()
        np.savez(tmp_path / name, keypoints=convert_to_array(CLIP, "75"), label=3)
    assert list_glosses(tmp_path) == ["go", ""]


def test_read_manifest_reads_column_aliases_and_overrides(tmp_path):
    header = ("File", "class", "Wort", "subset", "signer_id", "start_time", "End Time")
    path = write_table(tmp_path / "m.csv", [header, ("a.pose", "7", "Haus", "test", "3", "1", "2")])
    [entry] = list_source(str(path)).entries
    assert entry.gloss == "7"
    assert entry.split == "test"
    assert entry.signer == "3"
    assert entry.start == 1
    assert entry.end == 2
    assert list_rows(path, columns=("label=wort", "split="))[0] == [("Haus", "", "3")]
    with pytest.raises(SslrError, match=r"no column 'Word'.*Wort"):
        list_rows(path, columns=("label=Word",))


def test_read_manifest_unifies_spellings_and_unicode_forms(tmp_path):
    [clip_path] = write_clips(tmp_path, unicodedata.normalize("NFD", "café/1"))
    rows = [("café/1.pose", label) for label in ("7", "7.0", "Maße", "Masse", "MASSE", "a\x00b")]
    dataset_index = list_source(str(write_table(tmp_path / "m.csv", [("path", "label"), *rows])))
    assert dataset_index.glosses == ["7", "Maße", "Masse", "a b"]
    assert dataset_index.entries[0].path.samefile(clip_path)


def test_list_source_raises_when_name_is_not_utf8(tmp_path):
    write_clips(tmp_path, os.fsdecode(b"caf\xe9/1"))
    with pytest.raises(SslrError, match=r"caf\\xe9.* is not UTF-8"):
        list_rows(tmp_path)


def test_list_source_keeps_directory_labels_when_table_lists_few_clips(tmp_path):
    write_clips(tmp_path, "go/1", "go/2", "eat/1")
    write_table(tmp_path / "suspects.csv", [("path", "gloss"), ("go/1.pose", "go")])
    assert list_glosses(tmp_path) == ["eat", "go", "go"]


def test_pattern_reads_x_and_y_as_glosses(tmp_path):
    write_clips(tmp_path, "X_1", "Y_1", layout="258")
    assert list_glosses(tmp_path, "{label}_{take}") == ["X", "Y"]
