"""A job's settings, from config files and options."""

import argparse
import math
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_type_hints

import yaml
from jsonargparse import ArgumentParser

from gsnhv_jax.errors import InputError


def settings_parser(kind: type, command: str, description: str) -> ArgumentParser:
    """A parser of `--config` and every field of the dataclass `kind`."""
    parser = ArgumentParser(prog=f"gsnhv {command}", description=description, exit_on_error=False)
    parser.add_argument("--config", action="config", help="a YAML file of any of these options")
    parser.add_class_arguments(kind)
    return parser


def parse_settings[Settings](
    kind: type[Settings], parser: ArgumentParser, argv: list[str]
) -> tuple[Any, Settings]:
    """All the arguments, and the settings among them. Options win over the config wherever they stand."""
    configs, options = split_configs(argv)
    given = [f"--config={path}" for path in configs if read_config(path)]
    try:
        parsed = parser.parse_args(given + options)
        _check_values(kind, parsed.as_dict())
        arguments = parser.instantiate(parsed)
        settings = kind(**{field.name: arguments[field.name] for field in fields(kind)})  # type: ignore[arg-type]
    except (argparse.ArgumentError, ValueError) as error:
        cause = " ".join(str(error).split())
        unnamed = [str(path) for path in configs if path.name not in cause]
        raise InputError(cause + (f" (with the config {', '.join(unnamed)})" if unnamed else "")) from error
    return arguments, settings


def split_configs(argv: list[str]) -> tuple[list[Path], list[str]]:
    """The files given as `--config`, and the other arguments."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", type=Path, action="append", default=[])
    found, options = finder.parse_known_args(argv)
    return found.config, options


def read_config(path: Path) -> dict[str, Any]:
    """A YAML file's settings. A key may be given once: YAML itself would silently keep the last."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = yaml.safe_load(text) or {}
        if not (text.strip() and isinstance(settings, dict)):
            raise InputError(f"{path}: holds no settings; write a line such as 'steps: 1000' for each")
        lines: dict[str, int] = {}
        for key, line in _keys(yaml.compose(text, yaml.SafeLoader)):
            if key in lines:
                raise InputError(
                    f"{path}: {key} is given twice, on lines {lines[key]} and {line}; give it once"
                )
            lines[key] = line
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8, not as UTF-16 or ANSI") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    return settings


def _keys(node: yaml.Node | None, prefix: str = "") -> Iterator[tuple[str, int]]:
    """Each key's dotted name and line."""
    for number, item in enumerate(node.value if isinstance(node, yaml.SequenceNode) else (), 1):
        yield from _keys(item, f"{prefix}{number}.")
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        yield f"{prefix}{key.value}", key.start_mark.line + 1
        yield from _keys(value, f"{prefix}{key.value}.")


def _check_values(kind: Any, values: dict[str, Any], prefix: str = "") -> None:
    """What the parser lets through: a value left empty, and a size, weight or share that can't be one."""
    types = get_type_hints(kind)
    for field in fields(kind):
        name, value = prefix + field.name, values.get(field.name)
        if is_dataclass(types[field.name]) and isinstance(value, dict):
            _check_values(types[field.name], value, f"{name}.")
        elif value is None and NoneType not in get_args(types[field.name]):
            raise InputError(f"{name} has no value; give it one, or delete its line")
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, int | float) and not 0 <= item < math.inf:
                raise InputError(f"{name} must be a finite number, and not negative, got {item}")
