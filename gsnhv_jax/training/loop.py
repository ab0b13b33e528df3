"""The training loop: steps, validation, the choice of the best model, checkpoints and resuming."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all
from jax.sharding import NamedSharding, PartitionSpec

from gsnhv_jax.errors import InputError
from gsnhv_jax.progress import Progress
from gsnhv_jax.training.batches import batches, data_mesh
from gsnhv_jax.training.checkpoints import Checkpoints
from gsnhv_jax.training.config import LoopConfig
from gsnhv_jax.training.log import RunLog
from gsnhv_jax.training.optimizer import make_optimizer
from gsnhv_jax.training.step import Step, initial_state
from gsnhv_jax.training.stopping import Preempted, held_back, on_any_host
from gsnhv_jax.training.task import Task, Variables


def fit(
    task: Task,
    config: LoopConfig,
    out: Path,
    progress: Progress | None = None,
    on_best: Callable[[Variables, int], None] | None = None,
) -> Variables:
    """Train in the folder `out`, from its checkpoint if it has one. Hold the folder with `claim_run` first.

    Args:
        task: The network, data and loss.
        config: Length, batch and optimiser.
        out: Gets `checkpoints`, `log.jsonl`, `tensorboard` and `samples`.
        progress: Called with a description, the steps done and the total.
        on_best: Called, on the first host, with the variables and their step when they are the best so far.

    Returns:
        The variables that validated best, as NumPy arrays; the last ones if none had a score.

    Raises:
        Preempted: SIGTERM came, and a checkpoint was saved.
    """
    mesh = data_mesh(config.batch_size, config.accumulate)
    optimizer = make_optimizer(config.optimizer, config.steps)
    update = Step(task, optimizer, seed=config.seed, average_decay=config.average_decay)

    def replicated(tree: Any) -> Any:
        # Copies, since the step donates its state and no two of its arrays may share memory.
        return jax.make_array_from_process_local_data(
            NamedSharding(mesh, PartitionSpec()), jax.tree.map(np.array, tree)
        )

    with ExitStack() as stack:
        checkpoints = stack.enter_context(closing(Checkpoints(out / "checkpoints")))
        start = jax.jit(lambda variables: initial_state(variables, optimizer))(
            task.init(jax.random.key(config.seed))
        )
        nothing_yet = {"variables": start.variables, "score": np.float32(-np.inf), "tries_since": np.int32(0)}
        stored = checkpoints.restore(replicated({"state": start, "best": nothing_yet}))
        state, best = stored["state"], jax.device_get(stored["best"])
        steps = range(int(state.step), config.steps)
        log = stack.enter_context(closing(RunLog(out, steps.start))) if jax.process_index() == 0 else None
        stream = batches(
            task, mesh, steps, batch_size=config.batch_size, parts=config.accumulate, seed=config.seed
        )
        stack.enter_context(closing(stream))

        terminated = stack.enter_context(held_back(signal.SIGTERM))
        if progress and steps:
            progress("compiling the step", steps.start, config.steps)
        recent, since = [], time.perf_counter()
        for step, batch in zip(steps, stream, strict=True):
            if best["tries_since"] == config.patience:
                break
            state, scalars = update(state, batch, task.phase(step))
            recent.append(scalars)
            done = step + 1
            ends_phase = done == config.steps or task.phase(done) != task.phase(step)
            validating = ends_phase or done % config.validate_every == 0
            # Hosts must stop at the same step, so several of them ask each other only when they log.
            stopping = terminated.is_set() and jax.process_count() == 1
            if not (validating or stopping) and done % config.log_every:
                continue
            means = _finite_means(recent, done, out)
            if log:
                log.scalars(done, "train", {**means, "seconds": (time.perf_counter() - since) / len(recent)})
            if progress:
                progress(f"loss {means['loss']:.3f}", done, config.steps)
            if validating:
                variables = jax.tree.map(np.array, {**state.variables, "params": state.average})
                score, variables = _validate(task, variables, done, log)
                if score >= best["score"]:
                    best = {**nothing_yet, "variables": variables, "score": score}
                    if log and on_best and np.isfinite(score):
                        on_best(variables, done)
                else:
                    best["tries_since"] = best["tries_since"] + np.int32(1)
            stopping = on_any_host(terminated)
            if validating or stopping:
                checkpoints.save(done, {"state": state, "best": replicated(best)})
            if stopping:
                raise Preempted(done)
            recent, since = [], time.perf_counter()
    return best["variables"]


def _finite_means(recent: list[dict[str, jax.Array]], step: int, out: Path) -> dict[str, float]:
    fetched = jax.device_get(recent)
    means = {name: float(np.mean([scalars[name] for scalars in fetched])) for name in fetched[0]}
    if not np.isfinite(means["loss"] + means["gradient_norm"]):
        raise InputError(
            f"{out}: the loss stopped being finite by step {step}; the last good checkpoint is kept. "
            "Start a new run with a lower optimizer.learning_rate"
        )
    return means


def _validate(task: Task, variables: Variables, step: int, log: RunLog | None) -> tuple[Any, Variables]:
    """The score and its variables, from the first host, which alone has a log. No score is minus infinity."""
    score = np.float32(-np.inf)
    if log:
        result = task.validate(variables, step)
        if result.scalars:
            log.scalars(step, "validation", result.scalars)
        log.images(step, result.images)
        if result.score is not None:
            score, variables = np.float32(result.score), result.variables or variables
    return broadcast_one_to_all((score, variables)) if jax.process_count() > 1 else (score, variables)
