"""Random sequences of commands and edits, as users work in rounds. A stub replaces the tracker."""

import functools
import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from lxml import etree

from sslr_jax import Recognizer
from sslr_jax.data.recording import get_frame_range
from sslr_jax.loading.datasets import open_dataset
from tests.helpers import edit_table, make_synthetic_recording, run_sslr
from tests.video.stub_tracker import convert_to_landmarks, install_stub_tracker

MANIFEST_PATH = Path("poses/manifest.csv")
CROP_FLAGS = ([], ["--crop", "0,0,0.5,1"])
STEP_COUNT = 30


@functools.cache
def build_recording(video_text, is_cropped):
    """A stub video holds a number that determines its keypoints, and its number of signs."""
    video_number, sign_count = map(int, video_text.split())
    return make_synthetic_recording([video_number + 1000 * is_cropped, 0, 1][:sign_count])[0]


def track_stub_video(path, start, end, crop):
    recording = build_recording(path.read_text(), bool(crop))
    return convert_to_landmarks(recording, list(get_frame_range(recording, start, end)))


def read_person_labels(path):
    """Returns the digest and the gloss of each clip whose label counts as a person's."""
    dataset = open_dataset(str(path))
    digests = dataset.clips.rows["digest"]
    return {(int(digest), gloss) for digest, gloss in zip(digests, dataset.gloss, strict=True) if gloss}


def edit_annotation(path, index, gloss, is_confirmation):
    """Sets the text of one annotation in the ELAN file `path`. A confirmation also removes its provenance markers."""
    document = etree.parse(path)
    annotation = document.findall(".//ALIGNABLE_ANNOTATION")[index]
    annotation[0].text = gloss
    if is_confirmation:
        for marker in document.xpath("//REF_ANNOTATION[@ANNOTATION_REF=$id]/..", id=annotation.get("ANNOTATION_ID")):
            marker.getparent().remove(marker)
    document.write(path)


class SimulatedUser:
    """Each public method is one step. `expected_labels` holds, per file, the labels that a person has given there."""

    def __init__(self, seed, spotting_model):
        self.random = random.Random(seed)
        self.expected_labels = {}
        self._spotting_model = spotting_model
        self._unique_numbers = itertools.count(10)
        self._given_glosses = {"book"}
        self._taught_glosses = set()
        for day in ("day1", "day2"):
            self._write_video(Path(day, "book/1.mp4"))
            self._write_video(Path(day, "unlabelled/1.mp4"))
        self._write_video(Path("story.mp4"), sign_count=3)

    def record_video(self):
        day = self.random.choice(["day1", "day2"])
        self._write_video(Path(day, f"unlabelled/{self.random.randint(1, 2)}.mp4"))

    def run_extract(self):
        source = self.random.choice(["day1", "day2", *sorted(self.expected_labels.keys() - {MANIFEST_PATH})])
        crop_flags = self.random.choice(CROP_FLAGS) if isinstance(source, str) else []
        assert run_sslr("extract", source, "poses", "--workers=1", *crop_flags) == 0
        source_labels = self.expected_labels.get(source, ())
        self.expected_labels.setdefault(MANIFEST_PATH, set()).update(
            (digest, gloss)
            for digest, gloss in read_person_labels(MANIFEST_PATH)
            if (digest, gloss) in source_labels or gloss == "book"
        )

    def run_cut(self):
        self._write_timeline("cut")

    def run_spot(self):
        self._write_timeline("spot", self._spotting_model, "--threshold=0")

    def label_clip(self):
        """Labels a clip that has no label from a person: with a new gloss, or by confirming the model's."""
        if not self.expected_labels:
            return
        path = self.random.choice(sorted(self.expected_labels))
        dataset = open_dataset(str(path))
        if not (unlabeled_indices := np.flatnonzero(dataset.gloss == "").tolist()):
            return
        index = self.random.choice(unlabeled_indices)
        confirmed_gloss = self.random.choice(["", dataset.model_glosses.get(dataset.name[index], "")])
        gloss = confirmed_gloss or f"typed-{next(self._unique_numbers)}"
        if path.suffix == ".csv":
            cells = {"labelled_by": "Ann"} if confirmed_gloss else {"label": gloss}
            edit_table(path, lambda row_index, row: row.update(cells if row_index == index else {}))
        else:
            edit_annotation(path, index, gloss, is_confirmation=bool(confirmed_gloss))
        self._given_glosses.add(gloss)
        self.expected_labels[path].add((int(dataset.clips.rows["digest"][index]), gloss))

    def run_teach(self):
        output_path = Path("taught.safetensors")
        model = self.random.choice(["base", output_path]) if output_path.exists() else "base"
        examples = self.random.choice(["day1", *sorted(self.expected_labels)])
        keep_flags = ["--keep"] if model == output_path else []
        run_sslr("teach", model, examples, output_path, *keep_flags)  # a refusal is a valid outcome
        if output_path.exists():
            glosses = set(Recognizer.load(output_path).glosses)
            assert self._taught_glosses <= glosses <= self._given_glosses
            self._taught_glosses = glosses

    def _write_video(self, path, sign_count=1):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{next(self._unique_numbers)} {sign_count}")

    def _write_timeline(self, *command):
        output_path = Path(f"{self.random.randint(1, 2)}{self.random.choice(['.csv', '.eaf'])}")
        expected_exit_code = 1 if output_path in self.expected_labels else 0  # an existing file is never overwritten
        assert run_sslr(*command, "story.mp4", "--out", output_path) == expected_exit_code
        self.expected_labels.setdefault(output_path, set())


@pytest.mark.parametrize("seed", range(3))
def test_random_rounds_keep_person_labels_and_promote_no_model_label(
    seed, spotting_model, tmp_path, monkeypatch, capsys
):
    install_stub_tracker(monkeypatch, track_stub_video)
    monkeypatch.chdir(tmp_path)
    user = SimulatedUser(seed, spotting_model)
    steps = [user.run_extract] * 3 + [user.label_clip] * 3
    steps += [user.record_video, user.run_cut, user.run_spot, user.run_spot, user.run_teach]
    for run_step in user.random.choices(steps, k=STEP_COUNT):
        run_step()
        assert "Internal error" not in capsys.readouterr().err
        assert {path: read_person_labels(path) for path in user.expected_labels} == user.expected_labels, (
            run_step.__name__
        )
    assert any(user.expected_labels.values())
