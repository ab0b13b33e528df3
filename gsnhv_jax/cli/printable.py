"""Messages and users' text on a terminal."""

from gsnhv_jax.errors import SETTING


def printable(text: str) -> str:
    """`text` with settings spelled as flags, and with no control character that could steer the terminal."""
    text = SETTING.sub(lambda setting: f"--{setting[1]} {setting[2]}".rstrip(), text)
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
