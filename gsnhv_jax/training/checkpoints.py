"""Checkpoints of a run: the only module that knows Orbax."""

import io
import logging
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from gsnhv_jax.errors import InputError
from gsnhv_jax.training.stopping import held_back

_WRITES_SETTLE_S = 1.0  # Writes that are under way when one fails can be neither awaited nor cancelled.


class Checkpoints:
    """The latest state of a run. An older one is removed only once the newer one is whole."""

    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def save(self, step: int, tree: Any) -> None:
        """Store a tree of arrays. Every host must call this. Ctrl-C waits until it is stored."""
        with held_back(signal.SIGINT), _without_logs():
            try:
                self._manager.save(step, args=ocp.args.StandardSave(tree), force=True)
            except (OSError, ValueError) as error:  # TensorStore raises the second.
                logging.getLogger("asyncio").addFilter(_is_not_of_an_abandoned_write)
                time.sleep(_WRITES_SETTLE_S)
                cause = re.sub(r" \[source locations.*", "", str(error).splitlines()[0])
                raise OSError(
                    f"{self._manager.directory}: cannot save step {step} ({cause}); any earlier checkpoint "
                    "is kept, so make room or mend that, and repeat the command to resume"
                ) from error

    def restore(self, like: Any) -> Any:
        """The stored tree on the devices of `like`, whichever it was saved from; `like` if there is none."""
        step = self._manager.latest_step()
        if step is None:
            return like
        target = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), like)
        try:
            return self._manager.restore(step, args=ocp.args.StandardRestore(target))
        except Exception as error:  # Orbax and TensorStore report a damaged file under many types.
            raise InputError(
                f"{self._manager.directory}: the checkpoint is damaged ({str(error).splitlines()[0]}); "
                "start a new run from this one's model with `init=`"
            ) from error

    def close(self) -> None:
        """Release the folder."""
        self._manager.close()


def _is_not_of_an_abandoned_write(record: logging.LogRecord) -> bool:
    """The other writes of a failed save are logged whenever they are collected, which may be at exit."""
    return not re.search("exception was never retrieved|destroyed but it is pending", record.getMessage())


@contextmanager
def _without_logs() -> Iterator[None]:
    """When a save fails, Orbax logs and TensorStore prints a traceback for each array."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
