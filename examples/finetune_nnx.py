"""Fine-tune the bundled model's class head in NNX: python finetune_nnx.py FOLDER STEPS OUT.safetensors"""

import sys

import optax
from flax import nnx

from gsnhv_jax.models.bridge import AsNNX
from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.sampler import NucleiSampler

folder, steps, out = sys.argv[1], int(sys.argv[2]), sys.argv[3]
network = NucleiNetwork.load("default")
sampler = NucleiSampler(folder, network)
model = AsNNX(network.module, network.variables)
trained = nnx.All(nnx.Param, nnx.PathContains("type_head"))  # Plain nnx.Param trains the outlines too.
optimizer = nnx.Optimizer(model, optax.adam(1e-3), wrt=trained)


@nnx.jit
def step(model, optimizer, batch):
    def loss(model):
        return sampler.loss(model(batch.rgb), batch)

    value, gradients = nnx.value_and_grad(loss, argnums=nnx.DiffState(0, trained))(model)
    optimizer.update(model, gradients)
    return value


model.train()
for batch in sampler.batches(steps):
    print(f"loss {step(model, optimizer, batch):.3f}")
NucleiNetwork(network.description, model.variables).save(out)
