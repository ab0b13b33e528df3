"""Two views of one patch, shifted, turned and stained apart, on which a network should agree with itself."""

import jax
import jax.numpy as jnp
import numpy as np

from gsnhv_jax.models import NucleiMaps

Array = jax.Array

SHIFT = 15
"""The most pixels between the views: a strided network repeats itself only after 16."""


def two_views(
    example: dict[str, np.ndarray], restained: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Cut two views out of a `training_example` that is `SHIFT` pixels larger than either.

    Each array gains a first axis of 2. The second view shows `restained` in place of the example's pixels,
    is moved by "shift", (2,) rows and columns, and is turned a quarter anticlockwise.
    """
    side, shift = len(restained) - SHIFT, rng.integers(0, SHIFT + 1, 2)
    moved = tuple(slice(start, start + side) for start in shift)
    second = {name: np.rot90(array[moved]) for name, array in (example | {"rgb": restained}).items()}
    second["hv"] = second["hv"][..., ::-1] * np.array([1, -1], np.float32)
    views = {name: np.stack([array[:side, :side], second[name]]) for name, array in example.items()}
    return views | {"shift": shift.astype(np.int32)}


def disagreement(maps: NucleiMaps, shift: Array, type_stride: int) -> Array:
    """The mean squared difference between the views, where they overlap, summed over the maps.

    Args:
        maps: Of (2 N, S, S) images, in which each first view is followed by its second.
        shift: (N, 2), from `two_views`.
        type_stride: Types are compared at one pixel in this many along each axis.
    """
    side = maps.nucleus.shape[1] - SHIFT

    def aligned(plane: Array) -> tuple[Array, Array]:
        def overlap(image: Array, corner: Array) -> Array:
            return jax.lax.dynamic_slice(
                image, (*corner, *[0] * (image.ndim - 2)), (side, side, *image.shape[2:])
            )

        pairs = plane.reshape(-1, 2, *plane.shape[1:])
        return jax.vmap(overlap)(pairs[:, 0], shift), jnp.rot90(pairs[:, 1], -1, (1, 2))[:, :side, :side]

    def apart(first: Array, second: Array) -> Array:
        return jnp.mean(jnp.square(first - second))

    nucleus = [jax.nn.sigmoid(view) for view in aligned(maps.nucleus)]
    hv, turned = aligned(maps.hv)
    total = apart(*nucleus) + apart(hv[..., 0], -turned[..., 1]) + apart(hv[..., 1], turned[..., 0])
    if maps.core is not None:
        total += apart(*map(jax.nn.sigmoid, aligned(maps.core)))
    if maps.types is not None:
        sampled = (slice(None), *(slice(None, None, type_stride),) * 2)
        inside = jax.lax.stop_gradient(nucleus[0] * nucleus[1])[sampled][..., None]
        total += apart(*(inside * jax.nn.softmax(view[sampled]) for view in aligned(maps.types)))
    return total
