from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from sslr_jax import train
from sslr_jax.active_learning.suggestions import LabelQuery, Suggestions, build_suggestions
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.sources import synthetic
from sslr_jax.data.sources.dataset_index import ClipReference
from sslr_jax.data.sources.manifest import read_manifest, write_manifest
from sslr_jax.data.tables import read_table
from sslr_jax.inference.predictions import GlossProbability
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.reports import labelling
from sslr_jax.storage import run_data
from sslr_jax.storage.run_directory import RunDirectory
from sslr_jax.testing import write_table
from tests.helpers import TINY_SETTINGS, edit_table, run_sslr, write_dataset, write_video

MARKUP = "=</script><img src=x onerror=\"document.title='run'\">,"
ANSWERS_EXPRESSION = "queries.map(query => answerStore.get()[query.row] ?? null)"
CANVAS_EXPRESSION = "document.querySelector('canvas').toDataURL()"


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """A dataset with the manifest `to_label.csv`, and a run on it in `run/`.

    Clip g0/1 has a wrong label. Take 2 of each gloss has no label, and g1/2 has a video.
    """
    directory = tmp_path_factory.mktemp("labelling")
    header, *rows = write_dataset(directory, ["book", MARKUP, "كتاب", "go"], take_count=15)
    rows[1][1] = "go"
    for row in rows:
        if row[0].endswith("/2.pose"):
            row[1] = ""
        row.append("take.mp4#t=0.2,0.6" if row[0] == "g1/2.pose" else "")
    write_video(directory / "take.mp4", [np.full((48, 64, 3), 10 * index, np.uint8) for index in range(25)])
    manifest_path = write_table(directory / "to_label.csv", [[*header, "video"], *rows])
    train(TINY_SETTINGS.updated({"data.path": manifest_path, "data.labeled_fraction": 1}), directory / "run")
    return directory


@pytest.fixture(scope="module")
def page_directory(dataset_directory):
    """The output of `sslr suggest`, with four clips to label and one label to check."""
    directory = dataset_directory / "page"
    assert run_sslr("suggest", dataset_directory / "run", "--count=9", "--suspects=1", "--out", directory) == 0
    return directory


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def read_rows(table_path):
    return [row for _, row in read_table(table_path, "path")]


def build_single_query_suggestions(references):
    """Builds suggestions whose only query is row 0, with the prediction `book`."""
    query = LabelQuery(0, (GlossProbability("book", 1.0),))
    clips = ClipSet.from_clips([synthetic.generate_clip(0, 0)])
    return Suggestions([query], [], {}, dict(enumerate(references)), clips, ["book"])


def test_build_suggestions_references_generated_clips_without_hidden_labels(tiny_run, tmp_path):
    suggestions = build_suggestions(RunDirectory(tiny_run), 5)
    dataset, partition = run_data.load_run_data(RunDirectory(tiny_run), "")
    assert {query.row for query in suggestions.unlabeled_queries} <= set(partition.unlabeled_rows)
    write_manifest(tmp_path / "manifest.csv", list(suggestions.entries.values()))
    reloaded_dataset = open_dataset(str(tmp_path / "manifest.csv"))
    assert reloaded_dataset.clips.rows["digest"].tolist() == dataset.clips.rows["digest"].tolist()
    assert np.flatnonzero(reloaded_dataset.gloss == "").tolist() == partition.unlabeled_rows.tolist()


@pytest.mark.parametrize("flag", ["--count", "--suspects"])
def test_suggest_fails_when_count_exceeds_limit(flag, tiny_run, capsys):
    assert run_sslr("suggest", tiny_run, flag, 5000) == 1
    error = capsys.readouterr().err
    assert f"{flag} is 5,000, expected at most 1,000" in error
    assert "Label in several rounds" in error


def test_suggest_fails_when_output_would_overwrite_run_manifest(dataset_directory, capsys):
    original_content = (dataset_directory / "to_label.csv").read_bytes()
    assert run_sslr("suggest", dataset_directory / "run", "--out", dataset_directory) == 1
    assert "own manifest" in capsys.readouterr().err
    assert (dataset_directory / "to_label.csv").read_bytes() == original_content


