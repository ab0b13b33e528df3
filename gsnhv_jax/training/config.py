"""The settings of the training loop. They import no JAX, so that `--help` is quick."""

from dataclasses import dataclass
from typing import Literal

from gsnhv_jax.errors import InputError


@dataclass(frozen=True)
class OptimizerConfig:
    """How parameters are updated.

    Attributes:
        name: "muon" orthogonalises the updates of convolution kernels and uses AdamW for the rest.
        learning_rate: The peak rate.
        weight_decay: Decoupled decay of kernels, per unit of learning rate.
        warmup: Share of the steps over which the rate rises from 0.
        decay: Share of the steps, at the end, over which it falls linearly to 0.
        clip_norm: Gradients with a larger global norm are scaled down to it; None leaves them.
    """

    name: Literal["muon", "adamw"] = "muon"
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    warmup: float = 0.02
    decay: float = 0.7
    clip_norm: float | None = 2.0

    def __post_init__(self) -> None:
        for name in ("learning_rate", "clip_norm"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"optimizer.{name} must be above 0, got {value}")
        for name in ("warmup", "decay"):
            if not 0 <= (value := getattr(self, name)) <= 1:
                raise InputError(f"optimizer.{name} must be a share of the steps, from 0 to 1, got {value}")


@dataclass(frozen=True)
class LoopConfig:
    """How long and in what batches a network trains.

    Attributes:
        steps: Updates in all.
        batch_size: Examples in an update, over all devices and hosts.
        accumulate: Parts that a batch is cut into and run one after another, to save memory.
        seed: Fixes the starting weights and every example.
        validate_every: Steps between validations, each with a checkpoint.
        patience: Stop early after this many validations without a better score; None never does.
        log_every: Steps between lines of the log.
        average_decay: Decay of the moving average of the weights, which is what is validated; 0 for none.
        optimizer: How parameters are updated.
    """

    steps: int = 1000
    batch_size: int = 4
    accumulate: int = 1
    seed: int = 0
    validate_every: int = 250
    patience: int | None = None
    log_every: int = 20
    average_decay: float = 0.998
    optimizer: OptimizerConfig = OptimizerConfig()

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "accumulate", "validate_every", "log_every", "patience"):
            if (value := getattr(self, name)) is not None and not 1 <= value < 2**31:
                raise InputError(f"{name} must be at least 1 and below 2**31, got {value}")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed must be at least 0 and below 2**63, got {self.seed}")
        if not 0 <= self.average_decay <= 1:
            raise InputError(f"average_decay must be from 0 to 1, got {self.average_decay}")
