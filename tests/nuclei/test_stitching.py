"""The whole tiled path, with a stand-in for the network that knows the true nuclei of drawn images."""

import zlib

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st
from skimage.measure import label

from gsnhv_jax import Segmenter
from gsnhv_jax.models import Architecture
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.engine import NucleiEngine
from gsnhv_jax.nuclei.postprocess import WatershedConfig
from tests.perfect import true_maps

GROUND = (240, 200, 230)


class TrueMaps(NucleiEngine):
    """Each dark patch is a nucleus. With `touching`, each of its shades of blue is one."""

    def __init__(self, *, touching=False, unsteady=False):
        super().__init__(NucleiDescription(Architecture(), (), halo=48))
        self.touching, self.unsteady, self.shapes = touching, unsteady, []

    def forward(self, rgb):
        raise NotImplementedError

    def __call__(self, rgb, *, tta=False):
        self.shapes.append(rgb.shape[:2])
        dark = rgb[..., 1] < 110
        labels = label(dark * rgb[..., 2] if self.touching else dark, connectivity=1).astype(np.int32)
        if self.unsteady:  # As a real network is: each window puts the same nucleus in a place of its own.
            shift = np.random.default_rng(zlib.crc32(rgb)).integers(-1, 2, 2)
            labels = np.roll(labels, shift, (0, 1))
        return true_maps(labels)

    def with_features(self, rgb, *, tta=False):
        return self(rgb), None


def draw(width, height, mpp, seed, *, longest_um=12, gap_um=3):
    """Ellipses of all sizes and directions, some over the border, that stay `gap_um` apart."""
    rng = np.random.default_rng(seed)
    labels, (y, x) = np.zeros((height, width), np.int32), np.indices((height, width), np.float32) * mpp
    for _ in range(2 + int(width * height * mpp**2 / 250)):
        long, short, angle = rng.uniform(2.5, longest_um / 2), rng.uniform(2, 3.5), rng.uniform(0, np.pi)
        dx, dy = x - rng.uniform(0, width * mpp), y - rng.uniform(0, height * mpp)
        along, across = dx * np.cos(angle) + dy * np.sin(angle), dy * np.cos(angle) - dx * np.sin(angle)
        if not labels[np.hypot(along / (long + gap_um), across / (short + gap_um)) < 1].any():
            labels[np.hypot(along / long, across / short) < 1] = labels.max() + 1
    return labels


def picture(labels):
    colours = np.array([GROUND, *((60, 20, 60 + index % 150) for index in range(labels.max()))], np.uint8)
    return colours[labels]


def assert_once_and_whole(true, nuclei, least_iou):
    table = np.zeros((true.max() + 1, len(nuclei) + 1))
    np.add.at(table, (true, nuclei.labels), 1)
    iou = (table / np.maximum(table.sum(0) + table.sum(1, keepdims=True) - table, 1))[1:, 1:]
    assert len(nuclei) == true.max() == np.count_nonzero(table.sum(0)[1:])
    assert (iou.max(axis=1, initial=0) >= least_iou).all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    size=st.tuples(st.integers(24, 500), st.integers(24, 500)),
    tile=st.integers(64, 300),
    mpp=st.sampled_from([0.25, 0.2527, 0.5]) | st.floats(0.1, 1),
    longest_um=st.sampled_from([12, 60]),
    seed=st.integers(0, 1000),
)
@example(size=(300, 300), tile=32, mpp=0.25, longest_um=40, seed=0)
def test_every_nucleus_comes_out_once_and_whole(size, tile, mpp, longest_um, seed):
    true = draw(*(int(side * 0.25 / mpp) for side in size), mpp, seed, longest_um=longest_um)
    segment = Segmenter(TrueMaps())
    nuclei = segment(picture(true), mpp, tile=tile)
    assert nuclei.labels.shape == true.shape
    assert_once_and_whole(true, nuclei, least_iou=1 if abs(mpp - 0.25) < 0.005 else 0.7)
    assert_once_and_whole(segment(picture(true), mpp).labels, nuclei, least_iou=0.99)


def test_nuclei_centred_exactly_on_seams_survive_tiles_that_disagree():
    true = np.zeros((560, 560), np.int32)
    for index, (row, column) in enumerate(np.ndindex(16, 16), start=1):
        cv2.circle(true, (48 + 32 * column, 48 + 32 * row), 10, index, -1)
    assert_once_and_whole(
        true, Segmenter(TrueMaps(unsteady=True))(picture(true), 0.25, tile=64), least_iou=0.75
    )


