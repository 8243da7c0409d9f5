import itertools

import numpy as np
import pytest

from sslr_jax import Clip, Recognizer, SslrError
from sslr_jax.data.sources import synthetic
from sslr_jax.evaluation.segment_metrics import compute_iou_matrix, count_word_errors
from sslr_jax.testing import convert_to_array
from tests.helpers import make_synthetic_recording

CLASS_ORDER = [2, 0, 3, 1, 0]
EXPECTED_GLOSSES = [f"sign-{class_index}" for class_index in CLASS_ORDER]
SIGN_CLIPS = [synthetic.generate_clip(class_index, 12 * take) for take, class_index in enumerate(CLASS_ORDER)]
RECORDING, SIGN_TIMES = make_synthetic_recording(CLASS_ORDER)
# The same signs twice, with the hands never lowered.
CONTINUOUS_RECORDING = Clip.concatenate([clip.part(4, -4) for clip in SIGN_CLIPS * 2]).with_default_fps(25)


@pytest.fixture(scope="module")
def recognizer():
    """A model that was taught the takes that the recordings contain."""
    examples = {gloss: [] for gloss in EXPECTED_GLOSSES}
    for gloss, clip in zip(EXPECTED_GLOSSES, SIGN_CLIPS, strict=True):
        examples[gloss].append(clip)
    return Recognizer.load("base").teach(examples)


@pytest.fixture(scope="module")
def isolated_signs(recognizer):
    return recognizer.spot(RECORDING)


@pytest.fixture(scope="module")
def continuous_signs(recognizer):
    return recognizer.spot(CONTINUOUS_RECORDING)


def get_times(signs):
    return [(sign.start, sign.end) for sign in signs]


def test_spot_classifies_and_locates_signs_between_rests(isolated_signs):
    assert [sign.gloss for sign in isolated_signs] == EXPECTED_GLOSSES
    assert {sign.status for sign in isolated_signs} == {"ok"}
    assert (np.diag(compute_iou_matrix(get_times(isolated_signs), SIGN_TIMES)) > 0.4).all()


def test_spot_returns_ordered_disjoint_signs_for_continuous_signing(continuous_signs):
    assert (np.diff(np.ravel(get_times(continuous_signs))) >= 0).all()
    glosses = [sign.gloss for sign in continuous_signs if sign.status == "ok"]
    assert count_word_errors(glosses, EXPECTED_GLOSSES * 2) <= 2


def test_spot_ranks_candidates_per_gloss_across_recordings(recognizer):
    candidates = recognizer.spot([RECORDING, CONTINUOUS_RECORDING], candidates=3)
    assert [sign.gloss for sign in candidates] == [gloss for gloss in recognizer.glosses for _ in range(3)]
    for first, second in itertools.pairwise(candidates):
        assert first.gloss != second.gloss or first.score >= second.score


def test_spot_locates_top_candidate_at_sign_of_its_gloss(recognizer):
    for candidate in recognizer.spot(RECORDING, candidates=1):
        assert candidate.gloss == EXPECTED_GLOSSES[compute_iou_matrix(get_times([candidate]), SIGN_TIMES).argmax()]


@pytest.mark.parametrize(
    ("recording", "expected_fixture"),
    [(RECORDING, "isolated_signs"), (CONTINUOUS_RECORDING, "continuous_signs")],
    ids=["isolated", "continuous"],
)
def test_stream_matches_spot_when_reused(recognizer, recording, expected_fixture, request):
    stream = recognizer.stream(25)
    for _ in range(2):
        signs = [sign for index in range(len(recording)) for sign in stream.push(recording.part(index, index + 1))]
        assert signs + stream.finish() == request.getfixturevalue(expected_fixture)


def test_stream_emits_signs_with_low_latency_when_frames_are_dropped(recognizer):
    stream, frames = recognizer.stream(25, RECORDING.size), convert_to_array(RECORDING, "75")
    emissions = []
    for index, frame in enumerate(frames):
        if index % 3:
            seconds = 100 + index / 25
            emissions += [(sign, seconds) for sign in stream.push(frame, seconds)]
    emissions += [(sign, 100 + len(frames) / 25) for sign in stream.finish()]
    assert [sign.gloss for sign, _ in emissions] == EXPECTED_GLOSSES
    assert all(0 < seconds - sign.end < 0.7 for sign, seconds in emissions)


def test_stream_ends_open_sign_at_time_gap(recognizer):
    stream = recognizer.stream(25)
    assert stream.push(synthetic.generate_clip(2, 0).part(0, -6), 0) == []
    [sign] = stream.push(None, 1e9)
    assert sign.status == "ok"
    assert sign.gloss == "sign-2"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda recognizer: recognizer.stream(0), "frames per second"),
        (lambda recognizer: recognizer.stream(25, 640), "width and height"),
        (lambda recognizer: recognizer.stream().push("a.mp4"), "keypoints or an RGB image"),
        (lambda recognizer: recognizer.stream().push(None, np.nan), "in seconds"),
        (lambda recognizer: recognizer.spot("missing.pose"), "missing.pose"),
        (lambda recognizer: recognizer.spot(RECORDING, candidates=0), "candidates per gloss"),
    ],
)
def test_spot_and_stream_raise_for_invalid_argument(recognizer, call, message):
    with pytest.raises(SslrError, match=message):
        call(recognizer)
