import socket

import pytest

from gsnhv_jax.training.hosts import bind_address, slurm_gpus


@pytest.mark.parametrize(
    ("host", "address", "alone"),
    [
        ("node1", "127.0.1.1", False),
        ("node1", "192.0.2.1", True),
        ("localhost", "127.0.0.1", True),
        ("127.0.0.1", "127.0.0.1", True),
        ("[::1]", "::1", True),
    ],
)
def test_the_coordinator_listens_everywhere_only_if_its_name_is_loopback(monkeypatch, host, address, alone):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(0, 0, 0, "", (address, 0))])
    assert bind_address(f"{host}:1234") == (f"{host}:1234" if alone else None)


@pytest.mark.parametrize(
    ("tasks", "local_id", "more", "gpus"),
    [
        (2, 0, {}, [0, 1, 2, 3]),
        (4, 1, {}, [2, 3]),
        (8, 3, {}, [3]),
        (8, 3, {"CUDA_VISIBLE_DEVICES": "3"}, [0]),
        (4, 1, {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        (2, 0, {"CUDA_VISIBLE_DEVICES": ""}, None),
    ],
)
def test_the_tasks_of_two_nodes_share_out_their_gpus(tasks, local_id, more, gpus):
    step = {"SLURM_STEP_NUM_NODES": "2", "SLURM_NTASKS": str(tasks), "SLURM_LOCALID": str(local_id)}
    assert slurm_gpus({"CUDA_VISIBLE_DEVICES": "0,1,2,3", **step, **more}) == gpus


HOST = """
import functools, pathlib, signal, sys, time
import jax
from gsnhv_jax.training.hosts import joined_hosts
from gsnhv_jax.training.stopping import Preempted
from tests.training.test_loop import CONFIG, Toy, fit

out, address, number = pathlib.Path(sys.argv[1]), sys.argv[3], int(sys.argv[-1])
jax.distributed.initialize = functools.partial(jax.distributed.initialize, shutdown_timeout_seconds=3)


def progress(description, done, total):
    if (number, done) == (1, 6):
        signal.raise_signal(signal.SIGTERM)


with joined_hosts(address, 2, number):
    try:
        fit(Toy(), CONFIG, out, progress)
    except Preempted:
        time.sleep(5 if number == 0 else 0)
"""


def test_sigterm_on_one_host_stops_both_and_the_first_may_outlast_the_other(two_hosts, tmp_path):
    two_hosts("-c", HOST, tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["6"]
