"""Processes that make batches, for a device that uses them faster than threads can: those share one lock."""

import gc
import mmap
import multiprocessing
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

import cv2
import numpy as np

Arrays = dict[str, np.ndarray]


@contextmanager
def feeders(make: Callable[[int], Arrays], like: Arrays, count: int) -> Iterator[Callable[[int], Arrays]]:
    """A form of `make` that up to `count` threads can call at once, each served by a process of its own.

    The processes are forked, so they share the training images with this one and start at once. They answer
    through shared memory, as a GPU takes more bytes than a pipe carries.

    Args:
        make: From a step to its batch. It must not use JAX, which does not survive a fork.
        like: Arrays of the shapes and types that `make` returns.
        count: The number of processes.
    """
    idle: SimpleQueue[tuple[Connection, Arrays]] = SimpleQueue()

    def made(step: int) -> Arrays:
        pipe, shared = feeder = idle.get()
        try:
            with suppress(EOFError, OSError):
                pipe.send(step)
                pipe.recv()
                return {name: array.copy() for name, array in shared.items()}
            return make(step)  # The process has ended. If an error was the cause, this raises it.
        finally:
            idle.put(feeder)

    context, threads = multiprocessing.get_context("fork"), cv2.getNumThreads()
    with ExitStack() as stack:
        stack.callback(cv2.setNumThreads, threads)
        cv2.setNumThreads(0)  # Its threads would not be forked, and every core has work already.
        for _ in range(count):
            shared = {name: np.ndarray(a.shape, a.dtype, mmap.mmap(-1, a.nbytes)) for name, a in like.items()}
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(make, shared, theirs, ours), daemon=True)
            with warnings.catch_warnings(action="ignore"), theirs:  # JAX and Python warn of any fork.
                process.start()
            for ending in (ours.close, process.join, process.kill):
                stack.callback(ending)
            idle.put((ours, shared))
        yield made


def _serve(make: Callable[[int], Arrays], shared: Arrays, pipe: Connection, parents_end: Connection) -> None:
    gc.freeze()  # Collecting one of the parent's arrays would call its device.
    parents_end.close()  # So that the pipe ends, and this process with it, if the parent is killed.
    for number in (signal.SIGINT, signal.SIGTERM):  # A terminal or a scheduler signals every process.
        signal.signal(number, signal.SIG_IGN)
    with suppress(Exception):
        while True:
            for name, array in make(pipe.recv()).items():
                shared[name][...] = array
            pipe.send(None)
