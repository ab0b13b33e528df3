"""A head that was fitted to embeddings, built into the network that gave them, and taken out again."""

from dataclasses import replace
from typing import Any

from gsnhv_jax.errors import InputError
from gsnhv_jax.nuclei.description import NucleiDescription
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.results.head import Head


def check_teachable(network: NucleiNetwork) -> None:
    """Refuse a model that gives no embeddings."""
    if network.description.norm == "switchable":
        raise InputError(
            f"{network.name} keeps switchable norm, so it gives no embeddings; teach another `model=`"
        )


def with_head(
    start: NucleiNetwork, head: Head, record: dict[str, Any]
) -> tuple[NucleiDescription, dict[str, Any]]:
    """The description and variables of `start` with `head` for its classes. Its outlines stay as they are.

    `record` is added to how the model was trained.
    """
    description, shape = start.description, start.description.architecture
    assert shape is not None
    if not description.class_names:
        shape = replace(shape, context=0)  # It has learnt none.
    variables = {
        collection: {name: part for name, part in parts.items() if name != "type_decoder"}
        for collection, parts in start.variables.items()
    }
    variables["params"]["type_head"] = {"kernel": head.weights, "bias": head.bias}
    training = description.training | record | {"embeddings_of": embeddings_of(start)}
    taught = replace(description, architecture=shape, class_names=head.class_names, taught=True)
    return replace(taught, training=training), variables


def head_of(network: NucleiNetwork) -> Head:
    """The head of a taught model."""
    parameters = network.variables["params"]["type_head"]
    return Head(network.class_names, parameters["kernel"], parameters["bias"])


def embeddings_of(network: NucleiNetwork) -> str:
    """The fingerprint that models with the same outlines and embeddings share: the first one's."""
    return network.description.training.get("embeddings_of", network.fingerprint)
