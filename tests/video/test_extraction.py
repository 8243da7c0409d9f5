"""Repeated extraction into one directory. A stub video holds a number, and is tracked as that synthetic sign."""

import functools
import json
import os
import shutil
from pathlib import Path

import pytest

from sslr_jax import SslrError, files, read_clip
from sslr_jax.data import sources
from sslr_jax.data.read_options import Crop
from sslr_jax.data.sources import list_source, synthetic
from sslr_jax.data.sources.dataset_index import LabelOptions
from sslr_jax.data.tables import read_table
from sslr_jax.testing import write_table
from sslr_jax.video.extraction import extract_keypoints
from tests.helpers import assert_same_joints, edit_table
from tests.video.stub_tracker import convert_to_landmarks, install_stub_tracker

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
MANIFEST_PATH = Path("out/manifest.csv")
INITIAL_CLIPS = [("a", 0), ("a", 1), ("b", 2)]


@functools.cache
def generate_sign(sign_number):
    return synthetic.generate_clip(sign_number, 0)


@pytest.fixture(autouse=True)
def initial_extraction(tmp_path, monkeypatch):
    """Changes to a directory in which `videos` holds `INITIAL_CLIPS`, and has been extracted into `out`."""
    install_stub_tracker(monkeypatch, lambda path, *_: convert_to_landmarks(generate_sign(int(path.read_text()))))
    monkeypatch.chdir(tmp_path)
    for sign_number, name in enumerate(("a/1", "a/2", "b/1")):
        write_stub_video(f"videos/{name}.mp4", sign_number)
    extract_keypoints("videos", "out")


def write_stub_video(path, sign_number):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(str(sign_number))
    os.utime(path, (1e9, 1e9))


def repeat_extraction():
    return extract_keypoints("videos", "out", worker_count=1)


def extract_table(table_path, rows, output_directory):
    return extract_keypoints(str(write_table(Path(table_path), rows)), output_directory)


def read_rows(result, columns=("path", "label")):
    return [tuple(row.get(column) for column in columns) for _, row in read_table(result.manifest_path, "path")]


def list_clips(source=MANIFEST_PATH):
    """Returns each row's gloss, and the number of the sign that its keypoints show."""
    sign_numbers = {generate_sign(number).mask.tobytes(): number for number in range(10)}
    references = list_source(str(source)).entries
    return [(reference.gloss, sign_numbers[read_clip(reference.path).mask.tobytes()]) for reference in references]


def edit_label(clip_path, label):
    edit_table(MANIFEST_PATH, lambda _, row: row.update({"label": label} if row["path"] == clip_path else {}))


def test_extraction_keeps_user_columns_labels_and_deletions(caplog):
    edited_text = "My signs\nNotes;path;Label\nblurred;clips/a/1.pose;edited\n;clips/b/1.pose;b\n"
    MANIFEST_PATH.write_text(edited_text)
    assert repeat_extraction().reused_count == 3
    assert MANIFEST_PATH.read_text() == edited_text
    assert "Left 1 clip out of the manifest, since their rows were deleted." in caplog.messages
    write_stub_video("videos/c/1.mp4", 3)
    for _ in range(2):
        assert read_rows(repeat_extraction(), ("path", "label", "notes")) == [
            ("clips/a/1.pose", "edited", "blurred"),
            ("clips/b/1.pose", "b", ""),
            ("clips/c/1.pose", "c", ""),
        ]
    assert "My signs" in MANIFEST_PATH.read_text()


def test_extraction_updates_files_and_rows_when_videos_are_swapped_or_moved():
    write_stub_video("videos/a/1.mp4", 2)
    write_stub_video("videos/b/1.mp4", 0)
    os.rename("videos/a/2.mp4", "videos/b/2.mp4")
    assert read_rows(repeat_extraction()) == [("clips/a/1.pose", "a"), ("clips/b/1.pose", "b"), ("clips/b/2.pose", "b")]
    assert_same_joints(read_clip("out/clips/a/1.pose"), generate_sign(2))


def test_extraction_skips_video_that_is_deleted_after_listing(monkeypatch):
    def list_source_and_delete_video(*arguments, **options):
        index = list_source(*arguments, **options)
        os.remove("videos/c/1.mp4")
        return index

    write_stub_video("videos/c/1.mp4", 3)
    monkeypatch.setattr(sources, "list_source", list_source_and_delete_video)
    result = repeat_extraction()
    assert result.reused_count == 3
    assert len(result.errors) == 1


