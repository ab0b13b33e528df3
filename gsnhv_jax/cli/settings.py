"""A job's settings, from config files and options."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from jsonargparse import ArgumentParser

Settings = TypeVar("Settings")


def settings_parser(kind: type, command: str, description: str) -> ArgumentParser:
    """A parser of `--config` and every field of the dataclass `kind`."""
    parser = ArgumentParser(prog=f"gsnhv {command}", description=description)
    parser.add_argument("--config", action="config", help="a YAML file of any of these options")
    parser.add_class_arguments(kind)
    return parser


def parse_settings(kind: type[Settings], parser: ArgumentParser, argv: list[str]) -> tuple[Any, Settings]:
    """All the arguments, and the settings among them. Options win over the config wherever they stand."""
    configs, options = split_configs(argv)
    arguments = parser.instantiate(parser.parse_args([f"--config={path}" for path in configs] + options))
    return arguments, kind(**{field.name: arguments[field.name] for field in fields(kind)})  # type: ignore[arg-type]


def split_configs(argv: list[str]) -> tuple[list[Path], list[str]]:
    """The files given as `--config`, and the other arguments."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", type=Path, action="append", default=[])
    found, options = finder.parse_known_args(argv)
    return found.config, options
