"""Time and memory of `gsnhv view` on a slide with a million nuclei, in Chromium. Needs Linux.

    python benchmarks/viewer.py [--stored true]

The slide repeats 512 × 512 pixels of the bundled sample at 40x, as a JPEG pyramid, and its nuclei are those
that the default model finds there. The files take 0.6 GB, and stored embeddings 1 GB more. Each click is on
a new place, as soon as that is drawn, so it competes with the reading of the view.
"""

import itertools
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import tifffile
from jsonargparse import auto_cli
from playwright.sync_api import Page, sync_playwright

import gsnhv_jax
from gsnhv_jax.atomic import write_json
from gsnhv_jax.formats.geoparquet import write_geoparquet
from gsnhv_jax.formats.names import FILE_NAMES, NUCLEI_FILES, TEACHING_CLICKS
from gsnhv_jax.formats.overlay import encode_image
from gsnhv_jax.geometry.wkb import Rings, encode_rings, outer_rings
from gsnhv_jax.jobs.nuclei_files import write_embeddings
from gsnhv_jax.results.analysed import AnalysedSlide
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.results.stored import write_area
from gsnhv_jax.tiling.tissue_area import Tissue

SIDE, MPP = 512, 0.25
# Whether all is drawn: there is one layer of nuclei, and no tile or picture is on its way.
IS_DRAWN = """() => document.querySelectorAll('.nuclei').length == 1
    && document.querySelector('.nuclei img, .density') && document.querySelector('.tissue img')
    && !document.querySelector('.leaflet-tile:not(.leaflet-tile-loaded)')
    && [...document.images].every((image) => image.complete)"""
CLICKS = "[...document.querySelectorAll('#taught-classes small')].reduce((n, e) => n + +e.innerText, 0)"
GO = "async ([x, y, zoom]) => void (await import('./map.js')).map.setView([y, x], zoom, { animate: false })"


