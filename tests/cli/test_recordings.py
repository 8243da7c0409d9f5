import dataclasses
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from sslr_jax import Clip, Recognizer
from sslr_jax.data import limits
from sslr_jax.data.clip_names import split_time_range
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.loading.datasets import open_dataset
from sslr_jax.reports.live_window import FrameRenderer
from sslr_jax.segmentation import cutting
from sslr_jax.storage import run_data
from sslr_jax.testing import write_clip, write_table
from tests.helpers import TINY_SETTINGS, make_synthetic_recording, run_sslr, write_dataset, write_video

RECORDING, SIGN_TIMES = make_synthetic_recording([0, 1, 2, 3, 0])


@pytest.fixture
def recording_path(tmp_path, monkeypatch):
    """`RECORDING` as `story.pose` in `tmp_path`, which becomes the working directory."""
    monkeypatch.chdir(tmp_path)
    return write_clip(RECORDING, tmp_path / "story")


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("output_name", ["cut.csv", "cut.eaf"])
def test_cut_writes_loadable_source_and_never_replaces_it(recording_path, output_name, capsys):
    assert run_sslr("cut", recording_path, "--out", output_name) == 0
    dataset = open_dataset(output_name)
    assert len(dataset.name) == 5
    assert set(dataset.gloss) == {""}
    assert run_sslr("cut", recording_path, "--out", output_name) != 0
    assert "may hold your work" in capsys.readouterr().err


def test_spot_and_live_give_same_signs_in_every_format(recording_path, spotting_model, capsys):
    assert run_sslr("spot", spotting_model, recording_path, "--json", "--threshold=0") == 0
    signs = parse_json_lines(capsys.readouterr().out)
    assert [list(sign) for sign in signs] == [["path", "start", "end", "status", "gloss", "score"]] * 5
    assert run_sslr("live", spotting_model, "--source", recording_path, "--json", "--threshold=0") == 0
    assert parse_json_lines(capsys.readouterr().out) == signs
    for output_name in ("a.csv", "a.eaf", "a.vtt", "a.jsonl"):
        assert run_sslr("spot", spotting_model, recording_path, "--out", output_name, "--threshold=0") == 0
    assert parse_json_lines(Path("a.jsonl").read_text()) == signs
    for dataset in map(open_dataset, ("a.csv", "a.eaf")):
        assert [dataset.model_glosses[name] for name in dataset.name] == [sign["gloss"] for sign in signs]
    first_cue = f"00:00:{signs[0]['start']:06.3f} --> 00:00:{signs[0]['end']:06.3f}\n{signs[0]['gloss']}\n"
    assert first_cue in Path("a.vtt").read_text()


@pytest.mark.parametrize(("command", "flags"), [("cut", []), ("spot", []), ("spot", ["--candidates=2"])])
def test_signs_inherit_signer_and_split_of_their_time_range(recording_path, spotting_model, tmp_path, command, flags):
    rows = [
        ("path", "split", "signer", "start", "end"),
        (recording_path, "train", "ann", 0, 4),
        (recording_path, "test", "bo", 4, 10),
    ]
    manifest_path = write_table(tmp_path / "ranges.csv", rows)
    model_arguments = [spotting_model] if command == "spot" else []
    assert run_sslr(command, *model_arguments, manifest_path, *flags, "--out", "signs.csv") == 0
    references = read_manifest(tmp_path / "signs.csv").entries
    assert {(reference.start < 4, reference.split, reference.signer) for reference in references} == {
        (True, "train", "ann"),
        (False, "test", "bo"),
    }


def test_cut_keeps_both_files_when_output_appears_during_command(recording_path, tmp_path, monkeypatch, capsys):
    find_sign_times = cutting.find_sign_times

    def create_output_and_find_sign_times(*args):
        (tmp_path / "cut.csv").write_text("the user's")
        return find_sign_times(*args)

    monkeypatch.setattr(cutting, "find_sign_times", create_output_and_find_sign_times)
    assert run_sslr("cut", recording_path, "--out", "cut.csv") == 1
    assert "cut-2.csv" in capsys.readouterr().err
    assert (tmp_path / "cut.csv").read_text() == "the user's"
    assert len(read_manifest(tmp_path / "cut-2.csv").entries) == 5


