"""A taught model's classes for nuclei that are stored with their embeddings, without running the network."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from gsnhv_jax.errors import InputError
from gsnhv_jax.formats.geoparquet import write_geoparquet
from gsnhv_jax.formats.names import FILE_NAMES, NUCLEI_FILES
from gsnhv_jax.jobs.output_folder import OutputFolder
from gsnhv_jax.nuclei.engine import NucleiEngine
from gsnhv_jax.nuclei.measure import nuclei_schema
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.result_embeddings import Embeddings
from gsnhv_jax.nuclei.taught import head_of
from gsnhv_jax.results.loading import load_nuclei
from gsnhv_jax.results.nuclei import Nuclei
from gsnhv_jax.slides.base import Slide

_TABLE, _EMBEDDINGS = NUCLEI_FILES.table, FILE_NAMES["embeddings"]


def relabel(folder: OutputFolder, network: NucleiEngine, slide: Slide) -> bool:
    """Start `folder` and write its table, if all that differs from what it holds is the taught head."""
    if not isinstance(network, NucleiNetwork) or not folder.differs_only_in("model", [_TABLE, _EMBEDDINGS]):
        return False
    embeddings = None
    with suppress(InputError):
        earlier = load_nuclei(folder.path)
        embeddings = Embeddings(earlier, network)
    if embeddings is None or embeddings.stored is None:
        return False
    schema, partial = nuclei_schema(network.class_names), folder.path / f".partial-relabelled-{_TABLE}"
    write_geoparquet(partial, _relabelled(earlier, embeddings, network, schema), schema)
    slide.lose(earlier.slide.lost)
    folder.keep(_EMBEDDINGS)
    folder.start()
    with folder.writing(_TABLE) as path:
        partial.replace(path)
    return True


def _relabelled(
    nuclei: Nuclei, embeddings: Embeddings, network: NucleiNetwork, schema: pa.Schema
) -> Iterator[pa.Table]:
    head, done = head_of(network), 0
    kept = [name for name in schema.names if name != "class" and not name.startswith("probability_")]
    for rows in nuclei.tables(kept):
        probabilities = head.probabilities(embeddings.of(np.arange(done, done + len(rows))))
        done += len(rows)
        columns = {name: rows[name] for name in kept}
        columns["class"] = pa.array(head.class_names).take(probabilities.argmax(axis=1))
        for name, values in zip(head.class_names, probabilities.T, strict=True):
            columns[f"probability_{name}"] = values
        yield pa.table(columns, schema)