def main(nuclei: int = 1_000_000, folder: Path | None = None, views: int = 5, stored: bool = False) -> None:
    """Print the time to each view in a window of 1600 × 1000, the CPU time behind it, and the memory.

    Args:
        nuclei: At least this many are on the slide.
        folder: Keeps the slide and its results for the next run.
        views: How many places to jump to at each zoom.
        stored: Give the results their embeddings, as `--formats embeddings` does.
    """
    with tempfile.TemporaryDirectory() as temporary, sync_playwright() as playwright:
        results = (folder or Path(temporary)) / ("stored" if stored else "slide")
        if not results.exists():
            make_slide(results, nuclei, stored)
        (results / TEACHING_CLICKS).unlink(missing_ok=True)
        found = gsnhv_jax.load_nuclei(results)
        print(f"{len(found):,} nuclei on {found.slide}")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        command = [Path(sys.executable).with_name("gsnhv"), "view", results, "--no-browser"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as server:
            try:
                measure(page, server, found, views)
            finally:
                server.terminate()


def measure(page: Page, server: subprocess.Popen, found: Nuclei, views: int) -> None:
    session = page.context.browser.new_browser_cdp_session()

    def clocks() -> np.ndarray:
        browser = sum(each["cpuTime"] for each in session.send("SystemInfo.getProcessInfo")["processInfo"])
        return np.array([time.perf_counter(), cpu_seconds(server.pid), browser])

    def timed(what: str, *actions: Callable[[], object], before: Callable[[], object] = lambda: None) -> None:
        times = []
        for action in actions:
            before()
            start = clocks()
            action()
            page.wait_for_function(IS_DRAWN, polling=10)
            times.append(clocks() - start)
        (wall, cpu, browser), slowest = np.median(times, axis=0), np.max(times, axis=0)[0]
        peak = int(Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
        print(
            f"{what:>28}: {wall:.2f} s (slowest {slowest:.2f}); CPU of the server {cpu:.2f} s and of "
            f"the browser {browser:.2f} s; server's peak {peak:.0f} MB"
        )

    timed("first view, from the command", lambda: page.goto(server.stdout.readline()))
    rng = np.random.default_rng(0)

    def somewhere(zoom: int) -> Callable[[], object]:
        return lambda: page.evaluate(GO, [*rng.uniform(0.15, 0.85, 2) * found.slide.size, zoom])

    for zoom, shown in ((-4, "density"), (-3, "dots"), (-2, "dots"), (-1, "outlines"), (0, "outlines")):
        timed(f"{40 * 2**zoom:g}x, {shown}", *[somewhere(zoom)] * views)

    def open_teaching() -> None:
        with page.expect_response("**/study?*", timeout=120_000):
            page.get_by_role("tab", name="Teach").click()

    timed("the Teach tab, until usable", open_teaching)
    for name in ("one", "two"):
        page.get_by_label("Name a class").fill(name)
        page.keyboard.press("Enter")
        page.get_by_role("radio", name=name).wait_for()
    clicks = itertools.count(1)

    def arrive(zoom: int) -> None:
        page.evaluate(GO, [*found.centroids[rng.integers(len(found))], zoom])
        page.get_by_role("radio").nth(rng.integers(2)).check()
        page.wait_for_function(IS_DRAWN)

    def click() -> None:
        page.mouse.click(960, 500)
        page.wait_for_function(f"() => {CLICKS} == {next(clicks)}", polling=10)

    def all_read() -> None:
        with page.expect_response(lambda r: "/study?" in r.url and r.json()["isDone"], timeout=120_000):
            somewhere(zoom)()

    for zoom in (0, -1, -2):
        timed(f"a click at {40 * 2**zoom:g}x, recoloured", *[click] * views, before=partial(arrive, zoom))
    for zoom in (0, -1):
        timed(f"{40 * 2**zoom:g}x, all of it taught", all_read)
    timed("5x, taught", *[somewhere(-3)] * views)


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def make_slide(results: Path, count: int, stored: bool) -> None:
    """Write the pyramid beside `results`, and in it what `segment` would."""
    rgb = cv2.resize(gsnhv_jax.sample_image()[:256, :256], (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    gsnhv_jax.tune_process()
    found = gsnhv_jax.Segmenter.load()(rgb, MPP)
    across = math.ceil(math.sqrt(count / len(found)))
    results.mkdir(parents=True)
    path, size = results.with_suffix(".tif").absolute(), (across * SIDE,) * 2
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for factor in (1, 4, 16, 64):
            tile = np.tile(
                cv2.resize(rgb, (SIDE // factor,) * 2, interpolation=cv2.INTER_AREA), (factor, factor, 1)
            )
            tiles = itertools.repeat(encode_image(tile, ".jpg"), math.ceil(across / factor) ** 2)
            tiff.write(
                tiles,
                shape=(size[0] // factor, size[0] // factor, 3),
                dtype=np.uint8,
                tile=(SIDE, SIDE),
                compression="jpeg",
                subfiletype=int(factor > 1),
                resolution=(1e4 / MPP / factor,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )

    table = found.to_arrow().drop_columns("id")
    points, offsets = outer_rings(table["geometry"].combine_chunks())

    def tables() -> Iterator[pa.Table]:
        for y, x in itertools.product(range(0, size[0], SIDE), repeat=2):
            moved = {"x": found.centroids[:, 0] + x, "y": found.centroids[:, 1] + y}
            moved["geometry"] = encode_rings(Rings(points + np.array([x, y]), offsets))
            yield pa.table({name: moved.get(name, table[name]) for name in table.column_names})

    write_geoparquet(results / NUCLEI_FILES.table, tables(), table.schema)
    if stored:
        shape = (across**2 * len(found), found.embeddings.shape[1])
        write_embeddings(results / FILE_NAMES["embeddings"], [found.embeddings.tobytes()] * across**2, shape)
    whole = np.ones((size[0] // 32,) * 2, bool)
    thumbnail = np.tile(cv2.resize(rgb, (8, 8), interpolation=cv2.INTER_AREA), (across, across, 1))
    area_mm2, tissue = (size[0] * MPP / 1000) ** 2, Tissue(whole, 32, size, MPP)
    record = AnalysedSlide(
        path.name,
        size,
        MPP,
        area_mm2,
        thumbnail,
        found.slide.read,
        whole,
        tissue,
        provenance=found.slide.provenance,
        path=path,
    )
    write_area(results / NUCLEI_FILES.area, record)
    write_json(
        results / NUCLEI_FILES.summary,
        Nuclei(results / NUCLEI_FILES.table, found.class_names, record).summary(),
    )


if __name__ == "__main__":
    auto_cli(main)
