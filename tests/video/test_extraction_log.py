import json

import pytest

from sslr_jax import SslrError
from sslr_jax.video.extraction_log import ClipRecord, ExtractionLog, hash_video_content


def test_hash_video_content_keeps_stored_value(tmp_path):
    (tmp_path / "a.mp4").write_bytes(bytes(range(251)) * 1000)
    assert hash_video_content(tmp_path / "a.mp4") == "733eea82f6ecbb3f105f207e43df3f75"


def test_extraction_log_merges_format_1_lines_and_ignores_truncated_line(tmp_path):
    entries = [
        {"format_version": 1, "stamps": {"a.pose": "old"}, "offered": {"a.pose": ["a.pose", "book"]}},
        {"format_version": 1, "stamps": {"a.pose": "new", "b.pose": "other"}, "offered": {}},
    ]
    (tmp_path / "extraction-log").write_text("\n".join([*map(json.dumps, entries), '{"format_version": 1, "sta']))
    row = {"path": "a.pose", "label": "book"} | dict.fromkeys(("split", "signer", "start", "end", "video", "fps"), "")
    assert ExtractionLog(tmp_path).records == {
        "a.pose": ClipRecord("a.pose", "new", {"": row}, row),
        "b.pose": ClipRecord("b.pose", "other", {}, None),
    }


def test_extraction_log_raises_for_newer_format(tmp_path):
    (tmp_path / "extraction-log").write_text('{"format_version": 3}')
    with pytest.raises(SslrError, match="newer release: its format is 3, expected at most 2"):
        ExtractionLog(tmp_path)
