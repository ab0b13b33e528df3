"""A cohort with nuclei and mitoses at known places, written by the jobs with their searches replaced."""

import shutil
import threading

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import gsnhv_jax
from gsnhv_jax.formats.geoparquet import write_geoparquet
from gsnhv_jax.jobs.mitoses import MitosesJob
from gsnhv_jax.jobs.nuclei import SegmentJob
from gsnhv_jax.nuclei.measure import measure_nuclei
from gsnhv_jax.results.mitoses import candidate_table
from gsnhv_jax.viewer.server import Viewer

SIDE, MPP, STEP = 1536, 1.5, 32
# Two lie within a hot spot of 2 mm², a likelier one lies far off, and the last is under the threshold.
CANDIDATES = np.array([[1410.0, 1410, 0.95], [130, 130, 0.9], [258, 130, 0.8], [194, 258, 0.2]])


def squares():
    """Nuclei of 8 × 8 pixels, centred on 16, 48, 80 and so on both ways."""
    cell, inside = np.arange(SIDE) // STEP, abs(np.arange(SIDE) % STEP - 15.5) < 4
    labels = (cell[:, None] * (SIDE // STEP) + cell + 1) * (inside[:, None] & inside)
    return labels.astype(np.int32), np.uint8([[225, 140, 190], [90, 40, 130]])[(labels > 0).astype(int)]


def find_nuclei(job, slide, area, folder, progress):
    """Classes alternate by column. Embeddings say whether a row is even or odd."""
    labels, rgb = squares()
    row, column = np.divmod(np.arange(labels.max()), SIDE // STEP)
    probabilities = 0.1 + 0.7 * np.eye(3, dtype=np.float32)[column % 2]
    table = measure_nuclei(labels, rgb, probabilities, class_names=job.loaded.class_names, mpp=MPP)
    embeddings = np.zeros((len(table), job.loaded.feature_count), np.float32)
    embeddings[:, 0] = row % 2 - 0.5
    embeddings[(row == 7) & (column == 8), 0] = 0.01  # At 272, 240.
    folder.start()
    with folder.writing("nuclei.parquet") as path:
        write_geoparquet(path, [table], table.schema)
    with folder.writing("embeddings.npy") as path:
        np.save(path, embeddings)
    return {}


def find_mitoses(job, slide, area, folder, progress):
    folder.start()
    with folder.writing("mitoses.parquet") as path:
        pq.write_table(candidate_table(CANDIDATES[:, :2], CANDIDATES[:, 2], SIDE), path)
    return {"threshold": 0.5}


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewed")
    for name, rgb in {"a": squares()[1], "b <i>&": squares()[1] + 1}.items():
        Image.fromarray(rgb).save(folder / f"{name}.bmp")
    options = {"mpp": MPP, "any_stain": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SegmentJob, "search", find_nuclei)
        patch.setattr(MitosesJob, "search", find_mitoses)
        gsnhv_jax.segment(sorted(folder.glob("*.bmp")), folder / "out", formats=["embeddings"], **options)
        gsnhv_jax.detect_mitoses([folder / "a.bmp"], folder / "out", threshold=0.5, **options)
    return folder


@pytest.fixture
def results(made, tmp_path):
    return shutil.copytree(made / "out", tmp_path / "out")


@pytest.fixture
def serve():
    """Starts a viewer. Its `finish` stops it, and waits for its files."""
    started = []

    def start(folder):
        viewer = Viewer(folder)
        thread = threading.Thread(target=viewer.run)
        viewer.finish = lambda: (viewer.stop(), thread.join())
        thread.start()
        started.append(viewer)
        return viewer

    yield start
    for viewer in started:
        viewer.finish()