def test_extraction_logs_source_notes_as_warnings(caplog):
    Path("videos/notes.txt").touch()
    notes = list_source("videos", prefer_video=True).notes
    repeat_extraction()
    assert notes
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == notes


def test_extraction_reuses_output_of_release_0_1_0():
    os.remove("out/extraction-log")
    for file in Path("out").glob("clips/*/*"):
        os.utime(file, (1e9, 1e9))
    MANIFEST_PATH.write_text("path,label\nclips/a/1.pose,edited\n")
    result = repeat_extraction()
    assert result.reused_count == 3
    assert read_rows(result, ("path", "label", "notes")) == [("clips/a/1.pose", "edited", None)]


def test_extraction_raises_when_directory_is_locked(tmp_path):
    with files.lock_directory(tmp_path / "out", ""), pytest.raises(SslrError, match="Another process is extracting"):
        repeat_extraction()


def test_extraction_tracks_each_video_once_and_defers_manifest_when_sharded():
    results = [extract_keypoints("videos", "sharded", shard=(number, 4)) for number in (1, 2, 3, 4, 1)]
    assert [result.extracted_count for result in results] == [1, 1, 1, 0, 0]
    assert not Path("sharded/manifest.csv").exists()
    result = extract_keypoints("videos", "sharded")
    assert result.extracted_count == 0
    assert result.manifest_path.read_text() == repeat_extraction().manifest_path.read_text()
    assert sorted(os.listdir("sharded")) == ["clips", "extraction-log", "manifest.csv"]


def test_extraction_keeps_both_sources_when_file_names_collide():
    edit_label("clips/a/1.pose", "edited")
    write_stub_video("more/a/1.mp4", 3)
    write_stub_video("more/b/1.mp4", 4)
    for source, expected_count in (("more", 2), ("videos", 0), ("more", 0)):
        assert extract_keypoints(source, "out").extracted_count == expected_count
        assert list_clips() == [("edited", 0), ("a", 1), ("b", 2), ("a", 3), ("b", 4)]


def test_extraction_keeps_rows_of_other_crop():
    extract_keypoints("videos", "out", crop=Crop(0, 0, 0.5, 1))
    assert len(read_rows(repeat_extraction())) == 6


def test_extraction_keeps_edited_label_on_old_keypoints_when_video_is_replaced():
    edit_label("clips/a/1.pose", "edited")
    write_stub_video("videos/a/1.mp4", 3)
    for _ in range(2):
        references = list_source(str(repeat_extraction().manifest_path)).entries
        assert list_clips() == [("edited", 0), ("a", 1), ("b", 2), ("a", 3)]
        assert [bool(reference.video) for reference in references] == [False, True, True, True]


def test_extraction_keeps_earlier_clips_when_all_videos_are_replaced():
    shutil.rmtree("videos")
    write_stub_video("videos/a/1.mp4", 3)
    for _ in range(2):
        repeat_extraction()
        assert list_clips() == [*INITIAL_CLIPS, ("a", 3)]


def test_extraction_reuses_files_and_follows_source_when_it_is_moved():
    os.rename("videos", "moved")
    assert extract_keypoints("moved", "out").reused_count == 3
    os.remove("moved/a/2.mp4")
    extract_keypoints("moved", "out")
    assert [reference.video.path.parts[-3] for reference in list_source("out").entries] == ["moved"] * 2


def test_extraction_keeps_each_label_of_same_frames():
    rows = [("path", "label"), ("a/1.mp4", "x"), ("a/1.mp4", "y"), ("a/2.mp4", "")]
    for _ in range(2):
        extract_table("videos/other.csv", rows, "out")
        assert list_clips() == [*INITIAL_CLIPS, ("x", 0), ("y", 0)]


def test_extraction_keeps_cells_of_first_source_when_second_source_changes():
    rows = [("path", "label"), ("a/1.mp4", "a"), ("a/2.mp4", "a"), ("b/1.mp4", "b")]
    assert extract_table("videos/subset.csv", rows, "out").reused_count == 3
    extract_table("videos/subset.csv", [("path", "label"), ("a/1.mp4", "tea"), ("b/1.mp4", "")], "out")
    assert list_clips() == [*INITIAL_CLIPS, ("tea", 0)]


def test_extraction_keeps_row_per_source_when_splits_conflict():
    for split in ("test", "train"):
        extract_table(f"videos/{split}.csv", [("path", "split"), ("a/1.mp4", split)], "poses")
    assert [reference.split for reference in list_source("poses").entries] == ["test", "train"]


