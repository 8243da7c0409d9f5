"""The worker process of a `Tracker`. It reads requests from standard input, and writes responses to standard output."""

import functools
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from pathlib import Path

from sslr_jax.errors import SslrError
from sslr_jax.video import landmarks, signer_tracking
from sslr_jax.video.network_isolation import disable_network
from sslr_jax.video.tracker import MODEL_URL, FrameRequest, Request, Response, UnusableModelError

_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


def check_landmarker(landmarker_path: Path) -> None:
    """Raises `UnusableModelError` unless MediaPipe can load the model file `landmarker_path`."""
    try:
        landmarks.FrameLandmarker(landmarker_path).close()
    except (FileNotFoundError, RuntimeError, ValueError) as error:  # the first if the bundle lacks one of its models
        raise UnusableModelError(
            f"{landmarker_path} is not a holistic landmarker. Fetch {MODEL_URL} and pass --model FILE."
        ) from error
    except (OSError, ImportError) as error:
        raise UnusableModelError(
            f"MediaPipe cannot load a system library ({error}). On Debian or Ubuntu, run: "
            "sudo apt-get install libegl1 libgles2 libgl1 libglib2.0-0"
        ) from error


def serve_requests(landmarker_path: Path) -> None:
    """Responds to each request until standard input closes. If `landmarker_path` cannot run, each gets that error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    response_stream = os.fdopen(os.dup(_STDOUT_DESCRIPTOR), "wb")
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)  # so that no other output corrupts the responses
    startup_error = None
    try:
        disable_network()
        check_landmarker(landmarker_path)
    except SslrError as error:
        startup_error = UnusableModelError(str(error))
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
    threading.Thread(target=_receive_requests, args=(requests,), daemon=True).start()
    get_stream_landmarker = functools.cache(lambda: landmarks.FrameLandmarker(landmarker_path))

    def handle_request(request: Request) -> Response:
        try:
            if isinstance(request, FrameRequest):
                return get_stream_landmarker()(request.frame)
            os.chdir(request.working_directory)
            return signer_tracking.track_signer(
                request.path, landmarker_path, request.start, request.end, request.crop, request.sparse
            )
        except SslrError as error:
            return type(error)(str(error))
        except Exception:  # a bug: if this process exited, the parent would report a MediaPipe crash
            return RuntimeError(f"The tracking worker failed.\n{traceback.format_exc()}")

    while True:
        request = requests.get()
        pickle.dump(startup_error or handle_request(request), response_stream)
        response_stream.flush()


def _receive_requests(requests: queue.SimpleQueue[Request]) -> None:
    """Queues requests, and exits the process when the pipe closes, even during tracking.

    The pipe closes when the parent ends, even if the parent is killed.
    """
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve_requests(Path(sys.argv[1]))
