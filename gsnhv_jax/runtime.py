"""Settings of the whole process that make XLA faster: the allocator, the compile cache and dispatch."""

import atexit
import ctypes
import gc
import hashlib
import os
import platform
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from gsnhv_jax.threads import thread_count

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_ZSTANDARD = bytes.fromhex("28b52ffd")


def tune_process(*, training: bool = False) -> None:
    """Set this process up as the `gsnhv` command does, so that compiled programs are kept between runs.

    Args:
        training: Also run CPU programs on the calling thread, which can keep a step's large scratch space.

    Example:
        >>> tune_process()
        >>> "XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ
        True
    """
    # Unless told before it starts, JAX takes most of a GPU's memory and leaves none for another process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    reuse_freed_memory()
    _enable_compile_cache()
    if training:
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def collect_garbage_seldom() -> None:
    """For a process of our own. Importing JAX and tracing a network make many lasting objects.

    Searching them for garbage again and again, and once more on exit, is a fifth of a small image's time.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


@cache
def reuse_freed_memory() -> None:
    """Ask glibc to keep 256 MiB of freed memory a thread for good, unless the user has tuned it.

    XLA allocates a program's scratch space on each call. By default glibc maps a block of that size afresh,
    and the page faults take half as long as the arithmetic. Threads that ran before this call keep only
    blocks under 64 MiB.
    """
    if platform.libc_ver()[0] != "glibc" or any(
        name.startswith(("MALLOC_MMAP", "MALLOC_ARENA")) for name in os.environ
    ):
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 256 << 20)
    mallopt(_M_TRIM_THRESHOLD, min(thread_count() * (256 << 20), 2**31 - 1))
    mallopt(_M_TOP_PAD, 64 << 20)
    mallopt(_M_ARENA_MAX, 1)  # Or each new thread keeps as much again, and a long slide's memory creeps up.


def _enable_compile_cache() -> None:
    """Turn JAX's persistent cache on, unless the user has set one up or the folder cannot be written."""
    import jax
    import platformdirs
    from numpy._core._multiarray_umath import __cpu_features__

    if jax.config.values["jax_compilation_cache_dir"]:
        return
    # A home folder may be shared by a cluster's unlike nodes, and a program for one CPU can crash another.
    features = sorted(name for name, present in __cpu_features__.items() if present)
    cpu = hashlib.sha256(repr((platform.machine(), features)).encode()).hexdigest()[:12]
    folder = platformdirs.user_cache_path("gsnhv") / f"xla-{cpu}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        with suppress(OSError):  # Another process may be clearing it too.
            drop_cut_entries(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def drop_cut_entries(folder: Path) -> None:
    """Delete what a kill or a full disk left of a compiled program, which JAX would warn of and never mend.

    Only entries that changed since the last look are read.
    """
    import imagecodecs

    marker = folder / ".checked"
    checked = marker.stat().st_mtime_ns if marker.exists() else 0
    marker.touch()
    for entry in folder.glob("*-cache"):
        if entry.stat().st_mtime_ns >= checked:
            content = entry.read_bytes()
            try:  # JAX compresses with Zstandard where that is installed.
                (imagecodecs.zstd_decode if content.startswith(_ZSTANDARD) else zlib.decompress)(content)
            except zlib.error, RuntimeError:
                entry.unlink(missing_ok=True)
