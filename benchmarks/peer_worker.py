"""Times one peer in PyTorch and prints the figures as JSON. `peers.py` runs it in the peers' environment."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from importlib.metadata import version

import numpy as np
import torch
from instanseg.utils.models.InstanSeg_UNet import InstanSeg_UNet
from monai.apps.pathology.transforms import (
    HoVerNetInstanceMapPostProcessing,
    HoVerNetNuclearTypePostProcessing,
)
from monai.networks.nets import HoVerNet

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# For each: how it is made, the µm per pixel it works at, and the side of its input to infer and to train.
NETWORKS = {
    "instanseg": (
        lambda: InstanSeg_UNet(3, [[2, 2, 1]], layers=[256, 128, 64, 32], norm="BATCH"),
        0.5,
        512,
        80,
    ),
    "hovernet_fast": (lambda: HoVerNet(mode="fast", out_classes=4), 0.25, 256, None),
    "hovernet_original": (lambda: HoVerNet(mode="original", out_classes=4), 0.25, 270, 270),
}


def median_seconds(call: Callable[[], object]) -> float:
    """The median of at least 3 calls and 2 seconds, after one to warm up."""
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < 2:
        start = time.perf_counter()
        call()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def time_network(name: str) -> dict[str, float]:
    """Seconds per mm² of output, for the network alone and for a forward pass, backward pass and update."""
    make, mpp, side, training_side = NETWORKS[name]
    network = make().to(DEVICE, memory_format=torch.channels_last)

    def outputs(images: torch.Tensor) -> list[torch.Tensor]:
        result = network(images)
        return list(result.values()) if isinstance(result, dict) else [result]

    def per_mm2(call: Callable[[torch.Tensor], list[torch.Tensor]], count: int, side: int) -> float:
        images = torch.rand(count, 3, side, side).to(DEVICE, memory_format=torch.channels_last)
        made: list[torch.Size] = []
        seconds = median_seconds(lambda: made.append(call(images)[0].shape))
        return seconds / (count * made[0][-2] * made[0][-1] * (mpp / 1000) ** 2)

    network.eval()
    with torch.inference_mode():
        figures = {"inference": per_mm2(outputs, 1 if DEVICE == "cpu" else 16, side)}
    if training_side:
        network.train()
        optimizer = torch.optim.AdamW(network.parameters(), 1e-4)

        def step(images: torch.Tensor) -> list[torch.Tensor]:
            optimizer.zero_grad()
            maps = outputs(images)
            sum(one.square().mean() for one in maps).backward()
            optimizer.step()
            return maps

        # InstanSeg's 4 × 80² at 0.5 µm/px is the tissue of our batch. One HoVer-Net patch is slow enough.
        figures["training"] = per_mm2(step, 4 if name == "instanseg" else 1, training_side)
    return figures


def time_postprocessing(path: str) -> dict[str, float]:
    """Seconds for MONAI's HoVer-Net instances and types, on saved maps."""
    maps = np.load(path)
    instances, typing = (
        HoVerNetInstanceMapPostProcessing(),
        HoVerNetNuclearTypePostProcessing(return_type_map=False),
    )
    nucleus, hv, types = (torch.from_numpy(maps[name]) for name in ("nucleus", "hv", "types"))
    found = []
    seconds = median_seconds(lambda: found.append(len(typing(types, *instances(nucleus, hv))[0])))
    return {"seconds": seconds, "nuclei": found[0]}


if __name__ == "__main__":
    task = sys.argv[1]
    result = time_network(task) if task in NETWORKS else time_postprocessing(task)
    print(
        json.dumps(
            result
            | {
                "device": DEVICE,
                "versions": {name: version(name) for name in ("torch", "monai", "instanseg-torch")},
            }
        )
    )
