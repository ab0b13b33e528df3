"""JSON for whole columns at once, through Arrow's string kernels."""

from collections.abc import Iterable
from io import BufferedIOBase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gsnhv_jax.geometry.wkb import Rings

# Few enough rows for their text to stay in the processor's cache.
BATCH_ROWS = 2048


def join(*parts: str | pa.Array) -> pa.Array:
    """Concatenate constants and columns of text, row by row."""
    return pc.binary_join_element_wise(*parts, "")


def numbers(values: pa.Array | np.ndarray, decimals: int) -> pa.Array:
    """The shortest text of each value, once rounded."""
    rounded = np.round(np.asarray(values, np.float64), decimals)
    if not np.isfinite(rounded).all():
        raise ValueError("JSON can't hold a number that is not finite")
    return pa.array(rounded + 0.0).cast(pa.string())  # Adding zero turns -0 into 0.


def point_lists(rings: Rings, decimals: int) -> pa.Array:
    """`[[x,y],[x,y],...]` for each ring."""
    # Neighbouring outlines share a few thousand coordinates, so each is formatted once.
    coded = pa.array(rings.points.ravel()).dictionary_encode()
    distinct = numbers(coded.dictionary, decimals)
    words = pa.concat_arrays([join("[", distinct, ","), join(distinct, "],")])
    indices = coded.indices.to_numpy().copy()
    indices[1::2] += len(distinct)
    # Taken words lie end to end in memory, so a ring's text is one stretch of that buffer.
    _, starts, text = words.take(indices).buffers()
    ring_starts = np.frombuffer(starts, np.int32)[2 * rings.offsets]
    lists = pa.Array.from_buffers(pa.binary(), len(ring_starts) - 1, [None, pa.py_buffer(ring_starts), text])
    return join("[", pc.binary_slice(lists, 0, -1).view(pa.string()), "]")


def write_items(file: BufferedIOBase, opening: str, batches: Iterable[pa.Array], closing: str) -> None:
    """Write the items of one JSON array or object, one to a line. No batch may be empty."""
    file.write(opening.encode())
    for index, items in enumerate(batches):
        file.write(b",\n" if index else b"\n")
        file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(items)], items), ",\n")[0].as_buffer())
    file.write(f"\n{closing}\n".encode())
