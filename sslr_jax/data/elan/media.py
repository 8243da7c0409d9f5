"""Locates the recordings that an ELAN file links. A link is only read as a local path; nothing is fetched."""

import fnmatch
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from sslr_jax.data.elan.document import SUFFIX, get_seconds_per_unit, parse_time
from sslr_jax.data.formats import file_kinds
from sslr_jax.data.sources.path_resolution import resolve_path
from sslr_jax.errors import SslrError
from sslr_jax.formatting import format_truncated_list

MEDIA_FLAG = "--media NAME"
_AUDIO_SUFFIXES = (".wav", ".mp3", ".m4a", ".aif", ".aiff", ".flac", ".ogg")


class Media(NamedTuple):
    """One recording, as a video, as keypoints with the same stem, or as both. With neither, it is missing.

    Attributes:
      name: its file name, as linked.
      video: the video's local path.
      keypoints: the keypoint file's local path.
      origin_seconds: the time in the recording at which the ELAN file's timeline starts.
    """

    name: str
    video: Path | None = None
    keypoints: Path | None = None
    origin_seconds: float = 0.0

    @classmethod
    def from_candidate_paths(cls, paths: Iterable[Path], name: str, origin_seconds: float = 0.0) -> Media:
        """Returns the recording at the first of `paths` with whose stem a video or keypoint file exists."""
        for path in paths:
            video, keypoints = file_kinds.find_sibling_video(path), file_kinds.find_sibling_keypoints(path)
            if video or keypoints:
                return cls(name, video, keypoints, origin_seconds)
        return cls(name, origin_seconds=origin_seconds)

    @property
    def file(self) -> Path | None:
        """The keypoint file or, if there is none, the video."""
        return self.keypoints or self.video


class MissingMediaError(SslrError):
    """The recording is not on this machine."""


class _Link(NamedTuple):
    url: str
    relative_url: str
    origin_seconds: float


def parse_relative_link(link: str) -> str:
    """Returns the relative URL `link` without its `file:` scheme."""
    return re.sub(r"^file:/*(?=\.)", "", link)


def find_media(root: etree._Element, path: Path) -> list[Media]:
    """Locates the recordings of an ELAN file.

    Args:
      root: the file's root element.
      path: the file's path.

    Returns:
      The linked videos or, if there are none, the linked keypoint files. If all are missing and have the same origin,
      a recording next to `path` replaces them.
    """
    recordings = [
        Media.from_candidate_paths(
            _iterate_candidate_paths(link, path.parent), urllib.parse.unquote(_get_file_name(link)), link.origin_seconds
        )
        for link in _read_links(root)
    ]
    origins = {recording.origin_seconds for recording in recordings}
    if any(recording.file for recording in recordings) or len(origins) > 1:
        return recordings
    sibling = Media.from_candidate_paths([path, *_find_sole_recording(path.parent)], "", *origins)
    return [sibling._replace(name=sibling.file.name)] if sibling.file else recordings


def select_media(
    recordings: list[Media], path: Path, selector: str, participant: str = "", all_participants: Iterable[str] = ()
) -> Media:
    """Selects one recording of an ELAN file.

    Args:
      recordings: the result of `find_media`.
      path: the ELAN file, for error messages.
      selector: the value of `--media`: a part of a recording's name, the path of a file, or an empty string.
      participant: recordings whose name contains this one are preferred.
      all_participants: recordings whose name contains one of these, but not `participant`, are excluded.

    Returns:
      The only matching recording that exists.

    Raises:
      MissingMediaError: none matches and exists.
      SslrError: several do.
    """
    candidates = recordings
    if selector:
        candidates = [media for media in recordings if media.name == Path(selector).name] or [
            media for media in recordings if fnmatch.fnmatchcase(media.name.casefold(), f"*{selector.casefold()}*")
        ]
        if os.path.isfile(selected_path := Path(os.path.abspath(os.path.expanduser(selector)))):
            origins = {media.origin_seconds for media in candidates or recordings}
            origin_seconds = origins.pop() if len(origins) == 1 else 0.0
            return Media.from_candidate_paths([selected_path], selected_path.name, origin_seconds)
        if not candidates:
            raise MissingMediaError(
                f"{path} has no video named like {selector!r}. It has {_format_names(recordings, 8) or 'none'}. "
                f"Pass a linked video's name, or a file's path, as {MEDIA_FLAG}."
            )
    candidates = [media for media in candidates if _is_named_after(media, participant)] or [
        media for media in candidates if not any(_is_named_after(media, other) for other in all_participants)
    ]
    existing = [media for media in candidates if media.file]
    participant_phrase = f" of {participant}" if participant else ""
    if len(existing) > 1:
        raise SslrError(
            f"{path} has several videos that may be the one{participant_phrase}: {_format_names(existing, 8)}. "
            f"Select one with {MEDIA_FLAG}."
        )
    if not existing:
        expected_names = f" ({_format_names(candidates, 4)})" if candidates else ""
        raise MissingMediaError(
            f"The video{participant_phrase} for {path}{expected_names} is not here. Put it or its keypoints beside "
            f"that file, or give its path with {MEDIA_FLAG}."
        )
    return existing[0]


