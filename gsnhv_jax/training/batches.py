"""Batches as a pure function of seed and step, made ahead on all cores and spread over the devices."""

import math
import sys
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gsnhv_jax.errors import InputError
from gsnhv_jax.models.runner import on_accelerator
from gsnhv_jax.threads import ordered_map, thread_count
from gsnhv_jax.training.feeders import feeders
from gsnhv_jax.training.task import Task

Example = dict[str, np.ndarray]


def data_mesh(batch_size: int, parts: int) -> Mesh:
    """The devices that share each part of a batch: all of them, or on one host as many as divide it."""
    hosts = jax.process_count()
    needed = parts * (jax.device_count() if hosts > 1 else 1)
    if batch_size % needed:
        raise InputError(f"batch_size {batch_size} must be a multiple of {needed}, to be shared out evenly")
    return Mesh(np.array(jax.devices()[: math.gcd(batch_size // parts, jax.device_count())]), "examples")


def batches(
    task: Task, mesh: Mesh, steps: range, *, batch_size: int, parts: int, seed: int
) -> Generator[list[dict[str, jax.Array]]]:
    """Yield each step's batch as a list of parts. A host makes only its own examples."""
    sharding = NamedSharding(mesh, PartitionSpec("examples"))
    numbers = np.arange(batch_size).reshape(parts, jax.process_count(), -1)[:, jax.process_index()]

    def make(step: int, number: int) -> dict[str, np.ndarray]:
        return task.example(np.random.default_rng([seed, step, number]))

    def whole(step: int) -> Example:
        return stacked([make(step, number) for number in numbers.ravel().tolist()])

    def placed(batch: Example) -> list[dict[str, jax.Array]]:
        split = {name: np.split(array, parts) for name, array in batch.items()}
        cut = [{name: pieces[part] for name, pieces in split.items()} for part in range(parts)]
        return jax.make_array_from_process_local_data(sharding, cut)

    if on_accelerator() and sys.platform == "linux" and steps:
        with feeders(whole, whole(steps.start), thread_count()) as made:
            yield from ordered_map(lambda step: placed(made(step)), steps)
    else:
        with closing(made_ahead(make, steps, numbers.ravel())) as stream:
            yield from (placed(stacked(examples)) for examples in stream)


def made_ahead(
    make: Callable[[int, int], Example], steps: Iterable[int], numbers: Collection[int]
) -> Generator[list[Example]]:
    """For each step, `make(step, number)` of each number. All cores work on the next batch, or next few."""
    threads = thread_count()
    pool, ahead = ThreadPoolExecutor(threads), deque[list[Future[Example]]]()
    try:
        for step in steps:
            ahead.append([pool.submit(make, step, number) for number in numbers])
            if len(ahead) > 1 + threads // len(numbers):
                yield [example.result() for example in ahead.popleft()]
        for rest in ahead:
            yield [example.result() for example in rest]
    finally:
        pool.shutdown(cancel_futures=True)


def stacked(examples: list[Example]) -> Example:
    """Examples as one batch."""
    return {name: np.stack([example[name] for example in examples]) for name in examples[0]}
