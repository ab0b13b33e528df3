"""Inception-v4 (Szegedy et al., 2017), frozen, and the additions that make it Quadra Sense's M-IV4."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

STEM_GRID = 5  # Cells a side to which the third stem convolution is pooled.


class BackboneOutputs(NamedTuple):
    """What the additions read. It is small enough to cache for every candidate."""

    stem: jax.Array  # (N, STEM_GRID, STEM_GRID, 64), the third stem convolution
    early: jax.Array  # (N, 384), the second Inception block
    middle: jax.Array  # (N, 1024), the last Inception-B block
    final: jax.Array  # (N, 1536), the last Inception-C block


class DeepFeatures(NamedTuple):
    """What the additions give: the features, and the logits of the two classifiers that train them."""

    features: jax.Array  # (N, 1536 + 512)
    logits: jax.Array  # (N, 2)
    auxiliary_logits: jax.Array  # (N, 2)


class _Layer(NamedTuple):
    """A convolution and its ReLU. Batch norm is folded into its kernel and bias on loading."""

    width: int
    kernel: tuple[int, int] = (1, 1)
    stride: int = 1
    padding: str = "SAME"


def _shrinking(width: int, stride: int) -> _Layer:
    return _Layer(width, (3, 3), stride, "VALID")


class _Block(nn.Module):
    """Layer names follow timm's, so that its weights map across by name."""

    def layer(self, x: jax.Array, name: str, layer: _Layer) -> jax.Array:
        return nn.relu(nn.Conv(layer.width, layer.kernel, layer.stride, layer.padding, name=name)(x))

    def branch(self, x: jax.Array, name: str, *layers: _Layer) -> jax.Array:
        for index, layer in enumerate(layers):
            x = self.layer(x, name if len(layers) == 1 else f"{name}_{index}", layer)
        return x

    def pooled_branch(self, x: jax.Array, width: int) -> jax.Array:
        pooled = nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False)
        return self.layer(pooled, "branch3_1", _Layer(width))


def _join(*branches: jax.Array) -> jax.Array:
    return jnp.concatenate(branches, axis=-1)


def _halve(x: jax.Array) -> jax.Array:
    return nn.max_pool(x, (3, 3), (2, 2))


class _StemConv(_Block):
    shape: _Layer

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return self.layer(x, "conv", self.shape)


class _Mixed3(_Block):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return _join(_halve(x), self.layer(x, "conv", _shrinking(96, 2)))


class _Mixed4(_Block):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return _join(
            self.branch(x, "branch0", _Layer(64), _shrinking(96, 1)),
            self.branch(x, "branch1", _Layer(64), _Layer(64, (1, 7)), _Layer(64, (7, 1)), _shrinking(96, 1)),
        )


class _Mixed5(_Block):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return _join(self.layer(x, "conv", _shrinking(192, 2)), _halve(x))


class _InceptionA(_Block):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return _join(
            self.branch(x, "branch0", _Layer(96)),
            self.branch(x, "branch1", _Layer(64), _Layer(96, (3, 3))),
            self.branch(x, "branch2", _Layer(64), _Layer(96, (3, 3)), _Layer(96, (3, 3))),
            self.pooled_branch(x, 96),
        )


class _ReductionA(_Block):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return _join(
            self.branch(x, "branch0", _shrinking(384, 2)),
            self.branch(x, "branch1", _Layer(192), _Layer(224, (3, 3)), _shrinking(256, 2)),
            _halve(x),
        )


class _InceptionB(_Block):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        wide, tall = (1, 7), (7, 1)
        twice = (_Layer(192, tall), _Layer(224, wide), _Layer(224, tall), _Layer(256, wide))
        return _join(
            self.branch(x, "branch0", _Layer(384)),
            self.branch(x, "branch1", _Layer(192), _Layer(224, wide), _Layer(256, tall)),
            self.branch(x, "branch2", _Layer(192), *twice),
            self.pooled_branch(x, 128),
        )