def test_fps_flag_gives_array_same_span_as_file_with_frame_rate(spotting_model, tmp_path, capsys):
    recording, _ = make_synthetic_recording([0, 1], rest_seconds=0.4)  # too short a rest at 60 frames per second
    recording = dataclasses.replace(recording, fps=60)
    pose_path, array_path = (write_clip(recording, tmp_path / "fast", layout) for layout in ("pose", "75"))
    outputs = []
    for arguments in ([pose_path], [array_path, "--fps=60"], [array_path]):
        assert run_sslr("predict", spotting_model, *arguments, "--json") == 0
        outputs.append(capsys.readouterr())
    expected_span, span_with_flag, span_without_flag = (json.loads(output.out).get("span") for output in outputs)
    assert span_with_flag == expected_span
    assert span_without_flag != expected_span
    assert ["Pass --fps" in output.err for output in outputs] == [False, False, True]
    manifest_path = write_table(tmp_path / "manifest.csv", [["path"], [array_path]])
    settings = TINY_SETTINGS.updated({"data.path": manifest_path, "data.fps": 60})
    assert settings.create_preprocessor().open_dataset(settings.data).clips.rows["fps"].tolist() == [60]


@pytest.mark.parametrize("fps", [15, 60])
def test_stream_equals_spot_at_frame_rate_of_its_clips(spotting_model, fps):
    frame_indices = (np.arange(len(RECORDING) * fps // 25) * 25) // fps
    recording = Clip(RECORDING.points[frame_indices], RECORDING.mask[frame_indices], RECORDING.size, fps)
    recognizer = Recognizer.load(spotting_model)
    stream = recognizer.stream()
    signs = [sign for index in range(len(recording)) for sign in stream.push(recording.part(index, index + 1))]
    assert signs + stream.finish() == recognizer.spot(recording)
    assert len(signs) >= 4


def test_cut_continues_after_unreadable_recording(recording_path, tmp_path, capsys):
    (tmp_path / "bad.pose").write_text("not keypoints")
    assert run_sslr("cut", "bad.pose", recording_path, "--out", "cut.csv") == 1
    assert "bad.pose" in capsys.readouterr().err
    assert len(read_manifest(tmp_path / "cut.csv").entries) == 5


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["pose", "75"])
def test_cut_reads_long_recording_in_blocks(recording_path, tmp_path, layout):
    rest_frame_count = 6 * limits.MAX_CLIP_FRAMES
    frame_indices = np.concatenate([np.zeros(rest_frame_count, int), np.arange(len(RECORDING))])
    long_recording = Clip(RECORDING.points[frame_indices], RECORDING.mask[frame_indices], RECORDING.size, 25)
    long_path = write_clip(long_recording, tmp_path / "long", layout)
    assert run_sslr("cut", recording_path, "--out", "short.csv") == 0  # compiles before memory is traced
    tracemalloc.start()
    assert run_sslr("cut", long_path, "--out", "long.csv", "--fps", 25) == 0
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < long_path.stat().st_size / 2
    start_times = [reference.start for reference in read_manifest(tmp_path / "long.csv").entries]
    np.testing.assert_allclose(start_times, SIGN_TIMES[:, 0] + rest_frame_count / 25, atol=0.3)
    assert len(open_dataset("long.csv").name) == 5


def test_unlabeled_recording_adds_its_signs_to_pool_unless_held_out(recording_path, tmp_path):
    rows = [[*row, "", ""] for row in write_dataset(tmp_path)]
    rows[0][-2:] = "start", "end"
    rows.append(["story.pose", "", "", "", "", ""])
    rows.append(["story.pose", "book", "test", "", SIGN_TIMES[1, 0], SIGN_TIMES[1].mean()])
    write_video(tmp_path / "story.mp4", [np.zeros((16, 16, 3), np.uint8)])
    manifest_path = write_table(tmp_path / "manifest.csv", rows)
    settings = TINY_SETTINGS.updated({"data.path": manifest_path, "data.labeled_fraction": 1.0})
    dataset = settings.create_preprocessor().open_dataset(settings.data)
    pool_rows = run_data.partition_dataset(dataset, settings).unlabeled_rows
    time_ranges = [split_time_range(dataset.name[row])[1] for row in pool_rows]
    np.testing.assert_allclose(time_ranges, SIGN_TIMES[[0, 2, 3, 4]], atol=0.35)


def test_frame_renderer_draws_body_and_hands_only_when_visible():
    def count_colors_above_caption(keypoints):
        pixels = np.asarray(FrameRenderer().render_frame(None, keypoints, []))
        return len(np.unique(pixels[:500].reshape(-1, 3), axis=0))

    assert count_colors_above_caption(RECORDING.part(25, 26)) == 3
    assert count_colors_above_caption(Clip.create_empty()) == 1
