import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from gsnhv_jax import InputError, sample_image, segment
from gsnhv_jax.jobs import cohort, workers
from gsnhv_jax.jobs.cohort import Outcome
from gsnhv_jax.slides.inputs import Source


def test_workers_give_what_one_process_gives_and_name_a_broken_file(tmp_path, monkeypatch):
    (tiles := tmp_path / "tiles").mkdir()
    for number in range(3):
        Image.fromarray(sample_image()[:100, 100 * number :][:, :100]).save(tiles / f"{number}.png")
    alone = segment(tiles, tmp_path / "alone", mpp=0.5)
    (tiles / "broken.png").write_bytes(b"\x89PNG")
    monkeypatch.setattr(cohort, "core_count", lambda: 2)
    monkeypatch.setattr(cohort, "_IMAGES_A_WORKER", 1)
    monkeypatch.delattr(cohort, "side_by_side")
    told = []
    with pytest.raises(InputError, match="1 of 4"):
        segment(tiles, tmp_path / "shared", mpp=0.5, on_outcome=told.append)
    assert [one.summary["count"] for one in told[:3]] == pytest.approx([one["count"] for one in alone], abs=1)
    assert "broken.png" in told[3].error
    assert len((tmp_path / "shared/cohort.csv").read_text().splitlines()) == 4


def test_a_worker_of_the_callers_own_pool_does_the_images_itself(monkeypatch):
    monkeypatch.setattr(cohort, "core_count", lambda: 2)
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)

    def job(source, progress):
        return Outcome(source, {"process": os.getpid()})

    sources = [Source(Path("a"), (), "a")] * 128
    assert {one.summary["process"] for one in cohort._small_images(job, sources, job)} == {os.getpid()}


def test_if_a_worker_is_killed_this_process_does_the_rest():
    parent = os.getpid()

    def job(source, progress):
        if os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return Outcome(source, {})

    sources = [Source(Path(name), (), name) for name in "abc"]
    assert [outcome.source for outcome in workers.run_in_workers(job, sources, 1)] == sources


def test_workers_end_when_their_parent_is_killed():
    script = """
import os, pathlib, time
from gsnhv_jax.jobs.workers import run_in_workers
from gsnhv_jax.slides.inputs import Source

def job(source, progress):
    os.kill(os.getppid(), 9)
    time.sleep(1000)

list(run_in_workers(job, [Source(pathlib.Path("a"), (), "a")], 1))
"""
    # The output's pipe closes only once the worker has ended too.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300, check=False)
    assert done.returncode == -signal.SIGKILL