def _format_names(recordings: list[Media], max_count: int) -> str:
    return format_truncated_list([recording.name for recording in recordings], max_count)


def _read_links(root: etree._Element) -> list[_Link]:
    """Returns the links to videos or, if there are none, to keypoint files."""

    def read_link(descriptor: etree._Element, attribute: str) -> _Link:
        origin_seconds = get_seconds_per_unit(root) * parse_time(descriptor.get("TIME_ORIGIN") or "0")
        return _Link(descriptor.get(attribute, ""), descriptor.get(f"RELATIVE_{attribute}", ""), origin_seconds)

    video_links = [
        read_link(descriptor, "MEDIA_URL")
        for descriptor in root.iterfind("HEADER/MEDIA_DESCRIPTOR")
        if not descriptor.get("MIME_TYPE", "").startswith("audio")
        and not descriptor.get("MEDIA_URL", "").lower().endswith(_AUDIO_SUFFIXES)
    ]
    keypoint_links = [
        read_link(descriptor, "LINK_URL")
        for descriptor in root.iterfind("HEADER/LINKED_FILE_DESCRIPTOR")
        if descriptor.get("LINK_URL", "").lower().endswith(file_kinds.KEYPOINT_SUFFIXES)
    ]
    return video_links or keypoint_links


def _is_named_after(media: Media, participant: str) -> bool:
    """Returns whether the stem of `media.name` contains `participant` as a whole word."""
    return bool(participant and re.search(rf"(?i)(?<![^\W_]){re.escape(participant)}(?![^\W_])", Path(media.name).stem))


def _get_file_name(link: _Link) -> str:
    return re.split(r"[\\/]", link.relative_url or link.url)[-1]


def _iterate_candidate_paths(link: _Link, directory: Path) -> Iterator[Path]:
    """Yields the local paths that `link` may refer to, from an ELAN file in `directory`.

    Only some programs percent-encode links, so both forms are tried. URLs and UNC paths are skipped.
    """
    absolute_path = re.sub(r"^file:(//(?=/))?(/(?=[A-Za-z]:))?", "", link.url)
    for text in (parse_relative_link(link.relative_url), _get_file_name(link), absolute_path):
        for variant in (text, urllib.parse.unquote(text)):
            if variant and "\0" not in variant and not re.match(r"[\\/]{2}|\w\w+:", variant):
                yield Path(os.path.normpath(resolve_path(variant, directory)))


def _find_sole_recording(directory: Path) -> list[Path]:
    """Returns the recording's files if `directory` has exactly one recording and one ELAN file, whatever its name."""
    paths = [directory / name for name in file_kinds.sort_visible_names(os.listdir(directory))]
    recording_suffixes = (*file_kinds.VIDEO_SUFFIXES, *file_kinds.KEYPOINT_SUFFIXES)
    recording_paths = [path for path in paths if path.suffix.lower() in recording_suffixes]
    elan_file_count = sum(path.suffix.lower() == SUFFIX for path in paths)
    return recording_paths if elan_file_count == 1 and len({path.stem for path in recording_paths}) == 1 else []
