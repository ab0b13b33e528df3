"""Batches as a pure function of seed and step, made ahead in threads and spread over the devices."""

import math
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gsnhv_jax.errors import InputError
from gsnhv_jax.threads import thread_count
from gsnhv_jax.training.task import Task


def data_mesh(batch_size: int, parts: int) -> Mesh:
    """The devices that share each part of a batch: all of them, or on one host as many as divide it."""
    hosts = jax.process_count()
    needed = parts * (jax.device_count() if hosts > 1 else 1)
    if batch_size % needed:
        raise InputError(f"batch_size {batch_size} must be a multiple of {needed}, to be shared out evenly")
    return Mesh(np.array(jax.devices()[: math.gcd(batch_size // parts, jax.device_count())]), "examples")


def batches(
    task: Task, mesh: Mesh, steps: range, *, batch_size: int, parts: int, seed: int
) -> Generator[list[dict[str, jax.Array]], None, None]:
    """Yield each step's batch as a list of parts. A host makes only its own examples."""
    sharding = NamedSharding(mesh, PartitionSpec("examples"))
    numbers = np.arange(batch_size).reshape(parts, jax.process_count(), -1)[:, jax.process_index()]

    def make(step: int) -> list[dict[str, np.ndarray]]:
        made = [
            [task.example(np.random.default_rng([seed, step, number])) for number in part] for part in numbers
        ]
        return [{name: np.stack([example[name] for example in part]) for name in part[0]} for part in made]

    # On a CPU the step needs the cores itself; an accelerator needs feeding.
    threads = 1 if jax.default_backend() == "cpu" else thread_count(jax.local_device_count())
    with ThreadPoolExecutor(threads) as pool:
        ahead = deque(pool.submit(make, step) for step in steps[: threads + 1])
        for index in range(len(steps)):
            ahead.extend(pool.submit(make, step) for step in steps[index + threads + 1 :][:1])
            yield jax.make_array_from_process_local_data(sharding, ahead.popleft().result())
