"""Decoding of videos and image directories: orientation, crops, time ranges and limits."""

import av
import numpy as np
import pytest
from PIL import Image

from sslr_jax import SslrError
from sslr_jax.data import limits
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.read_options import Crop
from sslr_jax.errors import wrap_read_errors
from sslr_jax.video import decoding, landmarks
from tests.helpers import write_video
from tests.video.stub_tracker import make_gray_frames


def make_corner_image():
    """Returns a black 32 × 64 image with a white 16 × 16 square in its top left corner."""
    pixels = np.zeros((64, 32, 3), np.uint8)
    pixels[:16, :16] = 255
    return pixels


def decode_pixels(path, start=None, end=None, crop=None):
    return [frame.pixels for frame in decoding.iterate_clip_frames(path, start, end, crop)]


def encode_video(path, frames, codec, options=None, bit_rate=None):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        if bit_rate:
            stream.codec_context.bit_rate = bit_rate
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def test_iter_clip_frames_is_upright_for_rotated_video(tmp_path):
    upright = make_corner_image()
    path = write_video(tmp_path / "a.mp4", [np.rot90(upright)] * 2, rotation=-90)
    assert np.abs(decode_pixels(path)[0].astype(int) - upright).mean() < 5


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_iter_clip_frames_matches_player_for_mirrored_video(tmp_path, rotation):
    stored = make_corner_image()
    path = write_video(tmp_path / "a.mp4", [stored] * 2, rotation=rotation, mirrored=True)
    expected = np.rot90(stored, rotation // 90)[:, ::-1]
    assert np.abs(decode_pixels(path)[0].astype(int) - expected).mean() < 5


@pytest.mark.parametrize("crop", ["0,0,16,16", "0,0,0.5,0.25"])
def test_iter_clip_frames_crops_upright_frame_in_pixels_or_fractions(tmp_path, crop):
    path = write_video(tmp_path / "a.mp4", [np.rot90(make_corner_image())] * 2, rotation=-90)
    pixels = decode_pixels(path, crop=Crop.parse(crop))[0]
    assert pixels.shape == (16, 16, 3)
    assert pixels.mean() > 240


def test_iter_clip_frames_raises_when_crop_is_outside_frame(tmp_path):
    path = write_video(tmp_path / "a.mp4", [np.rot90(make_corner_image())] * 2, rotation=-90)
    with pytest.raises(SslrError, match="outside its picture of 32 × 64"):
        next(decoding.iterate_clip_frames(path, crop=Crop.parse("40,0,9,9")))


@pytest.mark.parametrize("crop", ["left", "1,2,3", "0,0,0,5", "-1,0,5,5", "0,0,nan,5"])
def test_crop_parse_raises_for_invalid_text(crop):
    with pytest.raises(SslrError, match="Write X,Y,WIDTH,HEIGHT"):
        Crop.parse(crop)


def test_iter_clip_frames_selects_time_range(tmp_path):
    frames = decode_pixels(write_video(tmp_path / "a.mp4", make_gray_frames(25)), 0.6, 0.72)
    assert [round(pixels.mean() / 10) for pixels in frames] == [15, 16, 17]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mpg", "mpeg2video", {"bf": "2", "g": "15"}),
        ("a.MTS", "libx264", {"g": "30"}),
        ("a.mp4", "libx265", {"x265-params": "open-gop=1:keyint=30:bframes=4:scenecut=0:log-level=none"}),
        ("a.avi", "libx264", {"g": "30"}),
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.h264", "libx264", {}),
    ],
)
def test_iter_clip_frames_seeks_exactly_in_any_container(tmp_path, name, codec, options):
    distinct_frames = [np.full((48, 64, 3), 20 + 2 * index, np.uint8) for index in range(100)]
    path = encode_video(tmp_path / name, distinct_frames, codec, options, bit_rate=2_000_000)
    all_frames = decode_pixels(path)
    assert len(all_frames) == 100
    assert file_kinds.is_video(path)
    for first_index in (0, 10, 29, 33, 55, 61, 80):
        frames = decode_pixels(path, first_index / 25, (first_index + 20) / 25)
        np.testing.assert_array_equal(frames, all_frames[first_index : first_index + 20])


@pytest.mark.parametrize("suffix", [".mkv", ".avi", ".flv"])
def test_iter_clip_frames_raises_for_truncated_video(tmp_path, suffix):
    noise = np.random.default_rng(0).integers(0, 255, (60, 32, 48, 3), np.uint8)
    path = encode_video(tmp_path / f"a{suffix}", noise, "libx264")
    assert len(decode_pixels(path)) == 60
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SslrError, match=r"is truncated|is damaged"), wrap_read_errors(path):
        decode_pixels(path)


def test_iter_clip_frames_sorts_images_naturally_and_limits_their_size(tmp_path):
    for number in (9, 10):
        Image.new("L", (1440, 2560), number).save(tmp_path / f"{number}.png")
    frames = decode_pixels(tmp_path)
    assert [pixels[0, 0, 0] for pixels in frames] == [9, 10]
    assert [pixels.shape for pixels in frames] == [(1280, 720, 3)] * 2


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_CLIP_FRAMES", "frames, the limit"), ("MAX_FRAME_PIXELS", "Scale it down")]
)
def test_iter_clip_frames_raises_before_first_frame_when_over_limit(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(SslrError, match=message):
        next(decoding.iterate_clip_frames(write_video(tmp_path / "a.mp4", make_gray_frames(10))))


def test_resample_to_constant_fps_repeats_frames_for_variable_rate(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_gray_frames(6), [0, 40, 80, 120, 240, 280])
    times = np.array([frame.seconds for frame in decoding.iterate_clip_frames(path)])
    frame_indices, fps = landmarks.resample_to_constant_fps(times)
    assert frame_indices.tolist() == [0, 1, 2, 3, 3, 4, 4, 5]
    assert round(fps) == 25
