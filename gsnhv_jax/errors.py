"""The error that users can act on, and how a message names a setting."""

import re

SETTING = re.compile(r"`([a-z][\w.]*)=([^`]*)`")
"""A message writes a setting as Python takes it, `mpp=` or `tile=512`. The command shows its own flag."""


class InputError(ValueError):
    """Bad input or settings. The message is one line that names the file, the cause and the remedy.

    Example:
        >>> from gsnhv_jax import load_nuclei
        >>> try:
        ...     load_nuclei("absent")
        ... except InputError as error:
        ...     print(error)
        absent holds no results of nuclei (no summary.json); check the path
    """
