"""tensorflow-datasets builders for the papers' sets. They need neither TensorFlow nor a network.

Importing this module registers `consep`, `kumar`, `cpm17` and `mitos`. Each is built from a manual download,
unpacked into a folder of its name in TFDS's manual folder (`~/tensorflow_datasets/downloads/manual`).
"""

import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from gsnhv_jax.classes import CONSEP_CLASSES, UNKNOWN_TYPE, class_mapping
from gsnhv_jax.data.datasets import load_dataset
from gsnhv_jax.data.mitosis_sets import MitosisFrame, load_mitosis_set
from gsnhv_jax.data.samples import Dataset, LabelledImage, Sample
from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.overlay import encode_image
from gsnhv_jax.slides.images import read_image

Examples = Iterator[tuple[str, dict[str, Any]]]


def _example(
    name: str, group: str, rgb: np.ndarray, mpp: float, labels: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    # Without TensorFlow, TFDS takes an image only as the content of a file.
    return name, {"image": encode_image(rgb, ".png"), "name": name, "group": group, "mpp": mpp, **labels}


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would ask Google's storage about the set, which is not there."""


class _ManualBuilder(tfds.core.GeneratorBasedBuilder):
    """A set of images, each with its `name`, `group` (the patient) and `mpp`."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Unpack the authors' download into a folder named after the set."

    def __init__(self, *, file_format: str | None = None, **options: Any) -> None:
        # TFDS's default format can only be written with TensorFlow, and it brings ArrayRecord on Linux alone.
        usual = "array_record" if find_spec("array_record") else "parquet"
        super().__init__(file_format=file_format or usual, **options)

    def download_and_prepare(self, *, download_config: Any = None, **options: Any) -> None:
        """Build the set from the manual folder, unless that has been done."""
        config = replace(download_config or tfds.download.DownloadConfig(), try_download_gcs=False)
        super().download_and_prepare(download_config=config, **options)

    @abstractmethod
    def _label_features(self) -> dict[str, Any]: ...

    @abstractmethod
    def _read_splits(self, folder: Path) -> dict[str, Sequence[Any]]: ...

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(),
            "name": tfds.features.Text(),
            "group": tfds.features.Text(),
        }
        features |= {"mpp": np.float64, **self._label_features()}
        return _LocalInfo(
            builder=self, description=self.__doc__, features=tfds.features.FeaturesDict(features)
        )

    def _split_generators(self, manager: Any) -> dict[str, Examples]:
        try:
            folder = Path(manager.manual_dir) / self.name
        except AssertionError:
            raise InputError(
                f"TFDS's manual folder is empty. Unpack the download into {self.data_dir_root}/downloads/"
                f"manual/{self.name}, or give its folder in place of a TFDS name."
            ) from None
        splits = self._read_splits(folder)
        return {split: self._generate_examples(items) for split, items in splits.items() if items}


class _NucleiBuilder(_ManualBuilder):
    """Adds `labels`, (H, W) ids 1..N, and `types`, (N,) class indices, if the set has classes."""

    CLASSES: ClassVar[tuple[str, ...]] = ()

    def _label_features(self) -> dict[str, Any]:
        features = {"labels": tfds.features.Tensor(shape=(None, None), dtype=np.int32, encoding="zlib")}
        if self.CLASSES:
            features["types"] = tfds.features.Sequence(tfds.features.ClassLabel(names=self.CLASSES))
        return features

    def _read_splits(self, folder: Path) -> dict[str, Sequence[Any]]:
        dataset = load_dataset(folder, classes="all")
        if dataset.class_names != self.CLASSES:
            raise InputError(
                f"{folder} does not have the classes of {self.name}. Unpack the download as it is."
            )
        return {"train": dataset.train, "test": dataset.test}

    def _generate_examples(self, samples: Sequence[Sample]) -> Examples:
        for sample in samples:
            image = sample.load()
            labels = {"labels": image.labels} | ({"types": image.types} if self.CLASSES else {})
            yield _example(sample.name, sample.group, image.rgb, image.mpp, labels)


class Consep(_NucleiBuilder):
    """CoNSeP: colorectal nuclei in seven classes. Graham et al., Medical Image Analysis 58, 2019."""

    CLASSES = CONSEP_CLASSES


class Kumar(_NucleiBuilder):
    """Nuclei of seven organs, in HoVer-Net's split. Kumar et al., IEEE TMI 36(7), 2017."""


class Cpm17(_NucleiBuilder):
    """Nuclei from the Computational Precision Medicine challenge of 2017."""


class Mitos(_ManualBuilder):
    """The MITOS contests. `mitoses` and `lookalikes` are (N, 2) x, y, and `mpp` is NaN where unknown."""

    def _label_features(self) -> dict[str, Any]:
        return {
            name: tfds.features.Tensor(shape=(None, 2), dtype=np.float64)
            for name in ("mitoses", "lookalikes")
        }

    def _read_splits(self, folder: Path) -> dict[str, Sequence[Any]]:
        frames = load_mitosis_set(folder)
        return {"train": frames.train, "test": frames.test}

    def _generate_examples(self, frames: Sequence[MitosisFrame]) -> Examples:
        for frame in frames:
            points = {"mitoses": frame.mitoses, "lookalikes": frame.lookalikes}
            yield _example(frame.name, frame.case, read_image(frame.path), frame.mpp or np.nan, points)


def load_tfds(name: str, mpp: float | None, scheme: tuple[str, ...]) -> Dataset:
    """A set of nuclei from TFDS's folder, built there first if need be. `scheme` merges CoNSeP's classes."""
    builders = {builder.name: builder for builder in _NucleiBuilder.__subclasses__()}
    if name not in builders:
        raise InputError(f"{name!r} is no TFDS set of nuclei. Use one of {', '.join(builders)}.")
    builder = builders[name]()
    with redirect_stdout(sys.stderr):
        builder.download_and_prepare()
    dataset = Dataset(name, [], [], scheme if builder.CLASSES else ())
    merged = np.append(class_mapping(builder.CLASSES, dataset.class_names), [UNKNOWN_TYPE])

    def load(source: Any, index: int) -> LabelledImage:
        example = source[index]
        labels = example["labels"]
        types = merged[example["types"] if builder.CLASSES else np.full(labels.max(), UNKNOWN_TYPE)]
        return LabelledImage(example["image"], labels, types, None, mpp or float(example["mpp"]))

    for split, source in builder.as_data_source().items():
        # TFDS shuffles. In the order of their names, a seed splits them as it would in any other build.
        listed = sorted((e["name"].decode(), e["group"].decode(), index) for index, e in enumerate(source))
        for sample_name, group, index in listed:
            dataset.add(Sample(sample_name, group, partial(load, source, index)), split)
    return dataset
