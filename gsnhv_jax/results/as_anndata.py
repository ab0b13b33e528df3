"""Nuclei as AnnData, for scanpy and squidpy."""

from typing import Any

import numpy as np

from gsnhv_jax.errors import InputError
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.results.places import places_of

try:
    import anndata
    import pandas
except ModuleNotFoundError as error:
    raise InputError(f"{error.name} is not installed; install the extra gsnhv-jax[anndata]") from error


def as_anndata(nuclei: Nuclei, regions: Any, margin: float | None) -> anndata.AnnData:
    """Measurements are the variables. Rows are named `slide:id`, so that those of several slides join."""
    slide, ids = nuclei.slide, nuclei.column("id")
    others = ("id", "x", "y", "class", "geometry", *(f"probability_{name}" for name in nuclei.class_names))
    measured = [name for name in nuclei.columns if name not in others]
    obs = pandas.DataFrame(
        {
            "slide": pandas.Categorical.from_codes(np.zeros(len(ids), int), [slide.stem]),
            "id": ids,
            "class": pandas.Categorical.from_codes(nuclei.types, nuclei.class_names),
            **_places(nuclei, regions, margin),
            **({} if nuclei.mitotic is None else {"mitotic": nuclei.mitotic}),
        },
        index=pandas.Index([f"{slide.stem}:{number}" for number in ids.tolist()], object),
    )
    obsm = {"spatial": nuclei.centroids * slide.mpp_xy, "probabilities": nuclei.probabilities.copy()}
    if nuclei.has_embeddings:
        obsm["embeddings"] = np.array(nuclei.embeddings)
    return anndata.AnnData(
        np.column_stack([nuclei.column(name) for name in measured]),
        obs,
        pandas.DataFrame(index=pandas.Index(measured, object)),
        uns={"gsnhv": {"mpp_xy": np.array(slide.mpp_xy), "model": dict(slide.provenance.get("model", {}))}},
        obsm=obsm,
    )


def _places(nuclei: Nuclei, regions: Any, margin: float | None) -> dict[str, pandas.Categorical]:
    """Each nucleus gets the smallest region that holds it, or failing that an outer margin."""
    places = [
        place for place in places_of(nuclei.slide, regions, margin, pooled=False) if place.zone or not margin
    ]
    places.sort(key=lambda place: (place.zone != "outer margin", -place.shape.area))
    owners = np.full(len(nuclei), -1)
    for index, place in enumerate(places):
        owners[nuclei.inside(place.shape)] = index
    fields = {"region_id": "id", "region": "name", "region_class": "class_name"}
    return {
        column: pandas.Categorical([*(getattr(place, field) for place in places), None]).take(owners)
        for column, field in (fields | ({"zone": "zone"} if margin else {})).items()
    }
