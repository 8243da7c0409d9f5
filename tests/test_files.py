import os
import stat

import pytest

from sslr_jax import files


def test_write_atomically_follows_symlink_and_keeps_mode(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    files.write_atomically(link, b"new")
    assert link.is_symlink()
    assert target.read_bytes() == b"new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_write_atomically_uses_default_mode_for_new_file(tmp_path):
    (tmp_path / "plain").write_bytes(b"")
    files.write_atomically(tmp_path / "atomic", b"")
    assert (tmp_path / "atomic").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_open_atomic_path_keeps_last_commit_of_concurrent_writers(tmp_path):
    with files.open_atomic_path(tmp_path / "a") as temporary_path:
        temporary_path.write_text("outer")
        files.write_atomically(tmp_path / "a", b"inner")
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]
    assert (tmp_path / "a").read_text() == "outer"


def test_write_new_file_uses_next_free_name(tmp_path):
    names = [files.write_new_file(tmp_path / "a.csv", content).name for content in (b"1", b"2", b"3")]
    assert names == ["a.csv", "a-2.csv", "a-3.csv"]
    assert (tmp_path / "a.csv").read_bytes() == b"1"


@pytest.mark.parametrize(("max_bytes", "expected"), [(30, "abc"), (29, "bc"), (0, "c")])
def test_trim_cache_evicts_oldest_entries_but_never_newest(tmp_path, max_bytes, expected):
    for modification_time, name in enumerate("abc"):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (modification_time, modification_time))
    files.trim_cache(tmp_path, max_bytes)
    assert sorted(path.name for path in tmp_path.iterdir()) == list(expected)


def test_download_file_replaces_truncated_copy_without_sha256(http_server, tmp_path):
    directory, url, requests = http_server
    (directory / "a.csv").write_text("one\ntwo\n")
    files.download_file(f"{url}/a.csv", tmp_path / "downloads", "").write_text("one\n")
    for _ in range(2):
        assert files.download_file(f"{url}/a.csv", tmp_path / "downloads", "").read_text() == "one\ntwo\n"
    assert len(requests) == 2
