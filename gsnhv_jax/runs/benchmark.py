"""Throughput of a recipe's network on the device at hand."""

import math
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from gsnhv_jax.data.mixture import Mixture
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.recipe import NucleiRecipe
from gsnhv_jax.progress import Progress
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


def _random_variables(module: nn.Module) -> dict[str, Any]:
    """Drawn on the host, since the module's own initialisers take seconds to compile."""
    rng = np.random.default_rng(0)

    def draw(path: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        if leaf.ndim == 1:
            return np.full(leaf.shape, path[-1].key in ("scale", "var"), np.float32)
        return rng.standard_normal(leaf.shape, np.float32) / np.float32(math.prod(leaf.shape[:-1]) ** 0.5)

    blank = np.zeros((1, 32, 32, 3), np.uint8)
    return jax.tree.map_with_path(draw, jax.eval_shape(module.init, jax.random.key(0), blank))


def network_throughput(
    recipe: NucleiRecipe,
    *,
    window: int,
    budget: float,
    progress: Progress = lambda description, done, total: None,
    on_timing: Callable[[str, Figures], None] = lambda name, figures: None,
) -> dict[str, Any]:
    """Time inference on a `window`² tile, the training step of the run's last phase, and that fed with data.

    Args:
        recipe: Gives the network, the batch and the data.
        window: Side of the inference tile in pixels.
        budget: Seconds to spend on each timing.
        progress: Called with what is being done, as each piece of work starts.
        on_timing: Called with each timing as soon as it is known.
    """
    reuse_freed_memory()
    start = NucleiNetwork.load(recipe.init) if recipe.init else None
    task, _ = make_task(recipe, Mixture(recipe.data, recipe.seed), start)
    variables = _random_variables(task.description.module())
    timings: dict[str, Figures] = {}

    def record(name: str, figures: Figures, seconds: float, pixels: int) -> None:
        timings[name] = figures | {
            "seconds": seconds,
            "megapixels_per_second": pixels / seconds / 1e6,
            "seconds_per_mm2": seconds / (pixels * (task.description.mpp / 1000) ** 2),
            "flops_per_pixel": figures["flops"] / pixels,
        }
        on_timing(name, timings[name])

    # Placed as a call places them, or that call would compile the program a second time.
    placed = jax.device_put(variables, jax.local_devices()[0])
    network = NucleiNetwork(task.description, placed, dtype=recipe.dtype)
    # Switchable norm runs at its training size, so a paper's model is timed on a patch, as the paper runs it.
    side = network.patch or window
    rgb = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    progress("compiling inference", 0, 1)
    figures = _compile(partial(network.lowered, rgb))
    run = partial(network.forward, rgb[None]) if network.patch else partial(network.levels, rgb, network.mpp)
    record("inference", figures, median_seconds(run, budget=budget), side**2)

    progress("compiling the training step", 0, 1)
    mesh, phase = data_mesh(recipe.batch_size, recipe.accumulate), task.phase(recipe.steps - 1)
    optimizer = make_optimizer(recipe.optimizer, recipe.steps)
    step = Step(task, optimizer, seed=recipe.seed, average_decay=recipe.average_decay)
    first = jax.tree.map(np.array, jax.jit(lambda v: initial_state(v, optimizer))(variables))
    state = jax.device_put(first, NamedSharding(mesh, PartitionSpec()))

    def advance(parts: list[dict[str, jax.Array]]) -> jax.Array:
        nonlocal state
        state, scalars = step(state, parts, phase)
        return scalars["loss"]

    pixels = recipe.batch_size * recipe.patch**2
    options = {"batch_size": recipe.batch_size, "parts": recipe.accumulate, "seed": recipe.seed}
    with closing(batches(task, mesh, range(10**9), **options)) as stream:
        parts = next(stream)
        figures = _compile(partial(step.update.lower, state, parts[0], phase, None))
        figures["flops"] *= recipe.accumulate
        seconds = median_seconds(partial(advance, parts), budget=budget)
        record(
            "step, fixed statistics" if phase.fixed else f"step, {recipe.norm} norm", figures, seconds, pixels
        )
        fed = median_seconds(lambda: [advance(next(stream)) for _ in range(5)], budget=budget) / 5
    record("step with data", figures | {"share_of_bare_step": seconds / fed}, fed, pixels)

    peak = matmul_peak(recipe.dtype, budget=budget / 2)
    for name, figures in timings.items():
        devices = 1 if name == "inference" else mesh.size
        figures["share_of_peak"] = figures["flops"] / figures["seconds"] / (peak * devices)
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(variables["params"])),
        "matmul_peak_flops_per_second": peak,
        "timings": timings,
    }
