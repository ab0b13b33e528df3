"""The results of a run's stages, each stored under a hash of all that decides it.

So a stopped run resumes at any stage, and folds and comparisons share whatever they have in common.
Several hosts go through the stages in step. All then use what the first one stored.
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all, sync_global_devices

from gsnhv_jax.models.saved import load_model, save_model
from gsnhv_jax.progress import Progress
from gsnhv_jax.training.config import LoopConfig
from gsnhv_jax.training.loop import fit
from gsnhv_jax.training.task import Task, Variables

Arrays = dict[str, Any]
"""Nested dictionaries of NumPy arrays."""

Key = Sequence[object]
"""JSON values and configs."""


@dataclass(frozen=True)
class StageCache:
    """The folder of a run's stages.

    Attributes:
        progress: Called with a description, the work done and the total.
        setting_names: Of each kind of config, those that the run was started with. A setting that a later
            release added is left out of the keys, so the stages are still found.
    """

    folder: Path
    progress: Progress = lambda stage, done, total: None
    setting_names: Mapping[type, Collection[str]] = field(default_factory=dict)

    def place(self, stage: str, key: Key) -> Path:
        """The folder of one stage."""
        return self.folder / f"{stage}-{hashlib.sha256(self._text(key).encode()).hexdigest()[:10]}"

    def stored(self, stage: str, key: Key, compute: Callable[[Path], Arrays]) -> Arrays:
        """The arrays that `compute` returns, given a folder to work in. It runs only if they are absent."""
        folder = self.place(stage, key)
        path = folder / "result.safetensors"
        if not broadcast_one_to_all(path.exists()):
            folder.mkdir(parents=True, exist_ok=True)
            arrays = compute(folder)
            if jax.process_index() == 0:
                save_model(path, "stage", {"key": json.loads(self._text(key))}, arrays)
                shutil.rmtree(folder / "checkpoints", ignore_errors=True)
            sync_global_devices(folder.name)
        return load_model(path, "stage").variables

    def trained(
        self, stage: str, key: Key, title: str, task: Callable[[], Task], loop: LoopConfig
    ) -> Variables:
        """The variables that `task` ends with. It is made only if they are absent."""

        def report(state: str, done: int, total: int) -> None:
            self.progress(f"{title}: {state}", done, total)

        return self.stored(stage, key, lambda folder: fit(task(), loop, folder, report))

    def _text(self, key: Key) -> str:
        def known(config: object) -> dict[str, Any]:
            names = self.setting_names.get(type(config), vars(config))
            return {name: value for name, value in vars(config).items() if name in names}

        return json.dumps(key, default=known)


def setting_names(config: object, stored: dict[str, Any]) -> dict[type, Collection[str]]:
    """What `StageCache` takes, from a run's `stored` settings; nothing for a new run."""
    names: dict[type, Collection[str]] = {type(config): set(stored)} if stored else {}
    for name, part in vars(config).items():
        if is_dataclass(part):
            names |= setting_names(part, stored.get(name, {}))
    return names


def joined[Tree](parts: Sequence[Tree]) -> Tree:
    """Concatenate like trees of arrays."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
