"""Nuclei as a task for the training loop: from scratch, or from an earlier model."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from gsnhv_jax.classes import allowed_classes
from gsnhv_jax.data.mixture import Mixture
from gsnhv_jax.data.patches import Patch
from gsnhv_jax.layers import FixedNorm, SwitchableNorm
from gsnhv_jax.nuclei.consistency import disagreement, two_views
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.losses import joint_loss
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.recipe import NucleiRecipe
from gsnhv_jax.nuclei.targets import training_example
from gsnhv_jax.nuclei.validation import ValidationSets, outline_score
from gsnhv_jax.training.task import Task, Validation, Variables

_TYPING_WEIGHT = 0.25  # Of the mean F_c in a model's score, beside its PQ.
# How far from the starting weights to the fine-tuned ones a model lies. On a few images, part of the way
# outlines new ones better than either end.
_BLENDS: tuple[float, ...] = (1.0, 0.5, 0.25)
_FEW_IMAGES = 100
_LEAST_PQ_KEPT = 0.95  # With more images than that, better classes may be worth slightly worse outlines.


class Phase(NamedTuple):
    """Whether the norms' statistics are fixed, and whether only the class head learns."""

    fixed: bool
    head_only: bool


_HEAD_ONLY = Phase(fixed=True, head_only=True)


