"""Times the commands from video to prediction, against a plain MediaPipe loop on the same cores. Use an idle machine.

    python -m benchmarks.video_speed VIDEO LANDMARKER

Eight clips of two seconds are cut from VIDEO, scaled to 1080p, and saved at 30 and at 60 frames per second. The plain
loop decodes and tracks every frame in one process, and classifies nothing. Every time includes starting the process.
The commands are interleaved for three rounds. `live` drops frames to keep up, so its stream is timed on all frames.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np

from benchmarks.common import SSLR_EXECUTABLE, create_parser, format_ratio_range, measure_seconds
from sslr_jax.formatting import format_table
from sslr_jax.video.network_isolation import disable_network

_CLIP_COUNT = 8
_CLIP_SECONDS = 2
_ROUND_COUNT = 3
_SOURCE_FPS = 60


def write_clips(video_path: str, output_directory: Path, fps: int) -> None:
    """Writes consecutive 1080p clips of `video_path` into `output_directory`, subsampled to `fps`."""
    output_directory.mkdir()
    with av.open(video_path) as source:
        frames = source.decode(video=0)
        for index in range(_CLIP_COUNT):
            with av.open(output_directory / f"{index}.mp4", "w") as output:
                stream = output.add_stream("libx264", fps, {"preset": "veryfast"}, width=1920, height=1080)
                for frame in itertools.islice(frames, 0, _SOURCE_FPS * _CLIP_SECONDS, _SOURCE_FPS // fps):
                    output.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"))))
                output.mux(stream.encode())


def run_plain_loop(clip_directory: str, landmarker_path: str) -> None:
    """Tracks every frame of the videos in `clip_directory` with MediaPipe's model at `landmarker_path`."""
    disable_network()
    import mediapipe
    from mediapipe.tasks.python import BaseOptions, vision

    options = vision.HolisticLandmarkerOptions(BaseOptions(landmarker_path), running_mode=vision.RunningMode.VIDEO)
    for path in sorted(Path(clip_directory).iterdir()):
        with vision.HolisticLandmarker.create_from_options(options) as tracker, av.open(path) as video:
            for frame in video.decode(video=0):
                image = mediapipe.Image(mediapipe.ImageFormat.SRGB, frame.to_ndarray(format="rgb24"))
                tracker.detect_for_video(image, round(1000 * (frame.time or 0)))


def run_stream_loop(clip_directory: str, landmarker_path: str) -> None:
    """Pushes every frame of the videos in `clip_directory` to a stream that tracks with `landmarker_path`."""
    from sslr_jax import Recognizer, runtime
    from sslr_jax.video.decoding import iterate_frames

    runtime.tune_process()
    stream = Recognizer.load("base", landmarker=landmarker_path).stream()
    for path in sorted(Path(clip_directory).iterdir()):
        for frame in iterate_frames(path):
            stream.push(frame.pixels)
    stream.finish()


def measure_command(command: Sequence[object], cache_directory: Path) -> float:
    """Returns the seconds that `command` takes, with `cache_directory` as its `SSLR_CACHE`."""
    environment = os.environ | {"SSLR_CACHE": str(cache_directory)}
    return measure_seconds(subprocess.run, list(map(str, command)), check=True, capture_output=True, env=environment)


def compare_commands(video_path: str, landmarker_path: str, scratch_directory: Path) -> None:
    """Prints the time of each command on clips of `video_path`, which are written into `scratch_directory`."""
    module_command = (sys.executable, "-m", "benchmarks.video_speed")
    rows = []
    for fps in (30, 60):
        clip_directory = scratch_directory / f"clips-{fps}"
        write_clips(video_path, clip_directory, fps)
        model_flag = ("--model", landmarker_path)
        commands: dict[str, Sequence[object]] = {
            "the plain loop": (*module_command, "--plain", clip_directory, landmarker_path),
            "extract": (SSLR_EXECUTABLE, "extract", clip_directory, scratch_directory / "poses", *model_flag),
            "predict": (SSLR_EXECUTABLE, "predict", "base", clip_directory, *model_flag),
            "spot": (SSLR_EXECUTABLE, "spot", "base", clip_directory, *model_flag),
        }
        if fps == 30:  # a camera's frame rate
            commands["live's stream"] = (*module_command, "--stream", clip_directory, landmarker_path)
            for name in ("predict", "spot"):  # fills the compilation cache
                measure_command(commands[name], scratch_directory)
        seconds = np.zeros((len(commands), _ROUND_COUNT))
        for round_index in range(_ROUND_COUNT):
            for keypoint_directory in ("poses", "recordings"):  # so that every round tracks again
                shutil.rmtree(scratch_directory / keypoint_directory, ignore_errors=True)
            seconds[:, round_index] = [measure_command(command, scratch_directory) for command in commands.values()]
        for name, durations in zip(commands, seconds, strict=True):
            rows.append((fps, name, f"{np.median(durations):.1f}", format_ratio_range(seconds[0] / durations)))
    print(format_table(("fps", "work", "seconds", "against the plain loop"), rows))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("video")
    parser.add_argument("landmarker")
    parser.add_argument("--plain", action="store_true", help="only run the plain loop; VIDEO is a directory of clips")
    parser.add_argument("--stream", action="store_true", help="only run the stream; VIDEO is a directory of clips")
    options = parser.parse_args()
    if options.plain:
        run_plain_loop(options.video, options.landmarker)
    elif options.stream:
        run_stream_loop(options.video, options.landmarker)
    else:
        with tempfile.TemporaryDirectory() as directory:
            compare_commands(options.video, options.landmarker, Path(directory))


if __name__ == "__main__":
    main()
