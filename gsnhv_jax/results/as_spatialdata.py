"""Nuclei as SpatialData: their outlines, their table, the regions and the thumbnail."""

from typing import Any

import numpy as np
import shapely

from gsnhv_jax.errors import InputError
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.results.places import places_of

try:
    import geopandas
    import pandas
    from spatialdata import SpatialData, models, transformations
except ModuleNotFoundError as error:
    raise InputError(f"{error.name} is not installed; install the extra gsnhv-jax[spatialdata]") from error


def as_spatialdata(nuclei: Nuclei, regions: Any, margin: float | None) -> SpatialData:
    """The shapes "nuclei" and "regions", the table "table" and the image "thumbnail". The unit is µm."""
    slide, table = nuclei.slide, nuclei.to_anndata(regions, margin=margin)
    if not len(nuclei):
        raise InputError(f"{slide.name} has no nuclei, and SpatialData takes no empty shapes")

    def element(shapes: Any, index: Any, **columns: Any) -> geopandas.GeoDataFrame:
        in_um = shapely.transform(shapes, lambda xy: xy * slide.mpp_xy)
        return models.ShapesModel.parse(geopandas.GeoDataFrame({"geometry": in_um, **columns}, index=index))

    shapes = {"nuclei": element(nuclei.shapes(np.arange(len(nuclei))), nuclei.column("id"))}
    if places := [one for one in places_of(slide, regions, margin, pooled=False) if not one.shape.is_empty]:
        ids, names, classes, zones, outlines = map(list, zip(*places, strict=True))
        shapes["regions"] = element(
            outlines, None, region_id=ids, region=names, region_class=classes, zone=zones
        )
    table.obs["element"] = pandas.Categorical(["nuclei"] * len(nuclei))
    table = models.TableModel.parse(table, region="nuclei", region_key="element", instance_key="id")

    images = {}
    if not slide.is_first_release:
        to_um = np.multiply(slide.size, slide.mpp_xy) / slide.thumbnail.shape[1::-1]
        images["thumbnail"] = models.Image2DModel.parse(
            slide.thumbnail,
            dims=("y", "x", "c"),
            c_coords=["r", "g", "b"],
            transformations={"global": transformations.Scale(to_um, ("x", "y"))},
        )
    return SpatialData(images=images, shapes=shapes, tables={"table": table})
