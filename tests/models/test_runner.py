import threading
from concurrent.futures import ThreadPoolExecutor

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gsnhv_jax import InputError
from gsnhv_jax.models import runner as runners
from gsnhv_jax.models.runner import Runner

KERNEL = np.random.default_rng(0).normal(size=(3, 2)).astype(np.float32)
VARIABLES = {"params": {"kernel": KERNEL}}
ROWS = np.random.default_rng(1).normal(size=(21, 3)).astype(np.float32)


class Product(nn.Module):
    """Also tells each row how large its batch was, and what its rows add up to."""

    @nn.compact
    def __call__(self, x, train):
        kernel = self.param("kernel", nn.initializers.zeros, (3, 2))
        return x @ kernel.astype(x.dtype), jnp.full(len(x), len(x)), jnp.full(len(x), x.sum())


@pytest.mark.parametrize(("count", "size"), [(1, 1), (1, 8), (8, 8), (21, 8), (21, 1)])
def test_any_number_of_rows_come_back_in_order_from_batches_of_one_size(count, size):
    products, sizes, _ = Runner()(Product(), VARIABLES, ROWS[:count], size=size)
    np.testing.assert_allclose(products, ROWS[:count].astype(float) @ KERNEL, atol=1e-5)
    assert sizes.tolist() == [size] * count


def test_one_callers_batches_are_on_every_device_at_once(monkeypatch):
    streams, used, program = runners.stream_count(), set(), runners._program
    together = threading.Barrier(streams, timeout=120)

    def watched(*arguments):
        together.wait()
        results = program(*arguments)
        used.update(results[0].devices())
        return results

    monkeypatch.setattr(runners, "_program", watched)
    Runner()(Product(), VARIABLES, np.ones((streams, 3), np.float32), size=1)
    assert used == set(jax.local_devices()) and len(used) > 1


@pytest.mark.parametrize("accelerator", [False, True])
def test_threads_share_larger_batches_on_an_accelerator_alone(monkeypatch, accelerator):
    runner, module, streams = Runner(), Product(), runners._streams()
    held, all_waiting = [], threading.Barrier(3, lambda: [streams.submit(*call) for call in held], 120)

    class Busy:
        def submit(self, *call):
            held.append(call)
            all_waiting.wait()

    monkeypatch.setattr(runners, "on_accelerator", lambda: accelerator)
    monkeypatch.setattr(runners, "_streams", Busy)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda row: runner(module, VARIABLES, row[None], size=1), ROWS[:3]))
    products, sizes, sums = map(np.concatenate, zip(*found, strict=True))
    np.testing.assert_allclose(products, ROWS[:3] @ KERNEL, atol=1e-5)
    assert (sizes.tolist(), len(set(sums))) == (([16] * 3, 1) if accelerator else ([1] * 3, 3))


def test_rows_left_by_ctrl_c_do_not_take_the_place_of_later_ones(monkeypatch):
    runner, module, streams = Runner(), Product(), runners._streams()

    def interrupted():
        raise KeyboardInterrupt

    monkeypatch.setattr(runners, "on_accelerator", lambda: True)
    monkeypatch.setattr(runners, "_streams", interrupted)
    with pytest.raises(KeyboardInterrupt):
        runner(module, VARIABLES, ROWS, size=1)
    monkeypatch.setattr(runners, "_streams", lambda: streams)
    np.testing.assert_allclose(runner(module, VARIABLES, ROWS[:1], size=1)[0], ROWS[:1] @ KERNEL, atol=1e-5)


def test_an_error_reaches_the_caller_and_the_runner_goes_on():
    runner = Runner()
    with pytest.raises(TypeError, match="dot_general"):
        runner(Product(), VARIABLES, np.ones((9, 4), np.float32), size=2)
    assert len(runner(Product(), VARIABLES, ROWS, size=8, outputs=1)) == 1


def test_it_computes_in_the_type_and_at_the_precision_asked_for():
    rounded = Runner(jnp.bfloat16)(Product(), VARIABLES, ROWS, size=8)[0]
    assert rounded.dtype == np.float32
    assert 1e-4 < np.abs(rounded - ROWS @ KERNEL).max() < 0.05
    assert "HIGHEST" in Runner(precision="highest").lowered(Product(), VARIABLES, ROWS).as_text()
    assert "HIGHEST" not in Runner().lowered(Product(), VARIABLES, ROWS).as_text()


@pytest.mark.parametrize("setting", [{"dtype": "int8"}, {"precision": "best"}])
def test_an_unknown_setting_is_refused(setting):
    with pytest.raises(InputError, match="choose from"):
        Runner(**setting)
