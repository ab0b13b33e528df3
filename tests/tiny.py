"""The smallest network that has every kind of block."""

from gsnhv_jax.models import Architecture

TINY = Architecture(
    stem_width=4,
    widths=(4, 4, 4, 4),
    blocks=(0, 0, 1, 0),
    decoder_widths=(4, 4, 4),
    dense_blocks=(1, 0),
    growth=4,
)
