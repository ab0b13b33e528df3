"""Makes the README's picture of the viewer, on the bundled sample. Needs Chromium on the PATH.

python benchmarks/screenshot.py
"""

import io
import shutil
import tempfile
import threading
from pathlib import Path

from jsonargparse import auto_cli
from PIL import Image
from playwright.sync_api import sync_playwright

import gsnhv_jax
from gsnhv_jax.viewer.server import Viewer

WIDTH, HEIGHT, SIDEBAR, ZOOM = 1400, 710, 320, 1.25


def main(out: Path = Path("docs/viewer.jpg")) -> None:
    """Segment the sample, fill the window with it, and click its largest nucleus near the middle.

    Args:
        out: The picture.
    """
    gsnhv_jax.tune_process()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        Image.fromarray(gsnhv_jax.sample_image()).save(f"{folder}/sample.png")
        gsnhv_jax.segment(f"{folder}/sample.png", folder, mpp=0.5, formats=[])
        nuclei = gsnhv_jax.load_nuclei(f"{folder}/sample")
        middle = nuclei.within((170, 90, 330, 210))
        x, y = nuclei.centroids[middle[nuclei.column("area_um2")[middle].argmax()]]
        viewer = Viewer(folder)
        threading.Thread(target=viewer.run, daemon=True).start()

        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}, device_scale_factor=1.5)
        page.goto(viewer.url)
        page.locator("#classes label").first.wait_for()
        page.evaluate(f"async () => void (await import('./map.js')).map.setZoom({ZOOM}, {{animate: false}})")
        width, height = nuclei.slide.size
        page.mouse.click(
            (WIDTH + SIDEBAR) / 2 + 2**ZOOM * (x - width / 2), HEIGHT / 2 + 2**ZOOM * (y - height / 2)
        )
        page.locator("#nucleus h3").wait_for()
        page.locator(".leaflet-tile:not(.leaflet-tile-loaded)").first.wait_for(state="detached")
        picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
        picture.resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS).save(out, quality=85, optimize=True)
        viewer.stop()


if __name__ == "__main__":
    auto_cli(main)
