from gsnhv_jax.cli.main import main
from gsnhv_jax.cli.printable import printable


def test_settings_become_flags_and_other_code_stays():
    said = "give `data.mpp=`, or `split=all`; see `pip install a==1`\x1b"
    assert printable(said) == r"give --data.mpp, or --split all; see `pip install a==1`\x1b"


def test_the_command_names_its_flag(tmp_path, capsys):
    assert main(["segment", "a.png", "--mpp", "40", "--out", str(tmp_path)]) == 1
    assert "--mpp 40 is outside" in capsys.readouterr().err
