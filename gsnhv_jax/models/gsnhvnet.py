"""GSN-HVNET: a residual ghost encoder and dense ghost decoders for nuclei, HV maps and types."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, PrecisionLike

from gsnhv_jax.layers import (
    ConvNormReLU,
    DenseGhostModule,
    Norm,
    ResidualGhostModule,
    SwitchableNorm,
    convolve,
    depth_to_space,
    upsample,
)
from gsnhv_jax.layers.conv_norm import shared_settings
from gsnhv_jax.layers.convolution import convolve_joined

Array = jax.Array

_MOST_OF_UNIT_SCALE = 8  # Noise never takes floats from 0 to 1 past this; from 0 to 255, it is all but black.


class NucleiMaps(NamedTuple):
    """What a nuclei network predicts. The maps are float32, at the input's size.

    Attributes:
        nucleus: (N, H, W) logit that a pixel is in a nucleus: the paper's NSS branch.
        hv: (N, H, W, 2) horizontal and vertical offset from the nucleus's centroid, -1 to 1: the HV branch.
        types: (N, H, W, classes) logits of the class of the nucleus at a pixel: the NC branch, or None.
        core: (N, H, W) logit that a pixel is in a nucleus and clear of its outline, or None.
        features: (N, H / s, W / s, F) decoder features at some stride s, for embeddings, or None.
    """

    nucleus: Array
    hv: Array
    types: Array | None = None
    core: Array | None = None
    features: Array | None = None


@dataclass(frozen=True)
class Architecture:
    """Widths and depths of a GSN-HVNET. The defaults are the compact model.

    Attributes:
        stem_width: Channels of the first convolution.
        stem_kernel: Its side in pixels.
        stem_stride: Its stride. The heads predict this many pixels a side at once.
        widths: Channels of the four encoder modules. The first keeps the resolution; the rest halve it.
        blocks: Residual ghost blocks in each.
        expansion: Channels inside a residual ghost block, as a multiple of its width.
        plain_modules: How many encoder modules, from the first, use plain 3×3 convolutions.
        decoder_widths: Channels after each of the three upsamplings, from coarse to fine.
        dense_blocks: Dense ghost blocks after the first two upsamplings.
        growth: Channels that each of those appends.
        shared_decoder: One decoder with a head for each branch, instead of a decoder for each.
        context: With a shared decoder, types see the mean of this many of the coarsest features a side.
        core: Also predict the nuclei's cores, which seed the watershed.

    Example:
        >>> Architecture().stride, Architecture(stem_stride=1).stride
        (16, 8)
    """

    stem_width: int = 16
    stem_kernel: int = 4
    stem_stride: int = 2
    widths: tuple[int, int, int, int] = (16, 48, 96, 192)
    blocks: tuple[int, int, int, int] = (1, 2, 3, 1)
    expansion: float = 2.0
    plain_modules: int = 2
    decoder_widths: tuple[int, int, int] = (64, 48, 16)
    dense_blocks: tuple[int, int] = (4, 2)
    growth: int = 32
    shared_decoder: bool = True
    context: int = 9
    core: bool = True

    @property
    def stride(self) -> int:
        """Pixels a side that the coarsest feature stands for; only shifts by this leave results unchanged."""
        return self.stem_stride * 2 ** (len(self.widths) - 1)


class _Part(nn.Module):
    """What the network hands down to its parts, and they to their blocks."""

    architecture: Architecture
    norm: Norm = SwitchableNorm
    dtype: Dtype | None = None
    precision: PrecisionLike = None


class Encoder(_Part):
    """Conv-SN-ReLU and four residual ghost modules (section 3.1.1)."""

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> list[Array]:
        """(N, H, W, 3) to the four modules' outputs, from fine to coarse."""
        shape = self.architecture
        x = ConvNormReLU(
            shape.stem_width, shape.stem_kernel, shape.stem_stride, name="stem", **shared_settings(self)
        )(x, train)
        levels = []
        for index, (width, blocks) in enumerate(zip(shape.widths, shape.blocks, strict=True)):
            x = ResidualGhostModule(
                width,
                blocks,
                halve=index > 0,
                expansion=shape.expansion,
                plain=index < shape.plain_modules,
                name=f"module{index}",
                **shared_settings(self),
            )(x, train)
            levels.append(x)
        return levels


