"""Fine-tune the bundled model in a plain Optax loop: python finetune_optax.py FOLDER STEPS OUT.safetensors"""

import sys

import jax
import optax

from gsnhv_jax.nuclei.network import NucleiNetwork
from gsnhv_jax.nuclei.sampler import NucleiSampler

folder, steps, out = sys.argv[1], int(sys.argv[2]), sys.argv[3]
network = NucleiNetwork.load("default")
sampler, params = NucleiSampler(folder, network), network.variables["params"]
optimizer = optax.chain(optax.clip_by_global_norm(2), optax.adam(optax.cosine_decay_schedule(1e-4, steps)))
state = optimizer.init(params)


@jax.jit
def step(params, state, batch):
    def loss(params):  # The bundled model's statistics are fixed, so only its parameters change.
        return sampler.loss(network.module.apply({**network.variables, "params": params}, batch.rgb), batch)

    value, gradients = jax.value_and_grad(loss)(params)
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state, value


for batch in sampler.batches(steps):
    params, state, value = step(params, state, batch)
    print(f"loss {value:.3f}")
NucleiNetwork(network.description, {**network.variables, "params": params}).save(out)
