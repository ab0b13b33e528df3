import multiprocessing
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from gsnhv_jax.errors import InputError
from gsnhv_jax.training import batches
from gsnhv_jax.training.feeders import feeders

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux feeds from processes")


def stamped(step):
    if step == 13:
        raise InputError("image.png: unreadable")
    return {"step": np.full(3, step), "process": np.array([os.getpid()])}


def test_an_accelerator_gets_the_batches_that_a_cpu_gets(monkeypatch):
    task = SimpleNamespace(
        example=lambda rng: {"x": rng.random((2, 3), np.float32), "is": rng.random() < 0.5}
    )

    def drawn():
        stream = batches.batches(task, batches.data_mesh(6, 3), range(2, 12), batch_size=6, parts=3, seed=1)
        return jax.device_get(list(stream))

    by_threads = drawn()
    monkeypatch.setattr(batches, "on_accelerator", lambda: True)
    monkeypatch.setattr(batches, "made_ahead", None)
    jax.tree.map(np.testing.assert_array_equal, drawn(), by_threads)
    assert by_threads[0][2]["x"][1, 0, 0] == np.random.default_rng([1, 2, 5]).random(dtype=np.float32)


def test_batches_come_from_other_processes_which_end_with_the_block():
    with feeders(stamped, stamped(0), 2) as made:
        results = [made(step) for step in range(4)]
    assert [result["step"][0] for result in results] == [0, 1, 2, 3]
    processes = {result["process"][0] for result in results}
    assert len(processes - {os.getpid()}) == 2
    assert not processes & {child.pid for child in multiprocessing.active_children()}


def test_an_error_reaches_the_caller_as_itself():
    with feeders(stamped, stamped(0), 1) as made, pytest.raises(InputError, match="unreadable"):
        made(13)


@pytest.mark.parametrize(("name", "survives"), [("SIGTERM", True), ("SIGINT", True), ("SIGKILL", False)])
def test_a_signal_to_a_feeder_loses_no_batch(name, survives):
    with feeders(stamped, stamped(0), 1) as made:
        os.kill(feeder := made(1)["process"][0], getattr(signal, name))
        after = made(2)
    assert after["step"][0] == 2 and (after["process"][0] == feeder) == survives


def test_feeders_end_when_the_run_is_killed():
    script = """
import os, numpy
from gsnhv_jax.training.feeders import feeders
with feeders(lambda step: {}, {}, 3):
    os.kill(os.getpid(), 9)
"""
    # The output ends only when the last process that holds it has.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300).returncode == -9