class Decoder(_Part):
    """Three upsamplings with concatenated skips, the first two followed by dense ghost modules (3.1.4)."""

    @nn.compact
    def __call__(self, levels: list[Array], train: bool = False) -> list[Array]:
        """The encoder's levels to the features after each upsampling, from coarse to fine."""
        shape = self.architecture
        x, stages = levels[-1], []
        for index, (width, skip) in enumerate(zip(shape.decoder_widths, levels[-2::-1], strict=True)):
            # Narrowing before upsampling costs a quarter of narrowing after it.
            x = ConvNormReLU(width, 1, name=f"narrow{index}", **shared_settings(self))(x, train)
            x = ConvNormReLU(width, name=f"merge{index}", **shared_settings(self))(skip, train, coarse=x)
            if index < len(shape.dense_blocks):
                x = DenseGhostModule(
                    shape.growth, shape.dense_blocks[index], name=f"dense{index}", **shared_settings(self)
                )(x, train)
            stages.append(x)
        return stages


def _running_mean(x: Array, side: int, axis: int) -> Array:
    """The mean of `side` neighbours along one axis of (N, H, W, C), of those that are in the image."""
    window, place = (side, 1) if axis == 1 else (1, side), jnp.arange(x.shape[axis])
    # Flax would count them by pooling an array of ones, which takes XLA long to compile.
    count = jnp.minimum(place + side // 2, x.shape[axis] - 1) - jnp.maximum(place - (side - 1) // 2, 0) + 1
    total = nn.pool(x.astype(jnp.float32), 0.0, jax.lax.add, window, None, "SAME")
    return (total / jnp.expand_dims(count.astype(jnp.float32), (0, 3 - axis, 3))).astype(x.dtype)


def _darkness(rgb: Array) -> Array:
    """Float32 from 0 for white to 2 for black, so that the convolutions' padding looks like glass."""
    white: Array | int = 255
    if jnp.issubdtype(rgb.dtype, jnp.floating):
        # No error can be raised under `jit`, so each image's own values tell its scale.
        white = jnp.where((rgb > _MOST_OF_UNIT_SCALE).any((1, 2, 3), keepdims=True), 255.0, 1.0)
    return 2 - rgb.astype(jnp.float32) * (2 / white)


class TypeContext(_Part):
    """Features for typing that also see the surrounding tissue, as fixed statistics otherwise would not."""

    @nn.compact
    def __call__(self, coarsest: Array, decoded: Array, train: bool = False) -> Array:
        """The encoder's last level and the decoder's first stage, to features of that stage's size."""
        width, side = self.architecture.decoder_widths[0], self.architecture.context
        around = ConvNormReLU(width // 2, 1, name="summary", **shared_settings(self))(coarsest, train)
        for axis in (1, 2):
            around = _running_mean(around, side, axis)
        return ConvNormReLU(width, 1, name="mix", **shared_settings(self))(decoded, train, coarse=around)


class Head(nn.Module):
    """The parameters of a linear layer, as `flax.linen.Dense` stores them, so that heads can run as one."""

    @nn.compact
    def __call__(self, inputs: int, outputs: int) -> tuple[Array, Array]:
        """A (1, 1, inputs, outputs) kernel and a (1, 1, 1, outputs) bias."""
        small = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
        kernel = self.param("kernel", small, (inputs, outputs), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (outputs,), jnp.float32)
        return kernel[None, None], bias[None, None, None]


class GSNHVNet(nn.Module):
    """The network of "GSN-HVNET" (Bioengineering, 2023), for images of any size.

    Attributes:
        architecture: Widths and depths.
        num_classes: Nucleus types. 0 gives the paper's two-branch form, for segmentation alone.
        norm: Makes the norm layers.
        dtype: The type to compute in. Parameters, statistics and outputs stay float32.
        remat: Recompute the encoder and decoders in the backward pass, to save memory.
        taught: The types are linear in the embedding's features, so that a head fitted to those fits here.
        embeds: Return the embedding's features: the decoder's, then those that see the surrounding tissue.
        precision: Of the convolutions, as in `jax.lax.conv_general_dilated`.

    Example:
        >>> network, rgb = GSNHVNet(num_classes=5), jnp.zeros((1, 64, 64, 3), jnp.uint8)
        >>> maps, variables = jax.eval_shape(network.init_with_output, jax.random.key(0), rgb)
        >>> maps.hv.shape, maps.types.shape
        ((1, 64, 64, 2), (1, 64, 64, 5))
    """

    architecture: Architecture = Architecture()
    num_classes: int = 3
    norm: Norm = SwitchableNorm
    dtype: Any = jnp.float32
    remat: bool = False
    taught: bool = False
    embeds: bool = False
    precision: PrecisionLike = None

    @nn.compact
    def __call__(self, rgb: Array, train: bool = False) -> NucleiMaps:
        """Predict the maps of `rgb`, (N, H, W, 3), or of one (H, W, 3) image without a batch axis.

        Pixels are whole numbers up to 255, or floats from 0 to 1 or from 0 to 255.
        """
        if rgb.ndim not in (3, 4) or rgb.shape[-1] != 3:
            raise ValueError(f"expected (N, H, W, 3) or (H, W, 3) RGB images, got {rgb.shape}")
        shape, (height, width) = self.architecture, rgb.shape[-3:-1]
        x = _darkness(rgb if rgb.ndim == 4 else rgb[None]).astype(self.dtype)

        def part(module: type[nn.Module], name: str, inputs: Any) -> list[Array]:
            made = nn.remat(module, static_argnums=(2,)) if self.remat else module
            return made(shape, name=name, **shared_settings(self))(inputs, train)  # type: ignore[call-arg, arg-type]

        def head(features: Array, coarse: Array | None = None, **outputs: int) -> Array:
            inputs = features.shape[-1] + (0 if coarse is None else coarse.shape[-1])
            parts = [Head(name=f"{name}_head")(inputs, count) for name, count in outputs.items()]
            kernel, bias = (jnp.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
            linear = convolve if coarse is None else partial(convolve_joined, coarse)
            product = linear(features, kernel.astype(self.dtype), precision=self.precision)
            return product.astype(jnp.float32) + bias

        def fine_heads(features: Array, **outputs: int) -> dict[str, Array]:
            counts = {name: count * shape.stem_stride**2 for name, count in outputs.items() if count}
            parts = jnp.split(head(features, None, **counts), list(accumulate(counts.values()))[:-1], axis=-1)
            spread = (depth_to_space(part, shape.stem_stride)[:, :height, :width] for part in parts)
            return dict(zip(counts, spread, strict=True))

        levels = part(Encoder, "encoder", x)
        stages = part(Decoder, "decoder", levels)
        maps = fine_heads(stages[-1], nucleus=1, core=shape.core, hv=2 * shape.shared_decoder)
        if not shape.shared_decoder:
            maps |= fine_heads(part(Decoder, "hv_decoder", levels)[-1], hv=2)

        types, embedded, hidden = None, stages[0], stages[0]
        if self.num_classes and shape.shared_decoder and shape.context:
            context = TypeContext(shape, name="type_context", **shared_settings(self))
            hidden = context(levels[-1], stages[0], train)
            embedded = jnp.concatenate([embedded, hidden], axis=-1)
        if self.num_classes and self.taught:
            types = upsample(head(embedded, type=self.num_classes), 4 * shape.stem_stride)
        elif self.num_classes and shape.shared_decoder:
            types = upsample(head(stages[1], hidden, type=self.num_classes), 2 * shape.stem_stride)
        elif self.num_classes:
            types = fine_heads(part(Decoder, "type_decoder", levels)[-1], type=self.num_classes)["type"]

        batch = NucleiMaps(
            nucleus=maps["nucleus"][..., 0],
            hv=maps["hv"],
            types=None if types is None else types[:, :height, :width],
            core=maps["core"][..., 0] if shape.core else None,
            features=(embedded if self.embeds else stages[0]).astype(jnp.float32),
        )
        return batch if rgb.ndim == 4 else jax.tree.map(lambda values: values[0], batch)
