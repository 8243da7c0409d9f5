"""Runs the manual's commands and snippets, each page in one directory, at a tiny size on synthetic clips."""

import functools
import importlib.util
import logging
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import sslr_jax
from sslr_jax.config import CONFIG_DIRECTORY, load_settings, run_config_file
from sslr_jax.config.resolved import Settings
from sslr_jax.data import sources
from sslr_jax.data.elan.document import Annotation
from sslr_jax.data.sources import synthetic
from sslr_jax.reports import timelines
from sslr_jax.studies import cost
from sslr_jax.testing import write_clip, write_table
from tests.helpers import (
    NO_AUGMENTATION,
    TINY_OVERRIDES,
    format_config_flags,
    make_synthetic_recording,
    run_sslr,
    unregister_plugins,
    write_video,
)
from tests.video.stub_tracker import convert_to_landmarks, install_stub_tracker

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL_OVERRIDES = {key: value for key, value in TINY_OVERRIDES.items() if not key.startswith("data.")}
SMALL_OVERRIDES |= NO_AUGMENTATION | {"train.steps": 2, "ssl.steps": 2, "ssl.cycles": 1, "train.optimizer": "sgd"}
SMALL_OVERRIDES |= {"train.mirror_pairs": ""}
FOUR_CLASSES = {"data.num_classes": 4}  # so that the pages share their compiled programs
MLP_GRU_OVERRIDES = {"compare.sizes": "8x8", "train.epochs": 1, "train.batch_size": 4, "input.max_frames": 8}
GLOSSES = ("book", "drink", "arm", "heart")


