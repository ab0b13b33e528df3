import json
from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gsnhv_jax import InputError
from gsnhv_jax.layers import ConvNormReLU, FixedNorm, SwitchableNorm
from gsnhv_jax.training import loop
from gsnhv_jax.training.config import LoopConfig, OptimizerConfig
from gsnhv_jax.training.log import read_log
from gsnhv_jax.training.loop import fit
from gsnhv_jax.training.run_folder import claim_run
from gsnhv_jax.training.task import Task, Validation

CONFIG = LoopConfig(steps=12, validate_every=4, log_every=2, optimizer=OptimizerConfig(learning_rate=0.05))


class Toy(Task):
    """Learns to copy its input's first channel. Its score is the step, unless `scores` are given."""

    def __init__(self, norm=SwitchableNorm, scores=None, nan_from=np.inf, dropout=0.1):
        self.module = ConvNormReLU(2, norm=norm)
        self.scores, self.nan_from, self.dropout, self.validated = scores, nan_from, dropout, {}

    def init(self, key):
        return jax.jit(self.module.init)(key, jnp.zeros((1, 6, 6, 3)))

    def example(self, rng):
        return {"x": rng.random((6, 6, 3), np.float32)}

    def loss(self, variables, batch, step, key, phase):
        y, updated = self.module.apply(variables, batch["x"], True, mutable=["batch_stats"])
        y = nn.Dropout(self.dropout).apply({}, y, deterministic=False, rng=key)
        error = jnp.square(y - batch["x"][..., :1]).mean()
        return error * jnp.where(step >= self.nan_from, jnp.nan, 1), {"error": error}, updated

    def validate(self, variables, step):
        self.validated[step] = variables
        return Validation(self.scores[step] if self.scores else step, {"step": step})


def stop_after(last):
    def progress(description, done, total):
        if done > last:
            raise KeyboardInterrupt

    return progress


def assert_same(one, other, atol=0):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=atol), one, other)


def losses(folder):
    return [(record["step"], record["train/loss"]) for record in read_log(folder) if "train/loss" in record]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return folder, fit(Toy(), CONFIG, folder)


def test_the_loss_falls_and_curves_are_written(whole):
    assert losses(whole[0])[-1][1] < 0.8 * losses(whole[0])[0][1]
    assert list((whole[0] / "tensorboard").glob("events.*"))


def test_a_killed_run_resumes_exactly(whole, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(Toy(), CONFIG, tmp_path, stop_after(5))
    with (tmp_path / "log.jsonl").open("a") as log:
        log.write('{"step": 8, "tra')
    task = Toy()
    assert_same(fit(task, CONFIG, tmp_path), whole[1])
    assert list(task.validated) == [8, 12]
    assert losses(tmp_path) == losses(whole[0])


def test_one_device_matches_two_and_takes_over_their_checkpoint(whole, tmp_path, monkeypatch):
    assert loop.data_mesh(CONFIG.batch_size, 1).size == 2
    with pytest.raises(KeyboardInterrupt):
        fit(Toy(), CONFIG, tmp_path, stop_after(5))
    single = loop.data_mesh(1, 1)
    monkeypatch.setattr(loop, "data_mesh", lambda *_: single)
    assert_same(fit(Toy(), CONFIG, tmp_path), whole[1], atol=1e-4)


def test_a_batch_in_parts_gives_the_update_of_the_whole(tmp_path):
    results = [
        fit(Toy(FixedNorm, dropout=0), replace(CONFIG, accumulate=n), tmp_path / str(n)) for n in (1, 2)
    ]
    assert_same(*results, atol=1e-4)
    np.testing.assert_allclose(losses(tmp_path / "1"), losses(tmp_path / "2"), atol=1e-5)


def test_the_best_model_is_returned_and_patience_stops_for_good(tmp_path):
    config, kept = replace(CONFIG, steps=40, patience=2), []
    task = Toy(scores={4: None, 8: 0.7, 12: 0.5, 16: None})
    assert_same(fit(task, config, tmp_path, on_best=lambda *best: kept.append(best)), task.validated[8])
    assert list(task.validated) == [4, 8, 12, 16]
    assert_same(kept, [(task.validated[8], 8)])
    assert_same(fit(Toy(), config, tmp_path), task.validated[8])


def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(whole, tmp_path):
    with pytest.raises(InputError, match="stopped being finite by step 8"):
        fit(Toy(nan_from=7), CONFIG, tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["4"]
    assert_same(fit(Toy(), CONFIG, tmp_path), whole[1], atol=1e-5)


def test_a_run_is_never_taken_over_by_other_settings(tmp_path):
    with claim_run(tmp_path, {"data": {"path": "a"}, "fade": (0.1, 0.2)}):
        stored = (tmp_path / "config.json").read_bytes()
        with pytest.raises(InputError, match="another process"), claim_run(tmp_path, {}):
            pass
    with claim_run(tmp_path, {"data": {"path": "a"}, "fade": (0.1, 0.2), "added_later": 1}):
        pass
    with (
        pytest.raises(InputError, match=r"data\.path was a, now b"),
        claim_run(tmp_path, {"data": {"path": "b"}}),
    ):
        pass
    assert (tmp_path / "config.json").read_bytes() == stored


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("notes.txt", "mine", "holds files but no run"),
        ("config.json", "[1]", "not the config of a run"),
        ("config.json", json.dumps({"format": 99, "settings": {}}), "newer"),
    ],
)
def test_a_folder_that_is_not_ours_is_left_alone(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause), claim_run(tmp_path, {}):
        pass
    assert (tmp_path / name).read_text() == content
