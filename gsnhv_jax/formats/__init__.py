"""Labels and annotations in; GeoJSON, Parquet, CSV and pictures out."""

__all__ = ["geoparquet"]
