import io
import json
import time

import numpy as np
import pandas
import pytest
from PIL import Image
from playwright.sync_api import expect

from gsnhv_jax import load_mitoses, load_nuclei
from gsnhv_jax.classes import class_colours
from gsnhv_jax.formats.annotations import read_points
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.taught import head_of

PATIENCE_S = 120
expect.set_options(timeout=1000 * PATIENCE_S)
MAP = "(await import('./map.js')).map"


@pytest.fixture
def tab(browser):
    """Opens a viewer's page, which must raise no error and ask no other server."""
    context, faults = browser.new_context(viewport={"width": 900, "height": 640}), []
    context.set_default_timeout(1000 * PATIENCE_S)

    def open_tab(viewer):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda r: r.url.startswith((viewer.url, "data:")) or faults.append(r.url))
        page.goto(viewer.url)
        expect(page.locator("#classes label")).to_have_count(3)
        return page

    yield open_tab
    context.close()
    assert faults == []


def go(page, x, y, zoom):
    page.evaluate(f"async () => void {MAP}.setView([{y}, {x}], {zoom}, {{animate: false}})")


def on_screen(page, x, y):
    point = page.evaluate(f"async () => {MAP}.latLngToContainerPoint([{y}, {x}])")
    return point["x"] + page.locator("#map").bounding_box()["x"], point["y"]


def click(page, x, y):
    page.mouse.click(*on_screen(page, x, y))


def wait_for_colour(page, x, y, colour, *, shown=True):
    """Until the screen has this colour within two pixels of a place on the slide, or no longer has."""
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        left, top = on_screen(page, x, y)
        shot = page.screenshot(clip={"x": left - 2, "y": top - 2, "width": 4, "height": 4})
        pixels = np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), int)
        if (np.abs(pixels - colour).max(axis=-1) < 30).any() == shown:
            return
        page.wait_for_timeout(100)
    pytest.fail(f"{colour} at {x}, {y} is {'not ' * shown}there")


def test_looking(tab, serve, results):
    page, names = tab(serve(results)), load_nuclei(results / "a").class_names
    colours = class_colours(names)
    go(page, 768, 768, -2)
    expect(page.locator("#legend")).to_be_visible()
    assert 434 <= int(page.locator("#legend-top").inner_text()) < 600  # The peak of one in 48 × 48 µm.
    go(page, 768, 768, 0)
    wait_for_colour(page, 784, 784, colours[0])
    expect(page.locator("#legend")).to_be_hidden()
    expect(page.locator("#scale")).to_have_text("200 µm")
    assert page.locator("#scale div").bounding_box()["width"] == pytest.approx(200 / 1.5, abs=0.1)

    go(page, 768, 768, 3)
    wait_for_colour(page, 784, 784, (90, 40, 130))
    wait_for_colour(page, 780, 784, colours[0])
    page.get_by_role("checkbox", name=names[0]).uncheck()
    wait_for_colour(page, 780, 784, colours[0], shown=False)
    wait_for_colour(page, 756, 784, colours[1])
    click(page, 753, 785)
    expect(page.locator("#nucleus h3")).to_have_text(names[1])
    expect(page.locator("#nucleus")).to_contain_text("80%")
    expect(page.locator("#nucleus")).to_contain_text("Area144.0 µm²")

    page.get_by_role("button", name="Next").click()
    expect(page).to_have_title("b <i>&.bmp")


def test_reviewing_in_two_tabs(tab, serve, results):
    viewer = serve(results)
    page, other = tab(viewer), tab(viewer)
    for each in (other, page):
        each.get_by_role("tab", name="Mitoses").click()
        expect(each.locator("#candidate-note")).to_have_text("Score 0.90 · in the hot spot")

    def counts(page, in_hotspot, in_all):
        expect(page.locator(".figures b")).to_have_text([str(in_hotspot), str(in_all)])

    counts(page, 2, 3)
    page.keyboard.press("a")
    page.keyboard.press("r")
    counts(page, 1, 2)
    page.keyboard.press("z")
    counts(page, 2, 3)
    page.keyboard.press("a")
    page.get_by_role("button", name="lower scores").click()
    expect(page.locator("#candidate-note")).to_have_text("Score 0.20 · not counted · in the hot spot")
    page.keyboard.press("a")
    expect(page.locator("#candidate-note")).to_have_text("Score 0.95")
    page.keyboard.press("r")
    expect(page.locator("#reviewed")).to_have_text("4 of 4 reviewed")

    counts(other, 3, 3)
    click(other, 160, 160)
    counts(other, 4, 4)
    counts(page, 4, 4)
    assert sorted(load_mitoses(results / "a").points[:, 0].round()) == [130, 160, 194, 258]
    viewer.finish()
    assert json.loads((results / "a/mitoses.json").read_text())["hotspot_count"] == 4
    assert len(pandas.read_csv(results / "a/mitoses.csv")) == 4


def test_teaching(tab, serve, results):
    page, names = tab(serve(results)), ("odd <img src=x>", "even")
    colours = class_colours(names)
    page.get_by_role("tab", name="Teach").click()
    go(page, 240, 240, 2)
    for name, y in zip(names, (240, 272), strict=True):
        page.get_by_label("Name a class").fill(name)
        page.keyboard.press("Enter")
        expect(page.get_by_role("radio", name=name)).to_be_checked()
        click(page, 209, y + 1)
    wait_for_colour(page, 236, 240, colours[0])
    wait_for_colour(page, 236, 208, colours[1])

    page.locator("#doubt").get_by_role("button", name=names[0]).hover()
    page.mouse.down()  # The view is studied again while the button is held.
    page.evaluate("async () => (await import('./teach.js')).moved()")
    page.mouse.up()
    click(page, 240, 208)
    expect(page.locator("#taught-classes small")).to_have_text(["2", "2"])
    page.keyboard.press("z")
    expect(page.locator("#taught-classes small")).to_have_text(["2", "1"])
    xy, classes = read_points(results / "a/teaching-clicks.geojson")
    assert (xy.tolist(), list(classes)) == ([[208, 240], [208, 272], [272, 240]], [*names, names[0]])

    page.get_by_role("button", name="Save the model").click()
    expect(page.locator("#saved")).to_contain_text("taught.safetensors")
    head, nuclei = head_of(NucleiNetwork.load(results / "taught.safetensors")), load_nuclei(results / "a")
    assert head.class_names == names
    rows = nuclei.within((0, 0, 200, 1536))
    is_even = nuclei.centroids[rows, 1] // 32 % 2 == 0
    np.testing.assert_array_equal(head.probabilities(nuclei.embeddings[rows]).argmax(axis=1), is_even)

    page.get_by_role("button", name="Next").click()  # The other slide follows the same clicks.
    expect(page).to_have_title("b <i>&.bmp")
    go(page, 240, 240, 2)
    wait_for_colour(page, 236, 208, colours[1])
