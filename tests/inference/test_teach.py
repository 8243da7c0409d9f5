import dataclasses
import json
import os
import shutil

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sslr_jax import Clip, Recognizer, SslrError
from sslr_jax.data.dataset import Dataset
from sslr_jax.data.sources import list_source
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.data.sources.synthetic import generate_clip
from sslr_jax.evaluation.evaluate import evaluate_model
from sslr_jax.inference import examples
from sslr_jax.inference.prototypes import build_taught_model
from sslr_jax.testing import write_clip, write_table
from sslr_jax.video import tracker
from tests.helpers import run_sslr, write_video
from tests.video.stub_tracker import convert_to_landmarks

CLASS_BY_GLOSS = {"book": 0, "drink": 11, "thank you": 6}  # synthetic signs that are dissimilar


@pytest.fixture(scope="module")
def base():
    return Recognizer.load("base")


@pytest.fixture
def dictionary_directory(tmp_path):
    for gloss, class_index in CLASS_BY_GLOSS.items():
        write_clip(generate_clip(class_index, 0), tmp_path / "dictionary" / gloss)
    return tmp_path / "dictionary"


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "taught.safetensors"


def create_query(class_index):
    """Returns a scaled, subsampled copy of the first take. Other takes differ too much for one example to match."""
    clip = generate_clip(class_index, 0)
    return Clip(0.8 * clip.points[1::2], clip.mask[1::2], clip.size, clip.fps / 2)


def write_blank_video(path):
    write_video(path, [np.zeros((16, 16, 3), np.uint8)])


def compute_accuracy(recognizer, entries):
    """Returns the top-1 accuracy on `entries`, regardless of the familiarity threshold."""
    predictions = recognizer.predict([entry.path for entry in entries])
    glosses = [prediction.predictions[0].gloss if prediction.predictions else None for prediction in predictions]
    return np.mean([gloss == entry.gloss for gloss, entry in zip(glosses, entries, strict=True)])


def test_teach_command_writes_self_contained_model_with_example_names(
    dictionary_directory, model_path, tmp_path, capsys
):
    assert run_sslr("teach", "base", dictionary_directory, model_path) == 0
    assert "non-commercial" in capsys.readouterr().out
    query_path = write_clip(create_query(11), tmp_path / "query")
    shutil.rmtree(dictionary_directory)
    assert run_sslr("predict", model_path, query_path, "--json") == 0
    record = json.loads(capsys.readouterr().out)
    assert record["status"] == "ok"
    assert record["predictions"][0]["gloss"] == "drink"
    assert record["example"] == "drink.pose"
    assert {entry["example"] for entry in record["predictions"]} == {f"{gloss}.pose" for gloss in CLASS_BY_GLOSS}
    assert sum(entry["probability"] for entry in record["predictions"]) == pytest.approx(1, abs=1e-5)
    assert str(tmp_path).encode() not in model_path.read_bytes()


def test_teach_supports_dissimilar_variants_and_preserves_source(base):
    taught = base.teach({"a": [generate_clip(0, 0), generate_clip(11, 0)], "B": generate_clip(6, 0), "b": []})
    predictions = taught.predict([create_query(class_index) for class_index in (0, 11, 6)])
    assert [prediction.gloss for prediction in predictions] == ["a", "a", "B"]
    assert [prediction.example for prediction in predictions] == ["a#1", "a#2", "B#1"]
    assert taught.glosses == ["a", "B"]
    assert len(base.glosses) == 2000
    assert base.predict(generate_clip(10, 3)).example is None


def test_teach_rejects_other_signs_with_single_gloss(base):
    taught = base.teach({"only": generate_clip(11, 0)})
    predictions = taught.predict([create_query(class_index) for class_index in (11, 0, 6)])
    assert [prediction.status for prediction in predictions] == ["ok", "unknown", "unknown"]


def test_teach_preserves_explicit_threshold(base):
    book, query = generate_clip(0, 0), create_query(11)
    assert base.teach({"book": book}).predict(query).status == "unknown"
    assert Recognizer(base.model, threshold=0).teach({"book": book}).predict(query).gloss == "book"


def test_teach_in_two_steps_matches_one_step(base, model_path):
    first_examples = {"a": generate_clip(10, 0)}
    second_examples = {"b": generate_clip(11, 0), "A": generate_clip(12, 0)}
    base.teach(first_examples).save(model_path)
    two_step = Recognizer.load(model_path).teach(second_examples, keep=True)
    one_step = base.teach(first_examples | second_examples)
    assert two_step.glosses == ["a", "b"]
    assert one_step.glosses == ["a", "b"]
    clip = generate_clip(12, 1)
    np.testing.assert_allclose(
        [entry.probability for entry in two_step.predict(clip).predictions],
        [entry.probability for entry in one_step.predict(clip).predictions],
        atol=1e-4,
    )


