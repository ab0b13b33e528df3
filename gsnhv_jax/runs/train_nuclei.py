"""A nuclei training run: from folders of labelled images to a saved model with tuned thresholds."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np

from gsnhv_jax.classes import UNKNOWN_TYPE, class_mapping
from gsnhv_jax.data.datasets import load_dataset, split_validation
from gsnhv_jax.data.patches import PatchSampler
from gsnhv_jax.data.samples import Dataset, LabelledImage, Sample
from gsnhv_jax.data.synthetic import generated_dataset
from gsnhv_jax.errors import InputError
from gsnhv_jax.models.saved import MODEL_FILE, save_model
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.recipe import DataConfig, NucleiRecipe
from gsnhv_jax.nuclei.segmenter import Segmenter
from gsnhv_jax.nuclei.task import NucleiTask
from gsnhv_jax.nuclei.validation import ValidationSets
from gsnhv_jax.progress import Progress
from gsnhv_jax.runs.training_report import DataSummary, report_model
from gsnhv_jax.runtime import reuse_freed_memory
from gsnhv_jax.training.loop import fit
from gsnhv_jax.training.run_folder import claim_run
from gsnhv_jax.training.task import Variables

_IMAGES_TO_RETUNE = 4


class TrainingData:
    """The samples of a run, split, with their types in terms of one list of classes.

    Attributes:
        dataset: The main set.
        class_names: The classes that the model will have.
        train: The samples to train on, a list for each set with its weight.
        validation: The held-out samples of each set, by name. The main set comes first.
    """

    def __init__(
        self,
        config: DataConfig,
        seed: int,
        *,
        known_classes: tuple[str, ...] = (),
        progress: Progress | None = None,
    ) -> None:
        """`known_classes` are a starting model's. If they include the data's, they and its head are kept."""
        scheme = "paper" if config.classes == "none" else config.classes
        load = partial(load_dataset, classes=scheme, progress=progress)
        self.dataset = load(config.path, mpp=config.mpp) if config.path else generated_dataset()
        self.class_names = () if config.classes == "none" else self.dataset.class_names
        if self.class_names and set(map(str.casefold, self.class_names)) <= set(
            map(str.casefold, known_classes)
        ):
            self.class_names = known_classes
        self.train: list[tuple[Sequence[Sample], float]] = []
        self.validation: dict[str, Sequence[Sample]] = {}
        for index, dataset in enumerate([self.dataset, *map(load, config.extra)]):
            train, held_out = split_validation(self._retyped(dataset), config.validation, seed)
            self.train.append((train, config.extra_weight if index else 1.0))
            if held_out:
                self.validation[f"extra{index}" if index else "main"] = held_out
        for index, path in enumerate(config.unseen, 1):
            self.validation[f"unseen{index}"] = self._retyped(load(path))
        if not self.train[0][0]:
            raise InputError(
                f"{config.path}: no images are left to train on; add some, or lower data.validation"
            )

    def _retyped(self, dataset: Dataset) -> list[Sample]:
        mapping = np.append(class_mapping(dataset.class_names, self.class_names), [UNKNOWN_TYPE])

        def load(sample: Sample) -> LabelledImage:
            image = sample.load()
            return replace(image, types=mapping[image.types])

        return [replace(sample, load=partial(load, sample)) for sample in dataset.train]


def make_task(
    recipe: NucleiRecipe,
    data: TrainingData,
    start: NucleiNetwork | None = None,
    module: nn.Module | None = None,
) -> tuple[NucleiTask, PatchSampler]:
    """Read the images, and return the task with the sampler that feeds it. `start` is to be fine-tuned."""
    mpp = start.mpp if start else recipe.mpp
    sampler = PatchSampler(data.train, side=recipe.patch, mpp=mpp, config=recipe.augment)
    validation = ValidationSets(data.validation, mpp)
    if not validation.images:  # Nothing with a nucleus was held out, so there is only this to choose by.
        validation = ValidationSets({"training": data.train[0][0]}, mpp)
    if not validation.images:
        raise InputError(f"{recipe.data.path}: the labels hold no nuclei, so there is nothing to learn")
    return NucleiTask(recipe, data.class_names, sampler.draw, validation, start=start, module=module), sampler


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
    """
    out = Path(out)
    reuse_freed_memory()
    start = NucleiNetwork.load(recipe.init, module=module) if recipe.init else None
    known = start.description.class_names if start else ()
    data = TrainingData(recipe.data, recipe.seed, known_classes=known, progress=progress)
    held_out = data.validation.get("main", [])
    summary = DataSummary(
        replace(data.dataset, class_names=data.class_names), data.train[0][0], held_out, progress
    )
    if jax.process_index() == 0:
        tell(summary.text())
    task, sampler = make_task(recipe, data, start, module)
    validation = task.validation
    record = {"steps": recipe.steps, "data": data.dataset.name, "init": start and start.fingerprint}

    def save(variables: Variables, **changes: object) -> None:
        description = replace(task.description, training=record, **changes)  # type: ignore[arg-type]
        save_model(out / MODEL_FILE, "nuclei", description.to_json(), variables)

    found = {
        "classes": data.class_names,
        "training_images": sampler.fingerprint,
        "init_model": record["init"],
    }
    with claim_run(out, asdict(recipe) | found):
        if jax.process_index() == 0:
            tell(f"Check the overlays in {summary.write(out)}")
        best = fit(
            task, _loop_settings(recipe), out, progress, on_best=lambda variables, step: save(variables)
        )
        kept_outlines = task.kept_outlines(best)
        if kept_outlines and data.class_names and recipe.head_only < 1:
            # Usual where the labels are our own outlines with corrected classes.
            tell("Training did not improve the outlines, so the class head now gets all the steps.")
            alone = replace(recipe, head_only=1)
            task = NucleiTask(alone, data.class_names, sampler.draw, validation, start=start, module=module)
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
        tell(
            report_model(Segmenter(network), held_out, data.class_names, out, start=before, progress=progress)
        )
        return network


def _loop_settings(recipe: NucleiRecipe) -> NucleiRecipe:
    rate = recipe.optimizer.learning_rate * (recipe.init_rate if recipe.init else 1)
    return replace(recipe, optimizer=replace(recipe.optimizer, learning_rate=rate))
