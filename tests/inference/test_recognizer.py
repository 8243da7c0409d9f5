import json
import shutil

import jax
import numpy as np
import pytest
from pose_format import Pose
from sklearn.metrics import roc_auc_score

from sslr_jax import Clip, Recognizer, SslrError, load_settings, read_clip
from sslr_jax.data import skeleton
from sslr_jax.data.clip_set import ClipSet
from sslr_jax.data.formats import arrays
from sslr_jax.data.sources import synthetic
from sslr_jax.data.sources.manifest import read_manifest
from sslr_jax.testing import ARRAY_LAYOUTS, convert_to_array, write_clip, write_table
from tests.helpers import run_sslr

CLIP = synthetic.generate_clip(2, 0)


@pytest.fixture(scope="module")
def recognizer(tiny_run):
    return Recognizer.load(tiny_run)


@pytest.fixture(scope="module")
def wlasl_recognizer(wlasl_run):
    return Recognizer.load(wlasl_run)


@pytest.fixture(scope="module")
def wlasl_val_entries(real_data_directory):
    entries = read_manifest(real_data_directory / "wlasl100/manifest.csv").entries
    return [entry for entry in entries if entry.split == "val"]


def test_predict_and_embed_agree_across_source_types_and_batch_sizes(recognizer, tmp_path):
    sources = [CLIP, convert_to_array(CLIP, "258"), write_clip(CLIP, tmp_path / "a")]
    expected = recognizer.predict(CLIP, top=4)
    assert sum(entry.probability for entry in expected.predictions) == pytest.approx(1, abs=1e-5)
    other_clips = [synthetic.generate_clip(0, take) for take in range(70)]
    for prediction in recognizer.predict([*other_clips, *sources])[70:]:
        assert prediction.predictions[0].gloss == expected.gloss
        assert prediction.predictions[0].probability == pytest.approx(expected.predictions[0].probability, abs=0.01)
    np.testing.assert_allclose(recognizer.embed(sources) @ recognizer.embed(CLIP), 1, atol=1e-3)


def test_predict_treats_leading_array_axis_as_clips(recognizer):
    assert len(recognizer.predict(np.stack([convert_to_array(CLIP, "258")] * 2))) == 2


@pytest.mark.parametrize(
    "transform",
    [lambda points: points * (640, 480), lambda points: (points - (0.5, 0.45)) * (5.3, 4)],
    ids=["pixels", "centered"],
)
def test_embed_is_invariant_to_coordinate_system(recognizer, transform):
    points = convert_to_array(CLIP, "75")[..., :2]
    assert recognizer.embed(np.where(points == 0, 0, transform(points))) @ recognizer.embed(CLIP) > 0.999


def test_predict_continues_after_bad_clips(recognizer, tmp_path):
    body_mask = CLIP.mask & (np.arange(len(skeleton.JOINTS)) < len(skeleton.BODY))
    handless_clip = Clip(CLIP.points * body_mask[..., None], body_mask)
    predictions = recognizer.predict([handless_clip, tmp_path / "missing.pose", np.ones((3, 7)), CLIP])
    assert [prediction.status for prediction in predictions] == ["no_sign", "error", "error", "ok"]
    assert [len(prediction.predictions) for prediction in predictions] == [0, 0, 0, 4]


def test_predict_raises_for_single_missing_file(recognizer, tmp_path):
    with pytest.raises(SslrError, match=r"missing\.pose does not exist"):
        recognizer.predict(tmp_path / "missing.pose")


@pytest.mark.parametrize(
    ("config", "layout", "expected_message"),
    [
        ("wlasl:paper", "138", "lacks joints that this model needs (nose"),
        ("iconicity:paper", "133", "no z"),
        ("custom", "42", ""),
    ],
)
def test_find_incompatibilities_reports_missing_inputs(recognizer, config, layout, expected_message):
    training_profile = recognizer.model.training_profile | {"has_depth": 1}
    clips = ClipSet.from_clips([arrays.convert_array(convert_to_array(CLIP, layout))])
    [message] = load_settings(config).create_preprocessor().find_incompatibilities(training_profile, clips)
    assert expected_message in message
    assert bool(message) == bool(expected_message)


