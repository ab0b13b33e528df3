"""A nuclei training run: from folders of labelled images to a saved model with tuned thresholds."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import flax.linen as nn
import jax

from gsnhv_jax.data.mixture import Mixture
from gsnhv_jax.data.patches import PatchSampler
from gsnhv_jax.errors import InputError
from gsnhv_jax.models.saved import MODEL_FILE, save_model
from gsnhv_jax.nuclei.consistency import SHIFT
from gsnhv_jax.nuclei.from_points import outlined_by
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.recipe import NucleiRecipe
from gsnhv_jax.nuclei.segmenter import Segmenter
from gsnhv_jax.nuclei.task import NucleiTask
from gsnhv_jax.nuclei.validation import ValidationSets
from gsnhv_jax.progress import Progress
from gsnhv_jax.runs.data_summary import DataSummary
from gsnhv_jax.runs.training_report import report_model
from gsnhv_jax.runtime import reuse_freed_memory
from gsnhv_jax.scoring.report import REPORT_FILE
from gsnhv_jax.training.loop import fit
from gsnhv_jax.training.run_folder import claim_run, stored_setting
from gsnhv_jax.training.task import Variables

__all__ = ["train_nuclei"]

_IMAGES_TO_RETUNE = 4
_FORMER_DEFAULTS = {"4f11e58712d0c87a": "nuclei-0.1"}  # By fingerprint.


def make_task(
    recipe: NucleiRecipe, data: Mixture, start: NucleiNetwork | None = None, module: nn.Module | None = None
) -> tuple[NucleiTask, PatchSampler]:
    """Read the images, and return the task with the sampler that feeds it. `start` is to be fine-tuned."""
    mpp = start.mpp if start else recipe.mpp
    teacher = cache(lambda: start or NucleiNetwork.load())
    sets = [([outlined_by(teacher, s) for s in its.train], its.share) for its in data.sets if its.train]
    twice = recipe.loss.consistency > 0
    sampler = PatchSampler(
        sets, side=recipe.patch + twice * SHIFT, mpp=mpp, config=recipe.augment, twice=twice
    )
    validation = ValidationSets({its.name: its.validation for its in data.sets}, mpp, data.allowed)
    if not validation.images:  # Nothing with a nucleus was held out, so there is only this to choose by.
        first = next(its.train for its in data.sets if its.train)
        validation = ValidationSets({"training": first}, mpp, data.allowed)
    if not validation.images:
        raise InputError(f"{data.sets[0].name}: the labels hold no nuclei, so there is nothing to learn")
    return NucleiTask(recipe, data, sampler.draw, validation, start=start, module=module), sampler


def train_nuclei(
    recipe: NucleiRecipe,
    out: str | Path,
    *,
    module: nn.Module | None = None,
    progress: Progress | None = None,
    tell: Callable[[str], None] = lambda message: None,
) -> NucleiNetwork:
    """Train in the folder `out`, or resume there, and leave the best model in it as `model.safetensors`.

    Args:
        recipe: The settings.
        out: A new or empty folder, or a run with the same settings and data.
        module: A Linen module of your own, called as `module(rgb, train=...)` and returning `NucleiMaps`.
        progress: Called with a description, the work done and the total.
        tell: Called with what was found in the data, and with the closing scores.

    Example:
        >>> from gsnhv_jax.models import NucleiMaps
        >>> from gsnhv_jax.nuclei.recipe import DataConfig
        >>> class Tiny(nn.Module):
        ...     @nn.compact
        ...     def __call__(self, rgb, train=False):
        ...         maps = nn.Conv(3, (3, 3))(rgb / 255)
        ...         return NucleiMaps(nucleus=maps[..., 0], hv=maps[..., 1:])
        >>> recipe = NucleiRecipe(steps=2, patch=64, data=DataConfig(classes="none"))  # On generated tissue.
        >>> train_nuclei(recipe, "run", module=Tiny()).class_names
        ('nucleus',)
    """
    out = Path(out)
    reuse_freed_memory()
    recipe = _as_begun(recipe, out)
    start = _starting_model(recipe.init, out, module) if recipe.init else None
    known = start.description.class_names if start else ()
    data = Mixture(recipe.data, recipe.seed, known_classes=known, progress=progress)
    summary = DataSummary(data, progress)
    if jax.process_index() == 0:
        tell(summary.text())
    task, sampler = make_task(recipe, data, start, module)
    validation = task.validation
    earlier = start.description.training.get("images", []) if start else []
    record = {
        "data": ", ".join(its.dataset.name for its in data.sets if its.train),
        "init": start and start.fingerprint,
        "images": sorted({*earlier, *summary.checksums}),
    }

    def save(variables: Variables, step: int | None = None, **changes: object) -> None:
        """A `step` marks the model of a run that is still going."""
        reached = {"steps": recipe.steps} if step is None else {"steps": step, "unfinished_of": recipe.steps}
        description = replace(task.description, training=reached | record, **changes)  # type: ignore[arg-type]
        save_model(out / MODEL_FILE, "nuclei", description.to_json(), variables)

    found = {
        "classes": data.class_names,
        "training_images": sampler.fingerprint,
        "validation_images": validation.fingerprint,
        "init_model": record["init"],
    }
    with claim_run(out, asdict(recipe) | found):
        if (out / REPORT_FILE).exists() and (out / MODEL_FILE).exists():
            tell(f"{out} is finished, and is left as it is.")
            return NucleiNetwork.load(out, module=module)
        if jax.process_index() == 0:
            tell(f"Check the overlays in {summary.write(out)}")
        best = fit(task, _loop_settings(recipe), out, progress, on_best=save)
        kept_outlines = task.kept_outlines(best)
        if kept_outlines and data.class_names and recipe.head_only < 1:
            # Usual where the labels are our own outlines with corrected classes.
            tell("Training did not improve the outlines, so the class head now gets all the steps.")
            alone = replace(recipe, head_only=1)
            task = NucleiTask(alone, data, sampler.draw, validation, start=start, module=module)
            best = fit(task, _loop_settings(alone), out / "head", progress)
        if jax.process_index() != 0:
            return task.network(best)
        if kept_outlines:
            tell("The outlines are those of the starting model.")
        # Thresholds tuned on an image or two do worse on other images than those that a model came with.
        too_few = start and sum(map(len, validation.images.values())) < _IMAGES_TO_RETUNE
        tuned = not (kept_outlines or too_few)
        save(
            best,
            watershed=validation.tune(task.network(best), progress) if tuned else task.description.watershed,
        )
        network, before = NucleiNetwork.load(out, module=module), Segmenter(start) if start else None
        main = next((its for its in data.sets if its.validation), data.sets[0])
        held_out, labels = data.held_out_in_own_terms(main)
        tell(report_model(Segmenter(network), held_out, labels, out, start=before, progress=progress))
        return network


def _as_begun(recipe: NucleiRecipe, out: Path) -> NucleiRecipe:
    """A run of a release that did not weigh by nucleus goes on with the loss that it began with."""
    if isinstance(loss := stored_setting(out, "loss"), dict) and "by_nucleus" not in loss:
        return replace(recipe, loss=replace(recipe.loss, by_nucleus=False))
    return recipe


def _starting_model(init: str, out: Path, module: nn.Module | None) -> NucleiNetwork:
    """A run that started from an earlier release's default model goes on from that one."""
    former = _FORMER_DEFAULTS.get(stored_setting(out, "init_model")) if init == "default" else None
    return NucleiNetwork.load(former or init, module=module)


def _loop_settings(recipe: NucleiRecipe) -> NucleiRecipe:
    rate = recipe.optimizer.learning_rate * (recipe.init_rate if recipe.init else 1)
    return replace(recipe, optimizer=replace(recipe.optimizer, learning_rate=rate))
