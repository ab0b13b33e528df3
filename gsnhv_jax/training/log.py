"""A run's record: JSON lines, TensorBoard curves and sample pictures."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from gsnhv_jax.atomic import atomic_path

LOG_FILE = "log.jsonl"


def read_log(folder: Path) -> list[dict[str, float]]:
    """The records of a run, each with its "step". Lines that a kill or a crash damaged are left out."""
    path = folder / LOG_FILE
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            records.append(json.loads(line))
    return [record for record in records if isinstance(record, dict) and "step" in record]


class RunLog:
    """Writes the record of a run that goes on from `step`, dropping what a killed run wrote after that."""

    def __init__(self, folder: Path, step: int) -> None:
        self._folder = folder
        kept = [record for record in read_log(folder) if 0 < record["step"] <= step]
        with atomic_path(folder / LOG_FILE) as partial:
            partial.write_text("".join(json.dumps(record) + "\n" for record in kept), encoding="utf-8")
        # `SummaryWriter` writes in a thread, which a full disk ends, and then its callers wait for ever.
        (folder / "tensorboard").mkdir(exist_ok=True)
        self._board = EventsWriter(str(folder / "tensorboard" / "events"))
        self._event(step + 1, session_log=SessionLog(status=SessionLog.START))  # Hides any later steps.

    def _event(self, step: int, **content: Any) -> None:
        self._board.write_event(Event(wall_time=time.time(), step=step, **content))
        self._board.flush()

    def scalars(self, step: int, group: str, values: dict[str, float]) -> None:
        """Add one line, whose keys are "step" and "GROUP/NAME"."""
        named = {f"{group}/{name}": float(value) for name, value in values.items()}
        with (self._folder / LOG_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **named}) + "\n")
        for name, value in named.items():
            self._event(step, summary=summary.scalar(name, value))

    def images(self, step: int, pictures: dict[str, np.ndarray]) -> None:
        """Add (H, W, 3) uint8 pictures; the folder `samples` keeps the latest of each."""
        for name, picture in pictures.items():
            self._event(step, summary=summary.image(name, picture, dataformats="HWC"))
            with atomic_path(self._folder / "samples" / f"{name}.png") as partial:
                Image.fromarray(picture).save(partial, compress_level=1)

    def close(self) -> None:
        """Release the curves' file."""
        self._board.close()
