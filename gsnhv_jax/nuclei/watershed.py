"""A marker-controlled watershed that floods a whole tile's nuclei at once, in NumPy."""

import numpy as np


def flood(markers: np.ndarray, pixels: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Grow markers over the given pixels, those of low energy first, through 4-neighbours.

    Each round, every open pixel beside a label takes it. Ties go by direction and never by id, so the result
    is the same wherever the tile starts. A pixel that no marker can reach stays 0.

    Args:
        markers: (H, W) int32 ids, 0 elsewhere. Left unchanged.
        pixels: (P,) flat indices of the pixels to be flooded.
        energy: (P,) small integers: the level at which each opens.

    Returns:
        (H, W) int32 labels.
    """
    height, width = markers.shape
    row = width + 2
    # A frame of zeros spares the bounds checks.
    padded = np.zeros((height + 2, row), np.int32)
    padded[1:-1, 1:-1] = markers
    labels = padded.ravel()
    pixels = pixels + 2 * (pixels // width) + row + 1
    steps = np.array([-row, -1, 1, row])
    is_open = np.zeros(labels.shape, bool)

    # `compress` and products, since masks and `where` stall on branches that can't be predicted.
    for level in range(int(energy.max(initial=0)) + 1):
        front = pixels.compress(energy == level)
        is_open[front] = True
        while front.size:
            found = labels.take(front + steps[0])
            for step in steps[1:]:
                found += labels.take(front + step) * (found == 0)
            reached = (found > 0).nonzero()[0]
            front = front.take(reached)
            labels[front], is_open[front] = found.take(reached), False
            # Only the neighbours of what was just labelled can be reached next. Closing each as it is
            # listed keeps it from being listed twice; all of them are labelled in the next round.
            neighbours = []
            for step in steps:
                beside = front + step
                neighbours.append(beside.compress(is_open.take(beside)))
                is_open[neighbours[-1]] = False
            front = np.concatenate(neighbours)
    return padded[1:-1, 1:-1].copy()