def write_example_files(directory):
    """Writes the files that the pages assume."""
    rows = [("path", "label")]
    for index, gloss in enumerate((*GLOSSES, "unlabelled")):
        for take in range(1, 6):
            write_video(directory / f"videos/{gloss}/{take}.mp4", [np.zeros((16, 16, 3), np.uint8)])
            clip = write_clip(synthetic.generate_clip(index, take), directory / f"poses/clips/{gloss}/{take}")
            rows.append((clip.relative_to(directory / "poses"), gloss * (gloss in GLOSSES)))
    write_table(directory / "poses/manifest.csv", rows)
    shutil.copytree(ROOT / "examples/plugin", directory / "examples/plugin")
    write_video(directory / "new_clip.mp4", [np.zeros((16, 16, 3), np.uint8)])
    for video in ("clip", "my_dictionary/book", "my_dictionary/drink", "more_signs/arm"):
        write_video(directory / f"{video}.mp4", [np.zeros((16, 16, 3), np.uint8)])
    recording, times = make_synthetic_recording([0, 1] * 3)
    for story in ("story", "corpus/story"):
        write_clip(recording, directory / story)
    glosses = [Annotation(start, end, GLOSSES[index % 2]) for index, (start, end) in enumerate(times)]
    corpus = directory / "corpus/story.eaf"
    corpus.write_bytes(timelines.encode_new_elan_file("Gloss", glosses, corpus.with_suffix(".pose"), corpus))
    for name in ("asl", "isl", "DATA/karsl6", "DATA/include50", "DATA/wlasl100", "DATA/wlasl2000"):
        (directory / name).mkdir(parents=True)
        glosses = [*GLOSSES, "hat", *map(str, range(95 if "wlasl" in name else 3))]
        rows = [(f"synthetic:104x6#{25 + n}", glosses[n // 6], f"0{n % 3 + 1}") for n in range(6 * len(glosses))]
        for file in ("manifest", "top100", "beyond-top100"):
            write_table(directory / name / f"{file}.csv", [("path", "label", "signer"), *rows])


@pytest.fixture
def stubs(monkeypatch, tmp_path, isolated_registries, caplog):
    """Replaces MediaPipe and the downloads, which have tests of their own."""

    def track_video(path, *_):
        sign = GLOSSES.index(path.parent.name) if path.parent.name in GLOSSES else 4
        return convert_to_landmarks(synthetic.generate_clip(sign, int(path.stem) if path.stem.isdigit() else 0))

    def load_small_settings(*arguments):
        return load_settings(*arguments).updated(SMALL_OVERRIDES)

    install_stub_tracker(monkeypatch, track_video, stub_decoder=False)
    monkeypatch.setattr(sources, "download_wlasl100", lambda _: tmp_path / "DATA/wlasl100")
    monkeypatch.setattr(cost, "_measure_step_time", lambda _: (0, 0))
    monkeypatch.setattr(sslr_jax, "load_settings", load_small_settings)
    monkeypatch.setattr(
        sslr_jax, "SignClassifier", functools.partial(sslr_jax.SignClassifier, settings=SMALL_OVERRIDES)
    )
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.WARNING, "sslr_jax")  # which restores the level that a snippet sets


def run_command(line, page):
    arguments = shlex.split(line.replace("python -m sslr_jax.main", "sslr train"), comments=True)
    if arguments[:2] == ["python", "-m"]:  # a benchmark, which needs real data
        assert importlib.util.find_spec(arguments[2])
    elif arguments[0] == "sslr":
        if arguments[1] == "train":
            sizes = {
                key: Settings().to_flat_dict()[key]
                for key in SMALL_OVERRIDES
                if key.startswith("model.") and "--init base" in line
            }
            overrides = SMALL_OVERRIDES | sizes | ({} if "corpus/" in line else FOUR_CLASSES)  # which has two
            arguments += format_config_flags(MLP_GRU_OVERRIDES if ":paper" in line else overrides)
        elif arguments[1] == "study" and "concepts " not in line:
            arguments += get_study_flags(arguments[2], page)
        assert run_sslr(*arguments[1:]) == 0, line
        unregister_plugins()  # as the end of a process does
    else:
        assert arguments[0] in ("pip", "pytest", "cd", "launch/slurm_study.sh"), f"nothing runs {line}"


def get_study_flags(name, page):
    """Returns the flags for a tiny study. The longer ones are only planned here; tests/studies trains them."""
    if page.name == "results.md" or ":paper" in name or name == "signers":
        return ["--seeds=1", "--dry-run"]
    axes = run_config_file(name, CONFIG_DIRECTORY / "studies").axes
    return [
        "--seeds=1",
        *(f"--only={axis}={next(iter(levels))}" for axis, levels in axes.items()),
        *format_config_flags(SMALL_OVERRIDES | FOUR_CLASSES),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(bash|python)", page.read_text())], ids=lambda p: p.name
)
def test_page_commands_and_snippets_run(page, tmp_path, stubs):
    write_example_files(tmp_path)
    for language, code in re.findall(r"(?s)```(bash|python)\n(.*?)```", page.read_text()):
        if language == "bash":
            for line in re.split(r"\n| && ", code.replace("\\\n", "").strip()):
                run_command(line, page)
        elif match := re.match(r"# (\w+\.py)\n", code):
            Path(match[1]).write_text(code)
        else:
            exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_and_settings_exist(page):
    text = page.read_text()
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"(?m)^#+ (.+)", target.read_text().lower())
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
    names = re.findall(r"(?:`|--config\.)((?:data|input|augment|model|train|ssl|init|compare)\.[a-z_]+)[`=]", text)
    assert set(names) <= {
        *Settings().to_flat_dict(),
        "model.kernel_size",
        "model.safetensors",
        "model.onnx",
        "train.csv",
    }


def test_command_reference_matches_the_parser():
    generated = runpy.run_path(str(ROOT / "docs/make_commands.py"))["build_reference"]()
    assert generated == (ROOT / "docs/commands.md").read_text(encoding="utf-8"), "run docs/make_commands.py"


def test_settings_reference_matches_the_code():
    generated = runpy.run_path(str(ROOT / "docs/make_settings.py"))["build_reference"]()
    assert generated == (ROOT / "docs/settings.md").read_text(encoding="utf-8"), "run docs/make_settings.py"
    assert re.findall(r"(?m)^\| `(.+?)`", generated) == list(Settings().to_flat_dict())