def test_load_raises_for_damaged_or_newer_run(tiny_run, tmp_path):
    run_directory = shutil.copytree(tiny_run, tmp_path / "run")
    (run_directory / "model.safetensors").unlink()
    for path in run_directory.glob("checkpoints/*/weights/**/d/*"):
        path.write_bytes(b"")
    with pytest.raises(SslrError, match=r"checkpoint .* is damaged"):
        Recognizer.load(run_directory)
    (run_directory / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(SslrError, match="Upgrade sslr_jax"):
        Recognizer.load(run_directory)


def test_module_and_params_reproduce_logits(recognizer):
    clips, rows = ClipSet.from_clips([CLIP]), np.zeros(1, int)
    preprocessor = recognizer.model.network.preprocessor
    batcher = preprocessor.create_batcher(clips, shared_shape=True)

    @jax.jit
    def compute_view_logits(params, batch):
        views, frame_mask = jax.vmap(preprocessor.preprocess)(batch, None)
        return [recognizer.module.apply({"params": params}, view, frame_mask, None)[0] for view in views]

    view_logits = compute_view_logits(recognizer.params, batcher.gather_batch(rows, batcher.get_bucket_length(rows)))
    np.testing.assert_allclose(np.mean(view_logits, (0, 1)), recognizer.compute_outputs(clips, rows).logits, atol=1e-4)


def test_predict_flags_real_signs_outside_vocabulary(wlasl_recognizer, wlasl_val_entries):
    predictions = wlasl_recognizer.predict([entry.path for entry in wlasl_val_entries])
    is_known = np.array([entry.gloss in wlasl_recognizer.glosses for entry in wlasl_val_entries])
    is_flagged = np.array([prediction.status == "unknown" for prediction in predictions])
    assert is_flagged[is_known].mean() < 0.25
    assert is_flagged[~is_known].mean() > 0.25
    assert roc_auc_score(is_known, [prediction.familiarity or 0 for prediction in predictions]) > 0.75
    for index in np.flatnonzero(is_flagged):
        assert predictions[index].predictions
        assert predictions[index].gloss is None


def test_predict_keeps_accuracy_on_real_clips_in_every_layout(wlasl_recognizer, wlasl_val_entries):
    entries = [entry for entry in wlasl_val_entries if entry.gloss in wlasl_recognizer.glosses]
    clips = [read_clip(entry.path) for entry in entries]

    def count_correct(sources):
        predictions = wlasl_recognizer.predict(sources)
        return sum(prediction.gloss == entry.gloss for prediction, entry in zip(predictions, entries, strict=True))

    baseline_count = count_correct(clips)
    for layout in ARRAY_LAYOUTS:
        assert count_correct([convert_to_array(clip, layout) for clip in clips]) >= baseline_count - 3, layout


def test_recognizer_accepts_poses_and_nested_lists(recognizer, tmp_path):
    points = convert_to_array(CLIP, "75")
    pose = Pose.read(write_clip(CLIP, tmp_path / "a").read_bytes())
    for source in (pose, points.tolist(), list(points), convert_to_array(CLIP, "258").tolist()):
        assert recognizer.embed(source) @ recognizer.embed(CLIP) > 0.999
    assert len(recognizer.predict([points.tolist(), points[2:].tolist()])) == 2


def test_predict_returns_error_for_unsupported_source_types(recognizer):
    predictions = recognizer.predict([CLIP, None, {"a": 1}])
    assert [prediction.status for prediction in predictions] == ["ok", "error", "error"]


def test_predict_lazily_does_not_read_ahead_of_iterator(recognizer):
    def generate_clips():
        yield CLIP
        pytest.fail("predict_lazily requested a second clip before it yielded the first prediction")

    assert next(recognizer.predict_lazily(generate_clips())).status == "ok"


def test_predict_command_uses_time_ranges_of_manifest(tiny_run, tmp_path, capsys, monkeypatch):
    clips = [CLIP, synthetic.generate_clip(1, 0)]
    points, mask = np.concatenate([clip.points for clip in clips]), np.concatenate([clip.mask for clip in clips])
    write_clip(Clip(points, mask, CLIP.size, 25), tmp_path / "long")
    boundary_seconds = len(CLIP) / 25
    rows = [("file", "start", "end"), ("long.pose", 0, boundary_seconds), ("long.pose", boundary_seconds, "")]
    write_table(tmp_path / "times.csv", rows)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert run_sslr("predict", tiny_run, "~/times.csv", "--json") == 0
    glosses = [json.loads(line)["predictions"][0]["gloss"] for line in capsys.readouterr().out.splitlines()]
    assert glosses == ["sign-2", "sign-1"]
