"""Switchable normalisation (Luo et al., 2019), and the fixed statistics that it can fade into."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Initializer

Array = jax.Array


class _Norm(nn.Module):
    """The variables that both norms share with `flax.linen.BatchNorm`, under the same names."""

    epsilon: float = 1e-5
    scale_init: Initializer = nn.initializers.ones

    def _running(self, channels: int) -> tuple[nn.Variable, nn.Variable]:
        return (
            self.variable("batch_stats", "mean", jnp.zeros, (channels,), jnp.float32),
            self.variable("batch_stats", "var", jnp.ones, (channels,), jnp.float32),
        )

    def _gain_and_offset(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Normalising, scaling and shifting as one `gain * x + offset`."""
        channels = mean.shape[-1:]
        scale = self.param("scale", self.scale_init, channels, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, channels, jnp.float32)
        gain = scale.reshape((1,) * (mean.ndim - 1) + channels) * jax.lax.rsqrt(variance + self.epsilon)
        return gain, bias.reshape((1,) * (mean.ndim - 1) + channels) - mean * gain


class SwitchableNorm(_Norm):
    """Normalises by a learned mix of instance, layer and batch statistics.

    The mean and the variance each have their own three softmax weights, equal at the start. Statistics
    are float32 whatever the input's type. Outside training the batch statistics are running averages,
    kept in "batch_stats", while instance and layer statistics still come from the input. An output pixel
    therefore depends on the whole image, until `fixed_share` reaches 1.

    Attributes:
        epsilon: Added to the variance.
        scale_init: Initialiser of the learned scale.
        momentum: Decay of the running averages.
        fixed_share: From 0 to 1, and may be traced. How far the mixed statistics are replaced by the running
            ones, which stop updating once it is above 0. At 0 this is the published layer; at 1, `FixedNorm`.

    Example:
        >>> block, x = SwitchableNorm(), jnp.ones((1, 8, 8, 4))
        >>> jax.eval_shape(block.init_with_output, jax.random.key(0), x)[0].shape
        (1, 8, 8, 4)
    """

    momentum: float = 0.95
    fixed_share: float | Array = 0.0

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        """(N, H, W, C), or (H, W, C) as a batch of one, to the same shape and type."""
        if x.ndim not in (3, 4):
            raise ValueError(f"expected (N, H, W, C) or (H, W, C) input, got {x.shape}")
        shape, x = x.shape, x if x.ndim == 4 else x[None]
        running_mean, running_variance = self._running(x.shape[-1])
        fixed_mean, fixed_variance = running_mean.value[None], running_variance.value[None]
        values = x.astype(jnp.float32)

        # Moments about one of the image's own pixels: a large mean then cannot cancel the variance away.
        pivot = jax.lax.stop_gradient(values[:, x.shape[1] // 2, x.shape[2] // 2])
        deviation = values - pivot[:, None, None]
        drift = deviation.mean((1, 2))
        instance_mean = pivot + drift
        instance_variance = jnp.maximum(jnp.square(deviation).mean((1, 2)) - jnp.square(drift), 0)

        def pooled(axis: int) -> tuple[Array, Array]:
            mean = instance_mean.mean(axis, keepdims=True)
            return mean, (instance_variance + jnp.square(instance_mean - mean)).mean(axis, keepdims=True)

        layer_mean, layer_variance = pooled(1)
        batch_mean, batch_variance = pooled(0) if train else (fixed_mean, fixed_variance)
        if train and not self.is_initializing():
            rate = jnp.where(self.fixed_share > 0, 0.0, 1 - self.momentum)
            running_mean.value += rate * (batch_mean - fixed_mean)[0]
            running_variance.value += rate * (batch_variance - fixed_variance)[0]

        def mixed(name: str, instance: Array, layer: Array, batch: Array, fixed: Array) -> Array:
            weights = jax.nn.softmax(self.param(name, nn.initializers.zeros, (3,), jnp.float32))
            mix = weights[0] * instance + weights[1] * layer + weights[2] * batch
            return (1 - self.fixed_share) * mix + self.fixed_share * fixed

        gain, offset = self._gain_and_offset(
            mixed("mean_weights", instance_mean, layer_mean, batch_mean, fixed_mean),
            mixed("variance_weights", instance_variance, layer_variance, batch_variance, fixed_variance),
        )
        return (values * gain[:, None, None] + offset[:, None, None]).astype(x.dtype).reshape(shape)


class FixedNorm(_Norm):
    """Normalises by stored statistics alone, in training too, so each output depends on one input.

    It reads the variables of a `SwitchableNorm` or a `flax.linen.BatchNorm`.

    Example:
        >>> block, x = FixedNorm(), jnp.ones((1, 8, 8, 4))
        >>> jax.eval_shape(block.init_with_output, jax.random.key(0), x)[0].shape
        (1, 8, 8, 4)
    """

    @nn.compact
    def gain_and_offset(self, channels: int) -> tuple[Array, Array]:
        """Two (C,) arrays with `norm(x) == gain * x + offset`, for folding into a convolution."""
        mean, variance = self._running(channels)
        return self._gain_and_offset(mean.value, variance.value)

    def __call__(self, x: Array, train: bool = False) -> Array:
        """(..., C) to the same shape and type."""
        gain, offset = (jax.lax.broadcast_to_rank(part, x.ndim) for part in self.gain_and_offset(x.shape[-1]))
        return (x * gain + offset).astype(x.dtype)
