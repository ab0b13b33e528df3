import json
import signal
import subprocess
import sys
from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from tensorboardX.proto.event_pb2 import Event

from gsnhv_jax import InputError
from gsnhv_jax.layers import ConvNormReLU, FixedNorm, SwitchableNorm
from gsnhv_jax.training import loop
from gsnhv_jax.training.config import LoopConfig, OptimizerConfig
from gsnhv_jax.training.log import read_log
from gsnhv_jax.training.loop import fit
from gsnhv_jax.training.run_folder import claim_run
from gsnhv_jax.training.stopping import Preempted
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
    (events,) = (whole[0] / "tensorboard").glob("events.*")
    content, drawn = events.read_bytes(), []
    while content:  # A TFRecord is its length, a checksum, its bytes and another checksum.
        end = 12 + int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12:end]), content[end + 4 :]
        drawn += [(event.step, its.simple_value) for its in event.summary.value if its.tag == "train/loss"]
    np.testing.assert_allclose(drawn, losses(whole[0]), rtol=1e-6)


def test_a_killed_run_resumes_exactly(whole, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(Toy(), CONFIG, tmp_path, stop_after(5))
    with (tmp_path / "log.jsonl").open("a") as log:
        log.write('\0\0\0\n{"step": 8, "tra')
    task = Toy()
    assert_same(fit(task, CONFIG, tmp_path), whole[1])
    assert list(task.validated) == [8, 12]
    assert losses(tmp_path) == losses(whole[0])


def test_sigterm_saves_the_step_under_way_and_the_run_resumes_exactly(whole, tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(Preempted) as stop:
        fit(Toy(), CONFIG, tmp_path, lambda _, done, total: done == 6 and signal.raise_signal(signal.SIGTERM))
    assert (stop.value.step, stop.value.code, signal.getsignal(signal.SIGTERM)) == (6, 143, handler)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["6"]
    assert_same(fit(Toy(), CONFIG, tmp_path), whole[1])
    assert losses(tmp_path) == losses(whole[0])


def test_ctrl_c_waits_for_the_checkpoint(tmp_path, monkeypatch, request):
    # A shell starts a background job with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    save = ocp.CheckpointManager.save

    def interrupted(*arguments, **options):
        signal.raise_signal(signal.SIGINT)
        save(*arguments, **options)

    monkeypatch.setattr(ocp.CheckpointManager, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(Toy(), CONFIG, tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["4"]


FULL_DISK = """
import gc, pathlib, resource, sys
import jax, numpy as np
from gsnhv_jax.training.checkpoints import Checkpoints

checkpoints = Checkpoints(pathlib.Path(sys.argv[1]))
tree = {str(n): jax.device_put(np.random.default_rng(n).random(20_000, np.float32)) for n in range(30)}
checkpoints.save(1, tree)
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
try:
    checkpoints.save(2, tree)
except OSError as error:
    print(error, file=sys.stderr)
checkpoints.close()
gc.collect()
restored = Checkpoints(pathlib.Path(sys.argv[1])).restore(jax.tree.map(lambda x: 0 * x, tree))
assert (restored["7"] == tree["7"]).all()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files as POSIX does")
def test_a_checkpoint_that_does_not_fit_gives_one_line_and_keeps_the_last(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", FULL_DISK, tmp_path], capture_output=True, text=True, check=False
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (0, 1), done.stderr[:3000]
    assert "cannot save step 2" in done.stderr and "File too large" in done.stderr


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
