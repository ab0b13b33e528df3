"""GeoParquet 1.1, in pixel coordinates."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gsnhv_jax.atomic import atomic_path
from gsnhv_jax.formats.tables import rebatch

__all__ = ["write_geoparquet"]

ROW_GROUP_ROWS = 2048  # A look at one place decodes whole groups, of about 1 KB a nucleus.

# A missing "crs" would mean longitude and latitude; null means none. An empty list allows any geometry type.
_GEO = {
    "version": "1.1.0",
    "primary_column": "geometry",
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": [], "crs": None}},
}


def write_geoparquet(path: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    """Stream tables of `schema`, whose `geometry` is WKB, into one file. An `id` column counts from 1.

    Example:
        >>> import shapely
        >>> table = pa.table({"class": ["round"], "geometry": [shapely.Point(5, 5).buffer(2).wkb]})
        >>> write_geoparquet(Path("one.parquet"), [table], table.schema)
        >>> pq.read_table("one.parquet").column_names
        ['id', 'class', 'geometry']
    """
    numbered = schema.insert(0, pa.field("id", pa.int64())).with_metadata({"geo": json.dumps(_GEO)})
    statistics = [name for name in numbered.names if name != "geometry"]
    with (
        atomic_path(path) as partial,
        partial.open("wb") as file,
        pq.ParquetWriter(
            file, numbered, compression="zstd", use_dictionary=["class"], write_statistics=statistics
        ) as writer,
    ):
        for index, rows in enumerate(rebatch(tables, ROW_GROUP_ROWS)):
            ids = index * ROW_GROUP_ROWS + 1 + np.arange(len(rows))
            writer.write_batch(rows.add_column(0, "id", pa.array(ids)))
