"""Tests the browser example, with a fake camera that plays a real video. Everything is served from loopback."""

import os
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from sslr_jax import Recognizer, export_onnx
from sslr_jax.data.sources.manifest import read_manifest

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples/browser"
IS_DARK_SCRIPT = """() => {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.drawImage(document.querySelector("video"), 0, 0, 1, 1);
    return Math.max(...context.getImageData(0, 0, 1, 1).data.slice(0, 3)) < 5;
}"""


def write_camera_file(video_path, output_path):
    """Writes the video at 25 frames per second, after two seconds of black. Chromium plays it in a loop."""
    with av.open(video_path) as source, av.open(output_path, "w") as camera:
        images = [frame.to_ndarray(format="rgb24") for frame in source.decode(video=0)]
        stream = camera.add_stream("rawvideo", 25, pix_fmt="yuv420p")
        stream.cctx.height, stream.cctx.width = images[0].shape[:2]
        for image in [np.zeros_like(images[0])] * 50 + images:
            camera.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.skipif(not (EXAMPLE_DIRECTORY / "node_modules").exists(), reason="run `npm install` in examples/browser")
@pytest.mark.slow
def test_page_matches_predict_and_blocks_other_origins(real_data_directory, landmarker, http_server):
    site_directory, url, requested_paths = http_server
    for path in [
        *EXAMPLE_DIRECTORY.glob("*.js"),
        EXAMPLE_DIRECTORY / "index.html",
        EXAMPLE_DIRECTORY / "node_modules",
        landmarker,
    ]:
        (site_directory / path.name).symlink_to(path)
    references = read_manifest(real_data_directory / "karsl6/manifest.csv").entries
    examples = {
        f"<b>{reference.gloss}": reference.path
        for reference in references
        if reference.split == "train" and reference.signer == "01"
    }
    recognizer = Recognizer.load("base", landmarker=str(landmarker)).teach(examples)
    export_onnx(recognizer, site_directory / "model.onnx", fps=25)
    video = read_manifest(real_data_directory / "karsl6/videos.csv").entries[0]
    write_camera_file(video.path, camera_path := site_directory / "camera.y4m")
    assert (expected_gloss := recognizer.predict(video.path).gloss) == f"<b>{video.gloss}"

    fake_camera_flags = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        "--enable-unsafe-swiftshader",
    ]
    with sync_playwright() as playwright:
        browser_flags = [*fake_camera_flags, f"--use-file-for-fake-video-capture={camera_path}"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=browser_flags).new_page()
        page.goto(url)
        expect(page.locator("#answer")).to_have_text("Ready.", timeout=120_000)

        def wait_for_video(*, is_dark):
            while page.evaluate(IS_DARK_SCRIPT) != is_dark:
                page.wait_for_timeout(10)

        wait_for_video(is_dark=False)
        wait_for_video(is_dark=True)
        page.wait_for_timeout(1500)
        page.keyboard.down("Space")
        wait_for_video(is_dark=False)
        wait_for_video(is_dark=True)
        page.keyboard.up("Space")
        expect(page.locator("li")).to_have_count(3, timeout=120_000)
        if screenshot_path := os.environ.get("SSLR_TEST_SCREENSHOT"):
            wait_for_video(is_dark=False)
            page.screenshot(path=screenshot_path)
        assert page.locator("#answer").text_content() == expected_gloss

        # Under another host name, the same loopback server is another origin.
        other_origin_url = url.replace("127.0.0.1", "localhost") + "/report"
        assert (
            page.evaluate("url => fetch(url, {mode: 'no-cors'}).then(() => 'sent', () => 'blocked')", other_origin_url)
            == "blocked"
        )
    assert "/report" not in requested_paths
