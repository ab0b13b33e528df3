"""Settings of the whole process that make XLA faster: the allocator, the compile cache and dispatch."""

import ctypes
import hashlib
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8


@cache
def reuse_freed_memory() -> None:
    """Ask glibc to keep up to 256 MiB of freed memory, unless the user has tuned it. Lasts for the process.

    XLA allocates a program's scratch space on each call. By default glibc maps a block of that size afresh,
    and the page faults take half as long as the arithmetic. Threads that ran before this call keep only
    blocks under 64 MiB, which is why the default tile is small.
    """
    if platform.libc_ver()[0] != "glibc" or any(
        name.startswith(("MALLOC_MMAP", "MALLOC_ARENA")) for name in os.environ
    ):
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 128 << 20)
    mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    mallopt(_M_TOP_PAD, 64 << 20)
    mallopt(_M_ARENA_MAX, 1)  # Or each new thread keeps as much again, and a long slide's memory creeps up.


def enable_compile_cache() -> None:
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
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def tune_cpu_dispatch() -> None:
    """Run CPU programs on the calling thread, where `reuse_freed_memory` can keep a step's large scratch."""
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
