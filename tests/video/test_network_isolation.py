"""The worker's network block. MediaPipe is not imported here, so it never runs unblocked."""

import os
import subprocess
import sys
import types
from importlib import metadata
from unittest import mock

import pytest

from sslr_jax import SslrError
from sslr_jax.video import network_isolation


@pytest.mark.skipif(sys.platform == "win32", reason="the MediaPipe release for Windows sends no telemetry")
def test_disable_network_blocks_loopback_for_new_threads(http_server):
    _, url, requests = http_server
    code = f"""import concurrent.futures, http.client
from sslr_jax.video.network_isolation import disable_network
def send_request():
    connection = http.client.HTTPConnection({url.removeprefix("http://")!r})
    connection.request("GET", "/")
    connection.getresponse()
send_request()
disable_network()
print(type(concurrent.futures.ThreadPoolExecutor().submit(send_request).exception()).__name__)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "PermissionError"
    assert requests == ["/"]


@pytest.mark.skipif(sys.platform != "linux", reason="seccomp exists only on Linux")
def test_disable_network_denies_io_uring_and_x32_calls_and_allows_unix_sockets():
    """The arguments are invalid, so neither call could have an effect even if it were allowed."""
    code = """import ctypes, errno, socket
from sslr_jax.video.network_isolation import disable_network
disable_network()
socket.socket(socket.AF_UNIX).close()
for syscall_number in (425, 0x40000000 + 41):
    ctypes.CDLL(None, use_errno=True).syscall(syscall_number, -1, 0, 0)
    print(errno.errorcode[ctypes.get_errno()])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["EACCES"] * 2


def test_disable_network_requires_telemetry_free_release_on_windows(monkeypatch):
    monkeypatch.setattr(network_isolation, "sys", types.SimpleNamespace(platform="win32"))
    monkeypatch.setattr(metadata, "version", lambda _: "1.5.0")
    with pytest.raises(SslrError, match=r"MediaPipe 1\.5\.0 .*pip install mediapipe==0\.10\.33"):
        network_isolation.disable_network()


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_disable_network_raises_when_system_call_fails(monkeypatch, platform):
    libc = mock.Mock(**{"prctl.return_value": -1, "sandbox_init.return_value": -1})
    monkeypatch.setattr(network_isolation, "sys", types.SimpleNamespace(platform=platform))
    monkeypatch.setattr(network_isolation.ctypes, "CDLL", lambda _: libc)
    monkeypatch.setattr(metadata, "version", lambda _: "1.5.0")
    with mock.patch.dict(os.environ), pytest.raises(SslrError, match="cannot be kept off the network"):
        network_isolation.disable_network()
    if platform == "darwin":
        profile, flags, _ = libc.sandbox_init.call_args.args
        assert b"(deny network*)" in profile
        assert flags.value == 0  # not SANDBOX_NAMED