def test_teach_with_keep_preserves_ranking_of_trained_glosses(tiny_run):
    source, clips = Recognizer.load(tiny_run), [generate_clip(class_index, 50) for class_index in range(4)]
    taught = source.teach({"new": generate_clip(9, 0)}, keep=True)
    assert taught.glosses == [*source.glosses, "new"]
    for expected, prediction in zip(source.predict(clips), taught.predict(clips), strict=True):
        ranking = [entry.gloss for entry in prediction.predictions if entry.gloss != "new"]
        assert ranking == [entry.gloss for entry in expected.predictions]


def test_teach_with_keep_adds_gloss_to_base(base):
    taught = base.teach({"made up": generate_clip(0, 0)}, keep=True)
    assert taught.glosses == [*base.glosses, "made up"]
    assert taught.predict(create_query(0)).gloss == "made up"


@given(st.integers(0, 999), st.integers(1, 40))
def test_build_taught_model_creates_one_variant_per_cluster(base, seed, example_count):
    rng = np.random.default_rng(seed)
    labels, centers = rng.integers(5, size=example_count), rng.normal(size=(5, 2, 256))
    clusters = rng.integers(2, size=example_count)
    embeddings = (centers[labels, clusters] + 0.3 * rng.normal(size=(example_count, 256))).astype(np.float32)
    glosses = list(map(str, labels))
    model = build_taught_model(base.model, [""] * example_count, glosses, embeddings, keep=False)
    assert model.params["variants"].keys() == {"directions", "floor", "scale"}
    assert len(model.network.variants) == len(set(zip(labels, clusters, strict=True)))
    nearest_variants = (embeddings @ model.params["variants"]["directions"].T).argmax(1)
    assert [model.glosses[model.network.variants[variant]] for variant in nearest_variants] == glosses


@pytest.mark.parametrize(
    ("stems", "expected_glosses"),
    [
        (["book", "Book (2)", "book_3", "book4", "7", "71"], ["book", "book", "book", "book", "7", "71"]),
        (["sign_01", "sign_02"], ["sign_01", "sign_02"]),
        (["B", "B12", "covid", "covid 19", "covid_19"], ["B", "B12", "covid", "covid 19", "covid_19"]),
        (["go", "go_7", "go (12)"], ["go", "go", "go"]),
        (["go", *(f"go{take}" for take in range(2, 13))], ["go"] * 12),
        (["book/1", "drink", "book-2", "clip0042", "unlabelled/tea"], [None, "drink", "book", None, None]),
    ],
)
def test_infer_glosses_from_names_separates_takes_from_glosses(stems, expected_glosses, tmp_path):
    entries = [ClipReference(tmp_path / f"{stem}.mp4", "book" if stem == "book/1" else "") for stem in stems]
    gloss_by_name = examples.infer_glosses_from_names(entries, tmp_path)
    assert [gloss_by_name.get(entry.name) for entry in entries] == expected_glosses


def test_teach_excludes_held_out_clips_and_evaluate_excludes_examples(base, model_path, tmp_path):
    rows = [
        (f"synthetic:4x8#{index + 1}", f"sign-{index // 8}", "val" if index % 4 else "train") for index in range(32)
    ]
    taught = base.teach(write_table(tmp_path / "split.csv", [("path", "label", "split"), *rows]))
    assert len(taught.model.examples.names) == 8
    assert taught.model.calibration
    taught.save(model_path)
    unsplit_manifest = write_table(tmp_path / "unsplit.csv", [("path", "label"), *(row[:2] for row in rows)])
    scores = evaluate_model(str(model_path), str(unsplit_manifest)).get_scores()["test"]
    assert scores["clips"] == 24
    assert scores["top1"] > 0.8


def test_teach_tracks_each_video_once(base, tmp_path, monkeypatch):
    tracked_names = []

    def track_video(self, path, *_, **options):
        tracked_names.append(path.name)
        return convert_to_landmarks(generate_clip(CLASS_BY_GLOSS[path.stem], 0))

    monkeypatch.setattr(tracker.Tracker, "track_video", track_video)
    monkeypatch.setattr(tracker, "download_file", lambda *_: None)
    write_blank_video(tmp_path / "videos/book.mp4")
    write_blank_video(tmp_path / "videos/drink.mp4")
    base.teach(tmp_path / "videos")
    write_blank_video(tmp_path / "videos/thank you.mp4")
    taught = base.teach(tmp_path / "videos")
    assert sorted(tracked_names) == [f"{gloss}.mp4" for gloss in CLASS_BY_GLOSS]
    assert taught.predict(create_query(6)).example == "thank you.mp4"


