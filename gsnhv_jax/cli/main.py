"""The `gsnhv` command: picks a subcommand and turns errors into one line."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from gsnhv_jax import __version__
from gsnhv_jax.cli.printable import printable
from gsnhv_jax.errors import InputError

# Each is a module of this package with `main(argv) -> int`, imported only when it is asked for.
COMMANDS = {
    "demo": "segment the bundled sample and write an overlay",
    "segment": "outline and classify the nuclei in images, slides or folders",
    "mitoses": "find and count the mitoses in images, slides or folders",
    "view": "look at results, review mitoses and teach classes, in the browser",
    "teach": "give a model your own classes, from a few clicks",
    "count": "count stored results by slide and region, into one table",
    "train": "train or fine-tune a model",
    "evaluate": "score a model on labelled images",
    "score": "score a folder of predicted labels against true ones",
    "benchmark": "measure throughput on this machine",
    "export": "write a model as one file, for gsnhv or for other programs",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows has a code page, which may lack µ.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="gsnhv",
        description="Find nuclei and mitoses in H&E tissue.",
        epilog="`gsnhv COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    try:
        return import_module(f"gsnhv_jax.cli.{command}").main(arguments[1:])
    except (InputError, OSError) as error:
        print(f"gsnhv {command}: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"gsnhv {command}: stopped", file=sys.stderr)
        return 130
