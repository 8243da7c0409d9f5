import contextlib
import io
import re

import pytest
from selenium.webdriver.support.wait import WebDriverWait

from sslr_jax import Clip
from sslr_jax.data.sources import synthetic
from sslr_jax.reports import inspection
from sslr_jax.testing import write_clip, write_table
from tests.helpers import run_sslr, write_dataset

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><b>"
CANVAS_EXPRESSION = "document.querySelector('canvas').toDataURL()"


@pytest.fixture(scope="module")
def inspect_output(tmp_path_factory):
    """The page's path and the printed summary, for a dataset with a leak, a clip with no hand and a missing file."""
    directory = tmp_path_factory.mktemp("inspection")
    rows = write_dataset(directory, [MARKUP, "كتاب", "go"])
    clip = synthetic.generate_clip(0, 0)
    write_clip(Clip(0 * clip.points, clip.mask & False, clip.size), directory / "empty")
    rows += [["g0/0.pose", "go", "test", MARKUP], ["empty.pose", "", "", ""], ["gone.pose", "go", "", ""]]
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        assert run_sslr("inspect", write_table(directory / "manifest.csv", rows), "--out", directory / "page.html") == 0
    return directory / "page.html", stdout.getvalue()


def test_summary_counts_each_problem(inspect_output):
    _, summary = inspect_output
    assert "17, of which 1 unlabelled" in summary
    assert "1 clip with no hand" in summary
    assert "1 disagree" in summary
    assert "1 of those groups span" in summary
    assert "gone.pose does not" in summary


def test_page_plays_findings_and_escapes_markup(inspect_output, open_page):
    page_path, _ = inspect_output
    page = open_page(page_path)
    page.fill("#search", "ONERROR")
    assert page.locator("#results figcaption b").all_text_contents() == [MARKUP] * 5
    assert MARKUP in page.locator("bdi").all_text_contents()
    for _ in range(2):  # the first change may be from a blank canvas
        image = page.evaluate(CANVAS_EXPRESSION)
        page.wait_for_function(f"previousImage => {CANVAS_EXPRESSION} != previousImage", arg=image)
    page.fill("#search", "g1/2.POSE")
    assert re.search(r"^1 clip\..*كتاب.*sign: frames \d+ to \d+", page.text_content("#results"))
    for title, expected_player_count in {"in different splits": 2, "with no hand": 1}.items():
        page.click(f"summary:has-text('{title}')")
        page.wait_for_selector(f".finding:has-text('{title}') canvas")
        assert page.locator(f".finding:has-text('{title}') .group canvas").count() == expected_player_count
    assert page.locator("img").count() == 0


def test_page_lists_every_clip_when_animations_exceed_limit(tmp_path, open_page, monkeypatch):
    monkeypatch.setattr(inspection, "_MAX_ANIMATION_COUNT", 4)
    rows, clip = write_dataset(tmp_path, ["go"])[:1], synthetic.generate_clip(1, 0)
    for index in range(15):
        rows.append([write_clip(clip, tmp_path / f"copy{index}").name, "same", "test" if index == 14 else "train", ""])
    rows.append([write_clip(clip.part(3, len(clip)), tmp_path / "trimmed").name, "same", "train", ""])
    rows += [[f"g0/{take}.pose", "go", "train", ""] for take in range(5)]
    assert run_sslr("inspect", write_table(tmp_path / "manifest.csv", rows), "--out", tmp_path / "page.html") == 0
    page = open_page(tmp_path / "page.html")
    page.click("summary:has-text('in different splits')")
    page.click(".finding[open] button:has-text('Next')")
    assert "copy14.posetest" in page.text_content(".finding[open]")
    page.click("summary:has-text('overlap')")
    page.wait_for_selector(".group:has-text('trimmed.pose'):has-text('copy14.pose')")
    page.fill("#search", "go")
    assert page.text_content("#results").startswith("5 clips. 3 of them are left out")


@pytest.mark.slow
def test_page_plays_in_firefox(inspect_output, firefox):
    page_path, _ = inspect_output
    firefox.get(page_path.as_uri())
    firefox.find_element("css selector", ".finding summary").click()
    script = "return parseFloat(document.querySelector('.finding .playhead')?.style.left) > 0"
    WebDriverWait(firefox, timeout=20, poll_frequency=0.05).until(lambda _: firefox.execute_script(script))
    firefox.find_element("id", "search").send_keys("كتاب")
    assert len(firefox.find_elements("css selector", "#results canvas")) == 5
