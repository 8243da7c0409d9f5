"""Size limits above which input is refused before it is read. Each is well above real use."""

from pathlib import Path

from sslr_jax.errors import SslrError, check_number

MAX_CLIP_FRAMES = 10_000  # over five minutes at 30 frames per second; a sign takes seconds
MAX_RECORDING_SECONDS = 24 * 3600  # for a video
MAX_RECORDING_FRAMES = 400_000  # for a format that must be read whole; over three hours
MAX_TEXT_RECORDING_FRAMES = 40_000  # for JSON or a long table, where a frame takes far more memory
MAX_CLIPS_PER_FILE = 500_000
MAX_FRAME_PIXELS = 8192 * 8192
MAX_KEYPOINT_BYTES = 2 << 30
MAX_TABLE_BYTES = 256 << 20


def check_file_size(path: Path, max_bytes: int) -> None:
    """Raises `SslrError` if `path` does not exist or is larger than `max_bytes`."""
    if not path.exists():
        raise SslrError(f"{path} does not exist. Check the path.")
    if path.stat().st_size > max_bytes:
        raise SslrError(f"{path} is larger than the limit of {max_bytes >> 20:,} MB. Split it into smaller files.")


def check_frame_count(frame_count: int, name: object, max_frame_count: int | None = None) -> None:
    """Raises `SslrError` if a clip or recording has too many frames.

    Args:
      frame_count: its number of frames.
      name: its name in the error message.
      max_frame_count: the limit for a recording. If None or at most `MAX_CLIP_FRAMES`, the limit for one sign applies.
    """
    if max_frame_count is not None and max_frame_count > MAX_CLIP_FRAMES:
        if frame_count > max_frame_count:
            raise SslrError(
                f"{name} has more than {max_frame_count:,} frames, the limit for its format. "
                "Split it, or save it as .pose."
            )
    elif frame_count > MAX_CLIP_FRAMES:
        raise SslrError(
            f"{name} has more than {MAX_CLIP_FRAMES:,} frames, the limit for one sign. "
            "Find its signs with `sslr spot` or `sslr cut`, or give start and end times in a manifest."
        )


def check_frame_size(width: int, height: int, name: object) -> None:
    """Raises `SslrError` for the video `name` if `width` × `height` exceeds `MAX_FRAME_PIXELS`."""
    if width * height > MAX_FRAME_PIXELS:
        raise SslrError(f"{name} has frames of {width} × {height}, above the limit of 8192 × 8192. Scale it down.")


def check_fps(fps: object) -> None:
    """Raises `SslrError` unless `fps` is a number from 1 to 1000."""
    check_number("fps", fps, 1, 1000, "Give the frames per second, from 1 to 1000, such as 30.")