@pytest.mark.parametrize("withdrawn_cells", [("", ""), ("wrong", "model")])
def test_extraction_clears_gloss_when_source_withdraws_it(withdrawn_cells):
    for cells, expected_gloss in ((("wrong", "Ann"), "wrong"), (withdrawn_cells, "")):
        extract_table("videos/list.csv", [("path", "label", "labelled_by"), ("a/1.mp4", *cells)], "poses")
        assert list_clips("poses") == [(expected_gloss, 0)]


def test_extraction_relabels_for_new_pattern_and_keeps_labels_without_pattern():
    write_stub_video("flat/go_fast_1.mp4", 0)
    for pattern, expected_gloss in (("{label}_{x}_{take}", "go"), ("{label}_{take}", "go_fast"), ("", "go_fast")):
        extract_keypoints("flat", "poses", label_options=LabelOptions(pattern))
        assert list_clips("poses") == [(expected_gloss, 0)]


def test_extraction_keeps_edited_row_when_video_moves_to_another_gloss():
    edit_table(MANIFEST_PATH, lambda _, row: row.update(signer="ann"))
    os.rename("videos/a/2.mp4", "videos/b/2.mp4")
    for _ in range(2):
        assert repeat_extraction().extracted_count == 0
        assert list_clips() == [("a", 0), ("b", 1), ("b", 2)]


def test_extraction_keeps_row_when_video_is_unreadable():
    rows = [("path", "label"), ("a/1.mp4", "a"), ("b/1.mp4", "b")]
    extract_table("videos/list.csv", rows, "poses")
    os.remove("videos/b/1.mp4")
    assert len(extract_table("videos/list.csv", rows, "poses").errors) == 1
    assert list_clips("poses") == [("a", 0), ("b", 2)]


def test_extraction_does_not_transfer_confirmation_to_later_model_label():
    def extract_model_label(label):
        rows = [("path", "label", "labelled_by"), ("a/1.mp4", label, "model"), ("a/2.mp4", label, "model")]
        extract_table("videos/predictions.csv", rows, "poses")
        return [(reference.gloss, reference.model_gloss) for reference in list_source("poses").entries]

    assert extract_model_label("first") == [("", "first")] * 2
    edit_table(Path("poses/manifest.csv"), lambda index, row: row.update({} if index else {"labelled_by": "Ann"}))
    assert extract_model_label("second") == [("first", ""), ("", "second")]


def test_extraction_duplicates_no_row_when_log_is_lost():
    os.remove("out/extraction-log")
    repeat_extraction()
    assert list_clips() == INITIAL_CLIPS


def test_extraction_writes_format_2_keys_and_hashes():
    """Existing logs hold these keys and hashes."""
    entry = json.loads(Path("out/extraction-log").read_text())
    assert list(entry) == ["format_version", "clips"]
    assert entry["format_version"] == 2
    record = entry["clips"]["clips/a/1.pose"]
    assert list(record) == ["name", "stamp", "claims", "row"]
    assert record["stamp"] == "40510175845988f13f6162ed8526f0b0"
    assert list(record["claims"]) == ["906383a3d931bab1-f04d559e8614f32e"]


@pytest.mark.parametrize(("model_label", "expected_gloss"), [("book", ""), ("tea", "book")])
def test_extraction_demotes_format_1_label_only_when_it_equals_model_label(model_label, expected_gloss):
    shutil.copytree(STORED_DIRECTORY / "extraction-1", "stored")
    write_stub_video("stored/videos/book/1.mp4", 0)
    rows = [("path", "label", "nearest", "labelled_by"), ("book/1.mp4", "", model_label, "model")]
    extract_table("stored/videos/spot.csv", rows, "stored/poses")
    assert [reference.gloss for reference in list_source("stored/poses").entries] == [expected_gloss, ""]


def test_extraction_reuses_and_keeps_files_of_format_1_log():
    shutil.copytree(STORED_DIRECTORY / "extraction-1", "stored")
    for sign_number, name in enumerate(("videos/book/1", "videos/unlabelled/1", "more/book/1")):
        write_stub_video(f"stored/{name}.mp4", sign_number)
    assert extract_keypoints("stored/more", "stored/poses").extracted_count == 1
    result = extract_keypoints("stored/videos", "stored/poses")
    assert result.reused_count == 2
    assert read_rows(result) == [
        ("clips/book/1.pose", "book"),
        ("clips/unlabelled/1.pose", ""),
        ("clips/book/1~2.pose", "book"),
    ]