class NucleiTask(Task):
    """Trains a nuclei network on patches.

    Attributes:
        description: Of the model that it makes, with the thresholds that tuning starts from.
        start: The model being fine-tuned, or None.
        validation: The held-out images.
    """

    def __init__(
        self,
        recipe: NucleiRecipe,
        data: Mixture,
        draw: Callable[[np.random.Generator], Patch],
        validation: ValidationSets,
        *,
        start: NucleiNetwork | None = None,
        module: nn.Module | None = None,
    ) -> None:
        """`start` is the model to fine-tune; `module` is a user's own network, in place of GSN-HVNET."""
        self._recipe, self._draw, self._own = recipe, draw, module
        self.validation, self.start = validation, start
        class_names, self._allowed = data.class_names, data.allowed
        few = sum(len(its.train) for its in data.sets) < _FEW_IMAGES
        self._blends, self._floor = (_BLENDS, 1.0) if few else (_BLENDS[:1], _LEAST_PQ_KEPT)
        if start:
            terms = recipe.terms or start.description.terms
            self.description = replace(start.description, class_names=class_names, terms=terms)
        else:
            local = module is not None or recipe.norm == "batch" or recipe.fade is not None
            self.description = NucleiDescription(
                None if module else recipe.model,
                class_names,
                "fixed" if local else "switchable",
                recipe.mpp,
                recipe.patch,
                recipe.halo,
                recipe.watershed,
                terms=recipe.terms,
            )

    def network(self, variables: Variables) -> NucleiNetwork:
        """The network with these variables, as it will be saved."""
        return NucleiNetwork(self.description, variables, module=self._own)

    def phase(self, step: int) -> Phase:
        recipe = self._recipe
        if self.start:
            # At least one step that leaves the outlines alone, so that the starting ones can be chosen.
            share = recipe.head_only if self.description.class_names else 0
            return Phase(self.description.norm == "fixed", step < max(share * recipe.steps, 1))
        faded = recipe.fade is not None and step >= min(recipe.fade[1] * recipe.steps, recipe.steps - 1)
        return Phase(faded and recipe.norm == "switchable" and not self._own, head_only=False)

    def trains(self, path: tuple[str, ...], phase: Phase) -> bool:
        return not phase.head_only or path[0].startswith("type_")

    def _module(self, step: jax.Array | int, phase: Phase) -> nn.Module:
        recipe = self._recipe
        if self._own:
            return self._own
        norm: Callable[..., nn.Module] = SwitchableNorm
        if phase.fixed:
            norm = FixedNorm
        elif recipe.norm == "batch" and not self.start:
            norm = partial(nn.BatchNorm, momentum=SwitchableNorm.momentum)
        elif recipe.fade is not None and not self.start:
            begin, end = recipe.fade
            left = jnp.clip((end - step / recipe.steps) / (end - begin), 0, 1)
            # Slowest at its end, where the last of the image's own statistics is hardest to give up.
            norm = partial(SwitchableNorm, fixed_share=1 - left**2)
        return self.description.module().clone(norm=norm, dtype=jnp.dtype(recipe.dtype), remat=recipe.remat)

    def init(self, key: jax.Array) -> Variables:
        module = self._module(0, Phase(fixed=self.phase(0).fixed and bool(self.start), head_only=False))
        blank = np.zeros((1, self._recipe.patch, self._recipe.patch, 3), np.uint8)
        fresh = jax.device_get(jax.jit(partial(module.init, train=False))(key, blank))
        if not self.start:
            return fresh
        variables, earlier = flatten_dict(fresh), flatten_dict(self.start.variables)
        before, now = self.start.description.class_names, self.description.class_names
        # A class starts from the earlier ones that it overlaps, so that the first steps already make sense.
        related = allowed_classes(now, before).astype(np.float32)
        for path in variables.keys() & earlier.keys():
            if before == now or path[1] != "type_head":
                variables[path] = earlier[path]
            elif related.any(axis=1).all() and earlier[path].shape[-1] == len(before):
                variables[path] = earlier[path] @ (related.T / related.sum(axis=1))
        return unflatten_dict(variables)

    def example(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        patch = self._draw(rng)
        example = training_example(patch)
        return example if patch.restained is None else two_views(example, patch.restained, rng)

    def loss(
        self, variables: Variables, batch: dict[str, jax.Array], step: jax.Array, key: jax.Array, phase: Phase
    ) -> tuple[jax.Array, dict[str, jax.Array], Variables]:
        config, batch = self._recipe.loss, dict(batch)
        if (shift := batch.pop("shift", None)) is not None:
            batch = {name: views.reshape(-1, *views.shape[2:]) for name, views in batch.items()}
        maps, updated = self._module(step, phase).apply(
            variables, batch["rgb"], train=not phase.head_only, mutable=["batch_stats"], rngs={"dropout": key}
        )
        loss, terms = joint_loss(maps, batch, config, self._allowed)
        if shift is not None:
            terms["consistency"] = disagreement(maps, shift, config.type_stride)
            loss += config.consistency * terms["consistency"]
        return loss, terms, dict(updated)

    def kept_outlines(self, variables: Variables) -> bool:
        """Whether these variables outline nuclei exactly as the starting model does."""
        if not self.start:
            return False
        before, after = flatten_dict(self.start.variables["params"]), flatten_dict(variables["params"])
        return all(
            self.trains(path, _HEAD_ONLY) or np.array_equal(before[path], after[path]) for path in after
        )

    @cached_property
    def _starting_pq(self) -> float:
        if not self.start:
            return 0.0
        return outline_score(self.validation.score(self.validation.predict(self.start), self.start.watershed))

    def validate(self, variables: Variables, step: int) -> Validation:
        phase = self.phase(step - 1)
        if not phase.fixed and self.phase(self._recipe.steps - 1).fixed:
            return Validation(None)  # Until the fade ends, the saved model would not be the one in training.
        if not self.start or phase.head_only:
            return self._judge(variables, phase)
        results = [self._judge(self._blended(self.start, variables, share), phase) for share in self._blends]
        return max(results, key=lambda result: -np.inf if result.score is None else result.score)

    def _blended(self, start: NucleiNetwork, variables: Variables, share: float) -> Variables:
        """The class head may be new, so it stays as trained."""
        before, blend = flatten_dict(start.variables), flatten_dict(variables)
        for path, value in blend.items():
            if not self.trains(path[1:], _HEAD_ONLY):
                blend[path] = share * value + (1 - share) * before[path]
        return unflatten_dict(blend)

    def _judge(self, variables: Variables, phase: Phase) -> Validation:
        network = self.network(variables)
        maps = self.validation.predict(network)
        scores = self.validation.score(maps, network.watershed, self.description.class_names)
        scalars = {
            f"{name}/{key}": summary[key]
            for name, summary in scores.items()
            for key in ("pq", "dice", "aji", "f_d", "recall", "balanced_accuracy")
            if summary.get(key) is not None
        }
        typing = {
            f"{name}/f_c/{kind}": value
            for name, summary in scores.items()
            for kind, value in summary.get("f_c", summary.get("f1", {})).items()
            if value is not None
        }
        pq = outline_score(scores)
        score = pq + _TYPING_WEIGHT * sum(typing.values()) / max(len(typing), 1)
        eligible = phase.head_only or pq >= self._floor * self._starting_pq
        pictures = self.validation.pictures(maps, network)
        return Validation(score if eligible else None, scalars | typing, pictures, variables)