def test_touching_nuclei_stay_apart_and_unbroken_when_tiles_disagree():
    true = np.pad(np.arange(1, 101).reshape(10, 10).repeat(30, 0).repeat(30, 1), 5).astype(np.int32)
    nuclei = Segmenter(TrueMaps(touching=True, unsteady=True))(picture(true), 0.25, tile=64)
    assert_once_and_whole(true, nuclei, least_iou=0.7)
    outlines = shapely.from_wkb(nuclei.to_arrow()["geometry"].to_pylist())
    assert shapely.area(outlines).sum() == shapely.union_all(outlines).area == np.count_nonzero(nuclei.labels)
    assert label(nuclei.labels, connectivity=1).max() == 100


def test_a_nucleus_larger_than_a_tile_is_whole():
    true = cv2.ellipse(np.zeros((500, 500), np.int32), ((250, 240), (400, 150), 35), 1, -1)
    assert_once_and_whole(true, Segmenter(TrueMaps())(picture(true), 0.25, tile=128), least_iou=1)


def test_more_nuclei_than_sixteen_bits_hold():
    true = np.zeros((1300, 1300), np.int32)
    true.reshape(260, 5, 260, 5)[:, :3, :, :3] = np.arange(1, 260**2 + 1).reshape(260, 1, 260, 1)
    network = TrueMaps()
    network.watershed = WatershedConfig(0.5, 0.1, 0.1, edge_weight=0, min_area_um2=0, min_marker_um2=0)
    nuclei = Segmenter(network)(picture(true), 0.25)
    np.testing.assert_array_equal(np.bincount(nuclei.labels.ravel())[1:], np.full(260**2, 9))


@pytest.mark.parametrize("mpp", [0.12, 0.25, 0.5])
def test_rows_labels_and_centroids_agree_in_the_input_s_pixels(mpp):
    true = draw(int(100 / mpp), int(70 / mpp), mpp, seed=1)
    nuclei = Segmenter(TrueMaps())(picture(true), mpp, tile=96)
    table = nuclei.to_arrow()
    pixels = np.bincount(nuclei.labels.ravel())[1:]
    y, x = (
        np.bincount(nuclei.labels.ravel(), axis.ravel() + 0.5)[1:] / pixels for axis in np.indices(true.shape)
    )
    np.testing.assert_allclose(nuclei.centroids, np.column_stack([x, y]), atol=0.3)
    np.testing.assert_allclose(nuclei.centroids, np.column_stack([table["x"], table["y"]]))
    np.testing.assert_allclose(table["area_um2"], pixels * mpp**2, rtol=0.06)


def test_glass_costs_no_call_of_the_network():
    rgb = np.full((3000, 3000, 3), 245, np.uint8)
    cv2.circle(rgb, (1500, 1500), 14, (60, 20, 100), -1)
    network = TrueMaps()
    assert len(Segmenter(network)(rgb, 0.25)) == 1
    assert network.shapes == [(256, 256)]


def test_tiles_that_the_tissue_has_quartered_give_each_nucleus_once(monkeypatch):
    monkeypatch.setattr("gsnhv_jax.nuclei.engine.WINDOWS", (256, 384, 640))
    monkeypatch.setattr("gsnhv_jax.tiling.grid._PIXELS_A_PROGRAM", 0)
    true = np.zeros((1150, 1150), np.int32)
    for index, at in enumerate((20, 60, 540, 576, 612, 1090, 1130), start=1):
        cv2.circle(true, (at, at), 14, index, -1)
    network, rgb = TrueMaps(), picture(true)
    rgb[true == 0] = 245
    assert_once_and_whole(true, Segmenter(network)(rgb, 0.25), least_iou=1)
    assert len(network.shapes) > 4 and set(network.shapes) == {(256, 256)}  # The grid is 2 × 2 of 640.


@pytest.mark.parametrize(("shape", "mpp"), [((1, 1), 0.25), ((1, 700), 0.05), ((3, 2), 2)])
def test_tiny_images_work(shape, mpp):
    nuclei = Segmenter(TrueMaps())(np.full((*shape, 3), GROUND, np.uint8), mpp)
    assert (nuclei.labels.shape, len(nuclei), len(nuclei.to_arrow())) == (shape, 0, 0)
