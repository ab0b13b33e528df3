"""Labels and annotations in; GeoJSON, Parquet, CSV and pictures out."""