@pytest.mark.parametrize("table_name", ["to_label.csv", "suspects.csv"])
def test_suggest_fails_when_output_table_has_typed_labels(table_name, tmp_path, monkeypatch, capsys):
    references = {0: ClipReference(tmp_path / "0.pose"), 1: ClipReference(tmp_path / "1.pose", "book")}
    unlabeled_query, suspect_query = (LabelQuery(row, (GlossProbability("go", 1.0),)) for row in references)
    clips = ClipSet.from_clips([synthetic.generate_clip(0, 0)] * 2)
    suggestions = Suggestions([unlabeled_query], [suspect_query], {}, references, clips, ["book", "go"])
    monkeypatch.setattr("sslr_jax.active_learning.suggestions.build_suggestions", lambda *_: suggestions)
    arguments = "suggest", Path(__file__).parents[1] / "stored/run-2", "--out", tmp_path
    assert run_sslr(*arguments) == 0
    assert run_sslr(*arguments) == 0
    edit_table(tmp_path / table_name, lambda _, row: row.update(label="typed"))
    assert run_sslr(*arguments) == 1
    assert "labels that were typed" in capsys.readouterr().err


def test_compute_storage_key_equals_key_of_first_release():
    video = ClipReference(Path("/data/story.mp4"), start=0.5)
    references = {
        0: ClipReference(Path("/data/a.pose"), "كتاب", "train", "ann", 1.0, 2.25, None, video, 30.0),
        2: ClipReference(Path("/data/b.npz"), item_index=3),
    }
    assert labelling.compute_storage_key(references) == "sslr-e5b8b282"


def test_page_restores_answers_in_stored_format(open_page, tmp_path):
    suggestions = build_single_query_suggestions([ClipReference(tmp_path / "0.pose")])
    (tmp_path / "label.html").write_bytes(labelling.render_files(suggestions)["label.html"])
    key = labelling.compute_storage_key(suggestions.entries)
    script = f"""localStorage["{key}"] = '{{"0":"go"}}'; localStorage["{key}-undo"] = '[[0,null],[0,"book"]]'"""
    with open_page(tmp_path / "label.html", script) as page:
        assert page.evaluate(ANSWERS_EXPRESSION) == ["go"]
        press_keys(page, "Backspace")
        assert page.evaluate("({...localStorage})") == {key: '{"0":"book"}', f"{key}-undo": "[[0,null]]"}


def test_page_recovers_from_input_mistakes_without_local_storage(page_directory, open_page):
    deny_storage = "Object.defineProperty(window, 'localStorage', {get() { throw new Error('denied') }})"
    with open_page(page_directory / "label.html", deny_storage) as page:

        def assert_state(expected_index, expected_answers):
            assert page.evaluate("queryIndex") == expected_index
            assert page.evaluate(ANSWERS_EXPRESSION) == expected_answers

        assert page.is_visible("#storage-warning")
        assert page.locator("#choices :is(canvas, video)").count() == 4
        page.dblclick("#choices [data-key='0']")
        assert_state(1, ["", None, None, None, None])
        press_keys(page, "1", "Backspace")
        assert_state(1, ["", None, None, None, None])
        press_keys(page, "/", *"half", "Escape", "ArrowRight", "/", *" BOOK", "Enter")
        assert_state(3, ["", None, "book", None, None])
        assert not page.is_visible("#notice")
        press_keys(page, "/", *"boook", "Enter")
        assert "new gloss" in page.inner_text("#notice")
        assert "remove the label" in page.text_content("#choices [data-key='0']")
        assert "boook" in page.text_content("#choices [data-key='5']")
        page.dispatch_event("body", "keydown", {"key": "ن", "code": "KeyK"})  # an Arabic keyboard layout
        press_keys(page, "1")
        assert_state(5, ["", None, "book", "boook", "go"])
        assert "Not answered: 1. New glosses: boook." in page.inner_text("#completion")
        press_keys(page, "ArrowLeft", "2", "Backspace")
        assert page.evaluate(ANSWERS_EXPRESSION)[-1] == "go"

        press_keys(page, ".")
        start_seconds = page.evaluate("player.currentTime")
        press_keys(page, ".", ".", ",")
        step_seconds = page.evaluate(f"(player.currentTime - {start_seconds} + player.duration) % player.duration")
        assert step_seconds == pytest.approx(0.04)
        page.set_viewport_size({"width": 320, "height": 640})
        assert page.evaluate("document.documentElement.scrollWidth") <= 320


