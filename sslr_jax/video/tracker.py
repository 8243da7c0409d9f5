"""Runs MediaPipe in a worker process without network access. Its logs, threads and crashes never reach the caller.

A `Tracker` writes one pickled `Request` to the worker's standard input, and reads one pickled `Response` from its
standard output.
"""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from sslr_jax.data.read_options import Crop
from sslr_jax.errors import SslrError
from sslr_jax.files import download_file, get_cache_directory
from sslr_jax.video.landmarks import Landmarks

if TYPE_CHECKING:
    from sslr_jax.video.decoding import Frame

MODEL_URL = (
    "https://storage.googleapis.com/mediapipe-models/holistic_landmarker/holistic_landmarker/float16/1/"
    "holistic_landmarker.task"
)
SHA256_BY_URL = {MODEL_URL: "e2dab61191e2dcd0a15f943d8e3ed1dce13c82dfa597b9dd39f562975a50c3f8"}


class VideoRequest(NamedTuple):
    """A request for the result of `track_signer` with these arguments. The response is a `Landmarks`."""

    working_directory: str  # the caller's, which `path` may be relative to
    path: Path
    start: float | None
    end: float | None
    crop: Crop | None
    sparse: bool


class FrameRequest(NamedTuple):
    """A request to track the next frame of a stream. The response is the frame's points [75, 3]."""

    frame: Frame


type Request = VideoRequest | FrameRequest
type Response = Landmarks | np.ndarray | Exception  # the caller raises an exception


class UnusableModelError(SslrError):
    """The landmarker cannot run, so no video can be tracked."""


def resolve_landmarker_path(landmarker: str | Path | None) -> Path:
    """Returns the absolute path of the model file `landmarker`. If that is None, downloads the default model once.

    Raises:
      SslrError: if the file does not exist, or the download fails.
    """
    if not landmarker:
        remedy = "Fetch that file yourself and pass --model FILE; before training, run `sslr extract` with it."
        return download_file(MODEL_URL, get_cache_directory("downloads"), remedy, SHA256_BY_URL.get(MODEL_URL))
    if not os.path.isfile(path := os.path.abspath(os.path.expanduser(landmarker))):
        raise SslrError(f"{landmarker} does not exist. Give --model a holistic_landmarker.task, or leave it out.")
    return Path(path)


class Tracker:
    """A thread-safe client of one worker process, which handles one request at a time.

    The worker starts on first use, and again after a crash. It ends when this object is collected, or when this
    process ends for any reason.
    """

    def __init__(self, landmarker_path: Path) -> None:
        self._landmarker_path = landmarker_path
        self._lock = threading.Lock()
        self._worker: subprocess.Popen[bytes] | None = None

    def track_video(
        self,
        path: Path,
        start: float | None = None,
        end: float | None = None,
        crop: Crop | None = None,
        *,
        sparse: bool = False,
    ) -> Landmarks:
        """Runs `signer_tracking.track_signer` with these arguments in the worker, and returns its result."""
        request = VideoRequest(os.getcwd(), path, start, end, crop, sparse)
        return cast(Landmarks, self._send_request(request, str(path)))

    def track_frame(self, frame: Frame) -> np.ndarray:
        """Returns the points [75, 3] in `frame`, which is the next frame of a stream."""
        return cast(np.ndarray, self._send_request(FrameRequest(frame), "The frame"))

    def close(self) -> None:
        """Kills the worker, if there is one."""
        if self._worker is not None:
            _kill_worker(self._worker)

    def _send_request(self, request: Request, input_name: str) -> Landmarks | np.ndarray:
        with self._lock:
            if self._worker is None or self._worker.poll() is not None:
                self._worker = self._start_worker()
            assert self._worker.stdin
            assert self._worker.stdout
            try:
                pickle.dump(request, self._worker.stdin)
                self._worker.stdin.flush()
                response: Response = pickle.load(self._worker.stdout)  # from our own worker, never from a file
            except BaseException as error:
                self.close()  # otherwise the next request would receive this request's response
                if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                    raise SslrError(
                        f"{input_name}: MediaPipe stopped on it, perhaps out of memory. Try again."
                    ) from error
                raise
        if isinstance(response, Exception):
            raise response
        return response

    def _start_worker(self) -> subprocess.Popen[bytes]:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "sslr_jax.video.worker", self._landmarker_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # MediaPipe writes a dozen lines per clip, and has no option to disable them
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        weakref.finalize(self, _kill_worker, worker)
        return worker


class TrackerPool:
    """Up to `worker_count` trackers, by default one per core. A worker starts only when all running ones are busy."""

    def __init__(self, landmarker_path: Path, worker_count: int | None = None) -> None:
        self.worker_count = worker_count or os.process_cpu_count() or 1
        self._trackers = [Tracker(landmarker_path) for _ in range(self.worker_count)]
        self._idle_trackers: queue.LifoQueue[Tracker] = queue.LifoQueue()
        for tracker in self._trackers:
            self._idle_trackers.put(tracker)

    def track_video(
        self, path: Path, start: float | None, end: float | None, crop: Crop | None, *, sparse: bool = False
    ) -> Landmarks:
        """Waits for an idle tracker, and calls its `track_video` with these arguments."""
        tracker = self._idle_trackers.get()
        try:
            return tracker.track_video(path, start, end, crop, sparse=sparse)
        finally:
            self._idle_trackers.put(tracker)

    def close(self) -> None:
        """Kills all workers."""
        for tracker in self._trackers:
            tracker.close()


def _kill_worker(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    with contextlib.suppress(OSError), worker:  # exiting the context closes the pipes and waits for the process
        pass
