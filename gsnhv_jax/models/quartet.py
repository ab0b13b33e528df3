"""Mito-Quartet, and the single classifiers that the paper compares it with."""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

Branches = Literal["quartet", "cnn", "mlp", "rnn", "gru", "bilstm"]


class MitoQuartet(nn.Module):
    """(N, features) → (N, 2) logits of "not a mitosis" and "mitosis".

    The vector is cut into `tokens` equal pieces, the last padded with zeros. "quartet" joins a CNN, two GRU
    layers, self-attention over the GRU's output and a Bi-LSTM; the other choices keep one branch before the
    same dense layers.

    Example:
        >>> run = lambda x: MitoQuartet().init_with_output(jax.random.key(0), x, train=False)[0]
        >>> jax.eval_shape(run, jnp.ones((5, 100))).shape
        (5, 2)
    """

    branches: Branches = "quartet"
    tokens: int = 8
    width: int = 32
    dropout: float = 0.3

    @nn.compact
    def __call__(self, features: jax.Array, *, train: bool) -> jax.Array:
        dropout = nn.Dropout(self.dropout, deterministic=not train)
        padded = jnp.pad(dropout(features), ((0, 0), (0, -features.shape[1] % self.tokens)))
        tokens = padded.reshape(len(features), self.tokens, -1)

        joined = []
        if self.branches in ("quartet", "cnn"):
            joined.append(self._convolve(tokens))
        if self.branches in ("quartet", "gru"):
            states = _run(nn.GRUCell(self.width, name="gru0"), tokens)
            states = _run(nn.GRUCell(self.width, name="gru1"), states)
            joined.append(states[:, -1])
        if self.branches == "quartet":
            joined.append(nn.MultiHeadAttention(num_heads=1, name="attention")(states).mean(axis=1))
        if self.branches in ("quartet", "bilstm"):
            forward = _run(nn.OptimizedLSTMCell(self.width, name="lstm_forward"), tokens)
            backward = _run(nn.OptimizedLSTMCell(self.width, name="lstm_backward"), tokens[:, ::-1])
            joined += [forward[:, -1], backward[:, -1]]
        if self.branches == "rnn":
            joined.append(_run(nn.SimpleCell(self.width, name="rnn"), tokens)[:, -1])
        if self.branches == "mlp":
            joined.append(nn.relu(nn.Dense(2 * self.width, name="mlp")(padded)))

        hidden = nn.relu(nn.Dense(2 * self.width, name="hidden")(jnp.concatenate(joined, axis=-1)))
        return nn.Dense(2, name="logits")(dropout(hidden))

    def _convolve(self, tokens: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(self.width, (3,), name="conv0")(tokens))
        x = nn.avg_pool(x, (2,), (2,), padding="SAME")
        return nn.relu(nn.Conv(self.width, (3,), name="conv1")(x)).reshape(len(x), -1)


def _run(cell: nn.RNNCellBase, tokens: jax.Array) -> Any:
    """The cell's (N, tokens, width) outputs."""
    return nn.RNN(cell)(tokens)