class _ReductionB(_Block):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        factored = (_Layer(256, (1, 7)), _Layer(320, (7, 1)))
        return _join(
            self.branch(x, "branch0", _Layer(192), _shrinking(192, 2)),
            self.branch(x, "branch1", _Layer(256), *factored, _shrinking(320, 2)),
            _halve(x),
        )


class _InceptionC(_Block):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        wide, tall = (1, 3), (3, 1)
        short = self.layer(x, "branch1_0", _Layer(384))
        long = self.branch(x, "branch2", _Layer(384), _Layer(448, tall), _Layer(512, wide))
        return _join(
            self.branch(x, "branch0", _Layer(256)),
            self.layer(short, "branch1_1a", _Layer(256, wide)),
            self.layer(short, "branch1_1b", _Layer(256, tall)),
            self.layer(long, "branch2_3a", _Layer(256, wide)),
            self.layer(long, "branch2_3b", _Layer(256, tall)),
            self.pooled_branch(x, 256),
        )


class InceptionV4(nn.Module):
    """The frozen backbone. Takes (N, H, W, 3) in about [-1, 1], with sides of 75 px or more.

    Example:
        >>> run = lambda x: InceptionV4().init_with_output(jax.random.key(0), x)[0]
        >>> jax.eval_shape(run, jnp.ones((1, 75, 75, 3))).final.shape
        (1, 1536)
    """

    @nn.compact
    def __call__(self, x: jax.Array) -> BackboneOutputs:
        for index, layer in enumerate((_shrinking(32, 2), _shrinking(32, 1), _Layer(64, (3, 3)))):
            x = _StemConv(layer, name=f"block{index}")(x)
        cell = (x.shape[1] // STEM_GRID, x.shape[2] // STEM_GRID)
        stem = nn.avg_pool(x, cell, cell)

        blocks = [_Mixed3, _Mixed4, _Mixed5, *[_InceptionA] * 4, _ReductionA]
        blocks += [*[_InceptionB] * 7, _ReductionB, *[_InceptionC] * 3]
        pooled = {}
        for index, block in enumerate(blocks, start=3):
            x = block(name=f"block{index}")(x)
            pooled[index] = x.mean(axis=(1, 2))
        return BackboneOutputs(stem, early=pooled[7], middle=pooled[17], final=pooled[21])


class InceptionAdditions(nn.Module):
    """Auxiliary classifier, residual connections and feature reuse, on the backbone's outputs.

    They start at zero effect: the features are then the backbone's own, followed by zeros.

    Example:
        >>> cached = BackboneOutputs(*map(jnp.ones, [(5, 4, 4, 64), (5, 384), (5, 1024), (5, 1536)]))
        >>> run = lambda x: InceptionAdditions().init_with_output(jax.random.key(0), x, train=False)[0]
        >>> jax.eval_shape(run, cached).features.shape
        (5, 2048)
    """

    hidden: int = 64
    reuse_width: int = 512
    dropout: float = 0.3

    @nn.compact
    def __call__(self, outputs: BackboneOutputs, *, train: bool) -> DeepFeatures:
        stem, early, middle, final = outputs
        # The auxiliary classifier shares its hidden layer with a residual path. With the backbone frozen,
        # its gradient would otherwise reach nothing that the features depend on.
        early = nn.relu(nn.Dense(self.hidden, name="early")(early))
        middle = nn.relu(nn.Dense(self.hidden, name="middle")(middle))
        residual = nn.Dense(final.shape[-1], kernel_init=nn.initializers.zeros, name="residual")
        final = final + residual(_join(early, middle))

        reused = nn.relu(nn.Dense(self.reuse_width, name="reuse")(stem))  # 1×1 filters
        # Each filter learns where in the crop to look: a plain mean would drown the nucleus in its surround.
        where = self.param("reuse_pooling", nn.initializers.zeros, reused.shape[1:])
        features = _join(final, (reused * where).sum(axis=(1, 2)))

        thinned = nn.Dropout(self.dropout, deterministic=not train)(features)
        return DeepFeatures(
            features, nn.Dense(2, name="logits")(thinned), nn.Dense(2, name="auxiliary")(early)
        )
