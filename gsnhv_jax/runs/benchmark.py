"""Throughput of a recipe's network on the device at hand."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from gsnhv_jax.data.mixture import Mixture
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.recipe import NucleiRecipe
from gsnhv_jax.runs.train_nuclei import make_task
from gsnhv_jax.runtime import reuse_freed_memory
from gsnhv_jax.training.batches import batches, data_mesh
from gsnhv_jax.training.optimizer import make_optimizer
from gsnhv_jax.training.step import Step, initial_state

Figures = dict[str, float]


def median_seconds(call: Callable[[], Any], *, budget: float) -> float:
    """The median time of an awaited call, after one to warm up, over at least 3 calls and `budget` s."""
    jax.block_until_ready(call())
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def matmul_peak(dtype: str, *, budget: float) -> float:
    """FLOP/s of a large square matrix product on one device."""
    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jnp.ones((side, side), dtype)
    return 2 * side**3 / median_seconds(lambda: matrix @ matrix, budget=budget)


def _compile(lower: Callable[[], Any]) -> Figures:
    start = time.perf_counter()
    lowered = lower()
    compiled = lowered.compile()
    seconds, memory = time.perf_counter() - start, compiled.memory_analysis()
    # Counted before optimisation where the backend can, since library calls hide their arithmetic after it.
    flops = (lowered.cost_analysis() or compiled.cost_analysis())["flops"]
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {"compile_seconds": seconds, "flops": flops, "peak_bytes": held + memory.temp_size_in_bytes}


def network_throughput(recipe: NucleiRecipe, *, window: int, budget: float) -> dict[str, Any]:
    """Time inference on a `window`² tile, the bare training step in each phase, and the step fed with data.

    Args:
        recipe: Gives the network, the batch and the data.
        window: Side of the inference tile in pixels.
        budget: Seconds to spend on each timing.
    """
    reuse_freed_memory()
    start = NucleiNetwork.load(recipe.init) if recipe.init else None
    task, _ = make_task(recipe, Mixture(recipe.data, recipe.seed), start)
    variables = task.init(jax.random.key(0))
    peak = matmul_peak(recipe.dtype, budget=budget / 2)

    def rates(figures: Figures, seconds: float, pixels: int, devices: int = 1) -> Figures:
        return figures | {
            "seconds": seconds,
            "megapixels_per_second": pixels / seconds / 1e6,
            "seconds_per_mm2": seconds / (pixels * (task.description.mpp / 1000) ** 2),
            "flops_per_pixel": figures["flops"] / pixels,
            "share_of_peak": figures["flops"] / seconds / (peak * devices),
        }

    # Switchable norm runs at its training size, so a paper's model is timed on a patch, as the paper runs it.
    side = recipe.patch if task.description.norm == "switchable" else window
    rgb = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    network = NucleiNetwork(task.description, variables, dtype=recipe.dtype)
    figures = _compile(partial(network.lowered, rgb))
    run = partial(network.forward, rgb[None]) if network.patch else partial(network.levels, rgb, network.mpp)
    seconds = median_seconds(run, budget=budget)
    timings = {"inference": rates(figures, seconds, side**2)}

    mesh = data_mesh(recipe.batch_size, recipe.accumulate)
    optimizer = make_optimizer(recipe.optimizer, recipe.steps)
    step = Step(task, optimizer, seed=recipe.seed, average_decay=recipe.average_decay)
    start = jax.tree.map(np.array, jax.jit(lambda v: initial_state(v, optimizer))(variables))
    state = jax.device_put(start, NamedSharding(mesh, PartitionSpec()))

    def advance(parts: list[dict[str, jax.Array]], phase: Any) -> jax.Array:
        nonlocal state
        state, scalars = step(state, parts, phase)
        return scalars["loss"]

    pixels = recipe.batch_size * recipe.patch**2
    options = {"batch_size": recipe.batch_size, "parts": recipe.accumulate, "seed": recipe.seed}
    with closing(batches(task, mesh, range(10**9), **options)) as stream:
        parts = next(stream)
        for phase in dict.fromkeys([task.phase(0), task.phase(recipe.steps - 1)]):
            figures = _compile(partial(step.update.lower, state, parts[0], phase, None))
            figures["flops"] *= recipe.accumulate
            seconds = median_seconds(partial(advance, parts, phase), budget=budget)
            name = "step, fixed statistics" if phase.fixed else f"step, {recipe.norm} norm"
            timings[name] = rates(figures, seconds, pixels, mesh.size)
        fed = median_seconds(lambda: [advance(next(stream), phase) for _ in range(5)], budget=budget) / 5
    timings["step with data"] = rates(figures, fed, pixels, mesh.size) | {"share_of_bare_step": seconds / fed}
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(variables["params"])),
        "matmul_peak_flops_per_second": peak,
        "timings": timings,
    }
