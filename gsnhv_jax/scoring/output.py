"""The folder that scores go to. Only files that scoring wrote, and that nobody has edited, are replaced."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gsnhv_jax.atomic import write_json
from gsnhv_jax.errors import InputError

_CHECKSUMS_FILE = ".scores-checksums.json"
_RUN_FILES = ("model.safetensors", "checkpoints", ".lock")


def check_replaceable(folder: Path, names: Sequence[str]) -> None:
    """Raise unless the files `names` can be written in `folder` with nothing lost. Call before the work."""
    if (folder / "config.json").exists() and any((folder / name).exists() for name in _RUN_FILES):
        raise InputError(
            f"{folder} is a training run, with scores of its own; save these in another folder, "
            f"such as {folder / 'scores'}"
        )
    written = _read_checksums(folder)
    for name in names:
        if (folder / name).exists() and written.get(name) != _checksum(folder / name):
            cause = "was edited" if name in written else "is there already"
            raise InputError(f"{folder / name} {cause}; move it away, or save the scores in another folder")
    folder.mkdir(parents=True, exist_ok=True)


@contextmanager
def replacing(folder: Path, names: Sequence[str]) -> Iterator[None]:
    """Write the files `names` within this block, so that a later scoring knows them for its own."""
    check_replaceable(folder, names)
    try:
        yield
    finally:
        written = {name: _checksum(folder / name) for name in names if (folder / name).exists()}
        write_json(folder / _CHECKSUMS_FILE, _read_checksums(folder) | written)


def _read_checksums(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads((folder / _CHECKSUMS_FILE).read_bytes()))
    except FileNotFoundError, TypeError, ValueError:
        return {}


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
