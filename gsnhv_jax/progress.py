"""How a long job tells its caller where it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a description, the work done and the work in all."""
