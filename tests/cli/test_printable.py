import io
import sys

import pytest

from gsnhv_jax.cli.main import main
from gsnhv_jax.cli.printable import printable


def test_settings_become_flags_and_other_code_stays():
    said = "give `data.mpp=`, or `split=all`; see `pip install a==1`\x1b"
    assert printable(said) == r"give --data.mpp, or --split all; see `pip install a==1`\x1b"


def test_the_command_names_its_flag(tmp_path, capsys):
    assert main(["segment", "a.png", "--mpp", "40", "--out", str(tmp_path)]) == 1
    assert "--mpp 40 is outside" in capsys.readouterr().err


def test_help_prints_in_a_code_page_without_our_units(monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp932", write_through=True))
    with pytest.raises(SystemExit) as stop:
        main(["segment", "--help"])
    assert stop.value.code == 0 and rb"\xb5m" in pipe.buffer.getvalue()