def test_teach_skips_bad_examples_with_warning(base, dictionary_directory, caplog):
    (dictionary_directory / "broken.pose").write_bytes(b"no keypoints")
    handless_clip = generate_clip(13, 0)
    handless_clip.points[:, 14:] = handless_clip.mask[:, 14:] = False
    write_clip(handless_clip, dictionary_directory / "empty")
    assert base.teach(dictionary_directory).glosses == list(CLASS_BY_GLOSS)
    warnings = "\n".join(record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert "broken.pose" in warnings
    assert "1 clip with no sign: empty.pose" in warnings


@pytest.mark.parametrize(
    ("source", "message"),
    [({}, "at least one clip"), (["book.mp4"], "a dict from gloss"), ("missing", "does not exist")],
)
def test_teach_raises_for_invalid_examples(base, source, message):
    with pytest.raises(SslrError, match=message):
        base.teach(source)


def test_teach_raises_above_gloss_limit(base, dictionary_directory, monkeypatch):
    monkeypatch.setattr(examples, "MAX_GLOSSES", 2)
    with pytest.raises(SslrError, match="3 glosses, and the limit is 2"):
        base.teach(dictionary_directory)


def test_teach_counts_kept_glosses_towards_limit(base, monkeypatch):
    monkeypatch.setattr(examples, "MAX_GLOSSES", 2000)
    with pytest.raises(SslrError, match="kept model have 2,001 glosses"):
        base.teach({"book": create_query(0), "made up": create_query(1)}, keep=True)


def test_teach_command_overwrites_only_taught_models(dictionary_directory, model_path, tiny_run, tmp_path, capsys):
    trained_path = shutil.copy(tiny_run / "model.safetensors", tmp_path)
    assert run_sslr("teach", "base", dictionary_directory, model_path) == 0
    assert run_sslr("teach", "base", dictionary_directory, model_path) == 0
    assert run_sslr("teach", model_path, dictionary_directory, model_path, "--keep") == 0
    assert len(Recognizer.load(model_path).model.examples.names) == len(CLASS_BY_GLOSS)
    for source, output_path in (
        ("base", trained_path),
        (trained_path, trained_path),
        (model_path, model_path),
        ("base", dictionary_directory / "book.pose"),
    ):
        assert run_sslr("teach", source, dictionary_directory, output_path) != 0
        assert "Give another name" in capsys.readouterr().err


def test_teach_command_refuses_to_drop_examples_of_output(dictionary_directory, model_path, tmp_path, capsys):
    other_directory = write_clip(generate_clip(3, 0), tmp_path / "other/book").parent
    link_path = tmp_path / "link.safetensors"
    link_path.symlink_to(model_path)
    assert run_sslr("teach", "base", dictionary_directory, model_path) == 0
    expected_content = model_path.read_bytes()
    for arguments in (
        ("base", other_directory, model_path),
        ("base", other_directory, model_path, "--keep"),
        (model_path, dictionary_directory, link_path),
        (link_path, other_directory, model_path),
    ):
        assert run_sslr("teach", *arguments) == 1
        assert "Give another name" in capsys.readouterr().err
        assert model_path.read_bytes() == expected_content


def test_teach_command_refuses_to_drop_other_examples_with_same_names(dictionary_directory, model_path, tmp_path):
    other_directory = tmp_path / "other"
    for class_index, gloss in enumerate(CLASS_BY_GLOSS, 20):
        write_clip(generate_clip(class_index, 0), other_directory / gloss)
    assert run_sslr("teach", "base", dictionary_directory, model_path) == 0
    assert run_sslr("teach", "base", other_directory, model_path) == 1
    assert run_sslr("teach", model_path, other_directory, model_path, "--keep") == 0
    assert run_sslr("teach", "base", other_directory, model_path) == 1
    assert len(Recognizer.load(model_path).model.examples.names) == 6


def test_teach_command_replaces_rerecorded_example(dictionary_directory, model_path):
    assert run_sslr("teach", "base", dictionary_directory, model_path) == 0
    write_clip(generate_clip(3, 0), dictionary_directory / "book")
    assert run_sslr("teach", "base", dictionary_directory, model_path) == 0
    assert Recognizer.load(model_path).predict(generate_clip(3, 0)).gloss == "book"


def test_teach_command_refuses_to_drop_trained_params_of_output(base, dictionary_directory, tmp_path, capsys):
    extended_path, retrained_path = tmp_path / "extended.safetensors", tmp_path / "retrained.safetensors"
    base.teach(dictionary_directory, keep=True).save(extended_path)
    model = base.teach(dictionary_directory).model
    other_params = model.params | {"shape": jax.tree.map(np.negative, model.params["shape"])}
    Recognizer(dataclasses.replace(model, params=other_params)).save(retrained_path)
    for output_path in (extended_path, retrained_path):
        assert run_sslr("teach", "base", dictionary_directory, output_path) == 1
        assert "trained weights" in capsys.readouterr().err


def test_teach_command_with_keep_preserves_concurrent_update(dictionary_directory, model_path, tmp_path, monkeypatch):
    assert run_sslr("teach", "base", dictionary_directory, model_path) == 0
    first_directory = write_clip(generate_clip(3, 0), tmp_path / "a/a").parent
    second_directory = write_clip(generate_clip(4, 0), tmp_path / "b/b").parent

    def teach_after_concurrent_command(self, *args, **kwargs):
        monkeypatch.undo()
        assert run_sslr("teach", model_path, first_directory, model_path, "--keep") == 0
        return self.teach(*args, **kwargs)

    monkeypatch.setattr(Recognizer, "teach", teach_after_concurrent_command)
    assert run_sslr("teach", model_path, second_directory, model_path, "--keep") == 0
    assert Recognizer.load(model_path).glosses == [*CLASS_BY_GLOSS, "a", "b"]


@pytest.mark.parametrize(
    ("keypoint_name", "video_name", "expected_count"),
    [("poses/go/1", "videos/go/1", 1), ("go/train/1", "tea/train/1", 2), ("test/go/1", "train/go/1", 2)],
)
def test_list_source_skips_video_only_for_keypoints_of_same_clip(tmp_path, keypoint_name, video_name, expected_count):
    write_blank_video(tmp_path / f"{video_name}.mp4")
    for name in (keypoint_name, keypoint_name.replace("go", "hat")):
        write_clip(generate_clip(0, 0), tmp_path / name)
    assert len(list_source(str(tmp_path), prefer_video=None).entries) == 1 + expected_count


def test_teach_tracks_videos_among_keypoints_with_landmarker_and_crop(dictionary_directory, tmp_path, monkeypatch):
    calls = []

    def track_video(self, path, start, end, crop, sparse):
        calls.append((path.name, self._landmarker_path.name, crop))
        return convert_to_landmarks(generate_clip(3, 0))

    monkeypatch.setattr(tracker.Tracker, "track_video", track_video)
    monkeypatch.setattr(tracker, "download_file", lambda *_: pytest.fail("`landmarker` was ignored"))
    for name in ("book", "drink", "new"):
        write_blank_video(dictionary_directory / f"{name}.mp4")
    os.utime(dictionary_directory / "drink.pose", (1e9, 1e9))
    landmarker = tmp_path / "custom.task"
    landmarker.touch()
    taught = Recognizer.load("base", landmarker=landmarker, crop="0,0,0.5,1").teach(dictionary_directory)
    assert taught.model.examples.names == ["book.pose", "drink.mp4", "new.mp4", "thank you.pose"]
    assert sorted(calls) == [(name, "custom.task", (0, 0, 0.5, 1)) for name in ("drink.mp4", "new.mp4")]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["/data/my/ann/book/1.mp4", "/data/my/bo/go.mp4"], ["ann/book/1.mp4", "bo/go.mp4"]),
        (["/home/ann/book/1.mp4", "/mnt/go.mp4"], ["book/1.mp4", "go.mp4"]),
        (["/data/x/clients/acme/2026/1.mp4", "/data/x/go.mp4"], ["1.mp4", "go.mp4"]),
    ],
)
def test_shorten_clip_names_removes_machine_specific_directories(paths, expected):
    dataset = Dataset(None, np.array(paths, object), np.array(["book", "go"], object), None, None, [])
    assert examples.shorten_clip_names(dataset, np.arange(2)) == expected


def test_teach_learns_real_indian_signs_from_one_example_each(base, real_data_directory):
    entries = read_manifest(real_data_directory / "include50/manifest.csv").entries
    taught = base.teach({entry.gloss: entry.path for entry in entries if entry.split == "train"})
    assert compute_accuracy(taught, [entry for entry in entries if entry.split == "val"]) > 0.7


def test_teach_with_keep_preserves_accuracy_on_real_trained_glosses(wlasl_run, real_data_directory):
    source = Recognizer.load(wlasl_run)
    entries = read_manifest(real_data_directory / "wlasl100/manifest.csv").entries
    new_examples = {
        entry.gloss: entry.path for entry in entries if entry.split == "train" and entry.gloss not in source.glosses
    }
    taught = source.teach(dict(list(new_examples.items())[:10]), keep=True)
    held_out = [entry for entry in entries if entry.split != "train" and entry.gloss in source.glosses]
    assert compute_accuracy(taught, held_out) >= compute_accuracy(source, held_out) - 0.02
