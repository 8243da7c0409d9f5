"""Tests run on two CPU devices with strict rank promotion. Three environment variables locate the real data."""

import functools
import gc
import http.server
import os
import shutil
import threading
from pathlib import Path

import jax
import pytest
from filelock import FileLock
from hypothesis import settings as hypothesis_settings
from playwright.sync_api import sync_playwright
from selenium import webdriver

from sslr_jax import Recognizer, load_settings, runtime, train
from sslr_jax.data.sources import synthetic
from tests.helpers import MUON_OVERRIDES, TINY_SETTINGS, enable_xla_optimization, unregister_plugins

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test module imports ONNX Runtime
# The models here are tiny, so optimising their programs would take far longer than running them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1")
gc.set_threshold(100_000)  # tracing creates many objects and few cycles
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis_settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
hypothesis_settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("SSLR_TEST_SLOW"):
        pytest.skip("set SSLR_TEST_SLOW=1 to run the slow tests")


@pytest.fixture(scope="session", autouse=True)
def shared_directory(tmp_path_factory):
    """A directory that all xdist processes share, so that each model is compiled and trained once."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    os.environ["SSLR_CACHE"] = str(directory / "cache")
    runtime.tune_process()
    return directory


@pytest.fixture
def isolated_registries():
    """Removes the plug-ins that a test registers, which would switch off the caches of programs for later tests."""
    yield
    unregister_plugins()


def _train_once(settings, parent_directory):
    """Trains unless another process has done so, and returns the run directory."""
    parent_directory.mkdir(exist_ok=True)
    with FileLock(parent_directory / "lock"):
        train(settings, parent_directory / "run")
    return parent_directory / "run"


def _get_path_or_skip(variable):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to run this on real data")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory that contains wlasl100, wlasl2000, include50 and karsl6."""
    return _get_path_or_skip("SSLR_TEST_DATA")


@pytest.fixture(scope="session")
def samples_directory():
    """The directory that contains `formats` and `indexes`."""
    return _get_path_or_skip("SSLR_TEST_SAMPLES")


@pytest.fixture(scope="session")
def landmarker():
    """The path of a `holistic_landmarker.task`."""
    return _get_path_or_skip("SSLR_TEST_LANDMARKER")


@pytest.fixture(scope="session")
def tiny_run(shared_directory):
    """A finished run of `TINY_SETTINGS`, with pseudo-label cycles. Tests must not change it."""
    return _train_once(TINY_SETTINGS, shared_directory / "tiny")


@pytest.fixture(scope="session")
def muon_run(shared_directory):
    """As `tiny_run`, with the default optimiser and no cycles."""
    return _train_once(TINY_SETTINGS.updated(MUON_OVERRIDES), shared_directory / "muon")


@pytest.fixture(scope="session")
def wlasl_run(real_data_directory, shared_directory):
    """A short run of the default recipe on 30 glosses of real signing."""
    overrides = {
        "data.path": str(real_data_directory / "wlasl100/manifest.csv"),
        "data.num_classes": 30,
        "train.steps": 300,
    }
    with enable_xla_optimization():
        return _train_once(load_settings("wlasl", overrides), shared_directory / "wlasl")


@pytest.fixture(scope="session")
def spotting_model(shared_directory):
    """A model file that is taught the synthetic signs 0 to 3 as `guess-0` to `guess-3`."""
    path = shared_directory / "spotting.safetensors"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            Recognizer.load("base").teach({f"guess-{n}": synthetic.generate_clip(n, 0) for n in range(4)}).save(path)
    return path


@pytest.fixture
def http_server(tmp_path, monkeypatch):
    """Serves a directory on loopback, with an empty cache. Yields it, its URL, and the list of requested paths."""
    directory = tmp_path / "served"
    directory.mkdir()
    requested_paths = []
    monkeypatch.setenv("SSLR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requested_paths.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield directory, f"http://127.0.0.1:{server.server_port}", requested_paths
        server.shutdown()


@pytest.fixture
def open_page():
    """Yields a function that opens a file in Chromium. The page must raise no error and request no other file."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    url_prefixes, errors = [], []

    def open_file(path, init_script=""):
        page = browser.new_page()
        page.on("request", lambda request: request.url == path.as_uri() or url_prefixes.append(request.url[:5]))
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(init_script)
        page.goto(path.as_uri())
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield open_file
    assert errors == []
    assert set(url_prefixes) <= {"data:"}


@pytest.fixture
def firefox(tmp_path):
    """A Selenium driver, since Playwright supports only its patched Firefox. Downloads go to `tmp_path`."""
    if not (shutil.which("firefox") and shutil.which("geckodriver")):
        pytest.skip("needs firefox and geckodriver on the PATH")
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.preferences.update({"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)})
    with webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver"))) as driver:
        yield driver
