"""A run's folder belongs to one config and one process at a time."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock, Timeout
from flax.traverse_util import flatten_dict

from gsnhv_jax.atomic import write_json
from gsnhv_jax.errors import InputError

RUN_FORMAT = 1
CONFIG_FILE = "config.json"


@contextmanager
def claim_run(folder: Path, settings: dict[str, Any]) -> Iterator[None]:
    """Hold `folder` for a run with these JSON `settings`, which must match any that it was started with.

    A setting that the stored config lacks was added by a later release, and is not compared.
    """
    with ExitStack() as held:
        if jax.process_index() == 0:
            folder.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(FileLock(folder / ".lock", timeout=0))
            except Timeout:
                raise InputError(
                    f"{folder}: another process is training here; choose another `out=`"
                ) from None
            _check_or_record(folder, json.loads(json.dumps(settings, default=str)))
        yield


def stored_setting(folder: Path, name: str) -> Any:
    """A setting that the run in `folder` was started with, or None. `claim_run` names a damaged config."""
    try:
        return json.loads((folder / CONFIG_FILE).read_bytes())["settings"][name]
    except OSError, ValueError, KeyError, TypeError:
        return None


def _check_or_record(folder: Path, settings: dict[str, Any]) -> None:
    path = folder / CONFIG_FILE
    if not path.exists():
        if any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise InputError(f"{folder}: holds files but no run; choose a new or empty `out=`")
        write_json(path, {"format": RUN_FORMAT, "settings": settings})
        return
    try:
        stored = json.loads(path.read_bytes())
        version, before = int(stored["format"]), flatten_dict(stored["settings"], sep=".")
    except ValueError, KeyError, TypeError:
        raise InputError(f"{path}: not the config of a run; choose a new or empty `out=`") from None
    if version > RUN_FORMAT:
        raise InputError(f"{path}: run format {version} is newer than this release reads; upgrade gsnhv_jax")
    now = flatten_dict(settings, sep=".")
    changes = [f"{key} was {old}, now {now.get(key)}" for key, old in before.items() if now.get(key) != old]
    if changes:
        raise InputError(
            f"{folder}: holds a run with other settings ({'; '.join(changes[:4])}); "
            f"repeat those to resume it, or choose a new `out=`, with `init={folder}` to go on from its model"
        )