@pytest.mark.slow
def test_page_saves_trainable_manifest_from_keyboard_answers(dataset_directory, page_directory, open_page, tmp_path):
    unlabeled_rows = read_rows(page_directory / "to_label.csv")
    [suspect_row] = read_rows(page_directory / "suspects.csv")
    assert len(unlabeled_rows) == 4
    assert suspect_row["path"] == str(dataset_directory / "g0/1.pose")
    assert suspect_row["likeliest"] == "book"
    assert 0.25 < float(suspect_row["probability"]) <= 1

    with open_page(page_directory / "label.html") as page:
        for row in unlabeled_rows:
            if row["path"].endswith("g1/2.pose"):
                page.wait_for_function("document.querySelector('video').currentTime > 0")
                assert page.evaluate("document.querySelector('video').duration") == pytest.approx(0.4, abs=0.05)
            else:
                image = page.evaluate(CANVAS_EXPRESSION)
                page.wait_for_function(f"previousImage => {CANVAS_EXPRESSION} != previousImage", arg=image)
            press_keys(page, "1")
        press_keys(page, "Backspace", "ArrowLeft", "/", *"s1 new", "Enter")
        page.reload()
        assert page.text_content("#progress") == "3 of 5 answered"
        press_keys(page, "0", "1")
        assert page.locator("img").count() == 0
        with page.expect_download() as download:
            press_keys(page, "s")
        download.value.save_as(saved_path := tmp_path / download.value.suggested_filename)

    original_references, saved_references = (
        {str(reference.path): reference for reference in read_manifest(path).entries}
        for path in (dataset_directory / "to_label.csv", saved_path)
    )
    answers = [unlabeled_rows[0]["likeliest"], unlabeled_rows[1]["likeliest"], "s1 new", "", "book"]
    answered_references = {
        row["path"]: original_references[row["path"]]._replace(gloss=answer)
        for row, answer in zip([*unlabeled_rows, suspect_row], answers, strict=True)
    }
    assert saved_references == original_references | answered_references
    assert "\"'=</script>" in saved_path.read_text()
    results = train(TINY_SETTINGS.updated({"data.path": saved_path, "data.labeled_fraction": 1}), tmp_path / "next")
    assert results["labeled_clips"] == 35
    assert results["unlabeled_clips"] == 1
    assert results["test"]["clips"] == 12


def test_page_saves_user_columns_and_provenance(open_page, tmp_path):
    header = ("path", "Gloss", "Notes", "label", "nearest", "labelled_by")
    rows = [(f"{index}.pose", "book", f"=note {index}", "unread", "book", "model") for index in range(3000)]
    references = read_manifest(write_table(tmp_path / "manifest.csv", [header, *rows]), ["label=Gloss"]).entries
    suggestions = build_single_query_suggestions(references)
    (tmp_path / "label.html").write_bytes(labelling.render_files(suggestions)["label.html"])
    with open_page(tmp_path / "label.html") as page:
        with page.expect_download() as download:
            press_keys(page, "1", "s")
        download.value.save_as(saved_path := tmp_path / "saved.csv")
    labels = [(reference.gloss, reference.model_gloss) for reference in read_manifest(saved_path).entries]
    assert labels == [("book", ""), *[("", "book")] * 2999]
    assert [(row["notes"], row["original label"]) for row in read_rows(saved_path)] == [row[2:4] for row in rows]


@pytest.mark.slow
def test_page_saves_answers_in_firefox(page_directory, firefox, tmp_path):
    def evaluate_expression(expression):
        return firefox.execute_script("return window.eval(arguments[0])", expression)  # in the page's global scope

    def send_keys(*keys):
        ActionChains(firefox).send_keys(*keys).perform()

    firefox.get((page_directory / "label.html").as_uri())
    wait = WebDriverWait(firefox, timeout=20, poll_frequency=0.05)
    for _ in range(4):  # one of these clips is a video
        wait.until(lambda _: evaluate_expression("player.currentTime > 0"))
        send_keys(Keys.RIGHT)
    firefox.refresh()
    ActionChains(firefox).double_click(firefox.find_element("css selector", "#choices [data-key='0']")).perform()
    send_keys("1", Keys.BACKSPACE)
    assert evaluate_expression(ANSWERS_EXPRESSION) == ["", None, None, None, None]
    send_keys("/half", Keys.ESCAPE, Keys.RIGHT, "/boook", Keys.ENTER)
    assert evaluate_expression(ANSWERS_EXPRESSION) == ["", None, "boook", None, None]
    assert "new gloss" in firefox.find_element("id", "notice").text
    firefox.refresh()
    send_keys("s")
    assert evaluate_expression(ANSWERS_EXPRESSION) == ["", None, "boook", None, None]
    wait.until(lambda _: any(b"boook" in path.read_bytes() for path in tmp_path.glob("*.csv")))
