import json
from pathlib import Path

import pytest
import yaml

from gsnhv_jax.cli import progress_lines
from gsnhv_jax.cli.main import main

FIXTURES = Path(__file__).parents[1] / "fixtures"


def printed_settings(capsys, *options):
    with pytest.raises(SystemExit) as stop:
        main(["train", "--out", "unused", *map(str, options), "--print_config"])
    assert stop.value.code == 0
    return yaml.safe_load(capsys.readouterr().out)


def test_the_job_comes_from_the_option_or_the_config(tmp_path, capsys):
    assert "halo" in printed_settings(capsys)
    assert "folds" in printed_settings(capsys, "--job", "mitosis")
    for job, key in [("nuclei", "halo"), ("mitosis", "folds")]:
        (tmp_path / "a.yaml").write_text(f"job: {job}\r\nmpp: 5e-1\r\n", encoding="utf-8-sig")
        settings = printed_settings(capsys, "--config", tmp_path / "a.yaml")
        assert key in settings and settings["mpp"] == 0.5
    assert main(["train", "--job", "nuclei", "--config", str(tmp_path / "a.yaml")]) == 1
    assert "its job is mitosis" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert "--job {nuclei,mitosis}" in capsys.readouterr().out


@pytest.mark.parametrize("job", ["nuclei", "mitosis"])
def test_every_key_of_the_first_release_is_still_read(job, capsys):
    config = FIXTURES / "format1" / f"{job}_settings.yaml"

    def held_in(now, then):
        return all(held_in(now[key], then[key]) for key in then) if isinstance(then, dict) else now == then

    assert held_in(printed_settings(capsys, "--config", config), yaml.safe_load(config.read_bytes()))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("data:\n  path: a\nsteps: 5\ndata:\n  mpp: 0.5\n", "data is given twice, on lines 1 and 4"),
        ("data:\n  sets:\n  - path: a\n    path: b\n", "data.sets.1.path is given twice"),
        ("data:\n  class_names: [a, A]\n", "each class once"),
        ("data:\n  validation: 15\n", "data.validation is a share"),
        ("init: default\ninit_rate: 0\n", "init_rate must be above 0"),
        ("data.mpp: 1\ndata:\n  mpp: 0.5\n", "data.mpp is given twice"),
        ("steps: 5\n".encode("utf-16"), "not UTF-8"),
        ("data:\n\tpath: a\n", "not valid YAML"),
        ("steps=5\n", "holds no settings"),
        ("", "holds no settings"),
        ("seed: 1\nsteps:\n", "steps has no value"),
        ("seed: 1\nfade: null\npatch:\n", "patch has no value"),
        ("optimizer:\n  warmup:\n", "warmup"),
        ("data:\n  validation:\n", "validation"),
        ("stepz: 5\n", "stepz"),
        ("steps: many\n", "steps"),
        ("job: cells\n", "must be nuclei or mitosis"),
        ("patience: 0\n", "patience must be at least 1"),
        ("average_decay: 99\n", "average_decay must be from 0 to 1"),
        ("optimizer:\n  warmup: 100\n", "optimizer.warmup must be a share"),
        ("optimizer:\n  learning_rate: .nan\n", "optimizer.learning_rate must be a finite"),
        ("optimizer:\n  learning_rate: 0\n", "optimizer.learning_rate must be above 0"),
        ("loss:\n  hv_mse: -1\n", "hv_mse"),
        (json.dumps({"job": "mitosis", "roi": {"loop": {"steps": 0}}}), "steps must be at least 1"),
    ],
)
def test_a_bad_config_gives_one_line_and_no_run(tmp_path, capsys, content, cause):
    (tmp_path / "a.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert main(["train", "--config", str(tmp_path / "a.yaml"), "--out", str(tmp_path / "run")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and "a.yaml" in line and not (tmp_path / "run").exists()


def test_a_pipe_gets_a_line_at_each_start_and_end_and_some_between(capsys, monkeypatch):
    with monkeypatch.context() as patch:
        clock = iter([0, 1, 2, 20, 21, 22]).__next__
        patch.setattr(progress_lines, "time", type("Clock", (), {"monotonic": clock}))
        with progress_lines.bar_or_lines() as progress:
            for done in range(1, 6):
                progress("loss", done, 5)
    assert capsys.readouterr().err.splitlines() == ["[1 s] loss: 1/5", "[20 s] loss: 3/5", "[22 s] loss: 5/5"]
