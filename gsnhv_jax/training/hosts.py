"""Several hosts that train one network."""

import ipaddress
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import jax
from jax.experimental.multihost_utils import sync_global_devices

from gsnhv_jax.errors import InputError


@contextmanager
def joined_hosts(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> Iterator[None]:
    """Join the other hosts, which SLURM or a TPU pod names if no `coordinator` (HOST:PORT) is given."""
    jax.config.update("jax_enable_preemption_service", False)  # It swallows SIGTERM, which `fit` acts on.
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            local_device_ids=None if coordinator else slurm_gpus(os.environ),
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=bind_address(coordinator) if coordinator else None,
        )
    except (ValueError, socket.gaierror) as error:
        raise InputError(
            f"cannot join the other hosts ({error}); check `coordinator=`, `processes=` and `process_id=`"
        ) from error
    yield
    # The first host goes on to tune and report, and JAX aborts it five minutes after another one exits.
    sync_global_devices("finished")


def bind_address(coordinator: str) -> str | None:
    """Where the first host listens: at `coordinator` alone if the others can reach that, else everywhere.

    Debian resolves a machine's own name to loopback, where only a run on one machine would find it.
    """
    host = coordinator.rpartition(":")[0].strip("[]")
    address = socket.getaddrinfo(host, None)[0][4][0]
    is_own_name = host not in (address, "localhost") and ipaddress.ip_address(address).is_loopback
    return None if is_own_name else coordinator


def slurm_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """This task's share of the GPUs that it sees. JAX alone takes one a task, and leaves the rest idle."""
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if not visible or "SLURM_STEP_NUM_NODES" not in environment or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    gpus = list(range(len(visible.split(","))))
    tasks = -(-int(environment["SLURM_NTASKS"]) // int(environment["SLURM_STEP_NUM_NODES"]))
    if "SLURM_GPUS_PER_TASK" in environment or len(gpus) < tasks:  # SLURM has shared them out already.
        return gpus
    share = len(gpus) // tasks
    return gpus[int(environment["SLURM_LOCALID"]) * share :][:share]
