"""Builds the manual from the pages as they lie in the repository, and the API from the docstrings."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module

from sphinx.application import Sphinx

import gsnhv_jax

project, release = "gsnhv_jax", gsnhv_jax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs", "docs/*.md", "gsnhv_jax", "gsnhv_jax/weights**"]
myst_heading_anchors = 3
default_role = "code"
autodoc_default_options = {
    "members": True,
    "member-order": "bysource",
    "special-members": "__call__",
    "inherited-members": "Module, tuple, BaseException",  # All but those of these classes.
}
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
html_theme, html_title, html_show_copyright = "furo", project, False

_PACKAGES = ("", ".layers", ".models", ".nuclei", ".runs", ".formats")


def _reference(name: str) -> Iterator[str]:
    """A section for a module's declared names, and one for each module among those."""
    module = import_module(name)
    inner = [each for each in module.__all__ if inspect.ismodule(getattr(module, each, module))]
    if names := [each for each in module.__all__ if each not in inner]:
        options = f"   :members: {', '.join(names)}\n"
        yield f"\n## `{name}`\n\n```{{eval-rst}}\n.. automodule:: {name}\n{options}```\n"
    for each in inner:
        yield from _reference(f"{name}.{each}")


def _complete(app: Sphinx, page: str, source: list[str]) -> None:
    """Add what only Sphinx can show, so that the pages stay plain Markdown."""
    if page == "README":
        in_its_table = re.findall(r"\((docs/\w+)\.md\)", source[0].rpartition("\n## ")[2])
        entries = "\n".join(dict.fromkeys([*in_its_table, *sorted(app.env.found_docs - {page})]))
        source[0] += f"\n```{{toctree}}\n:hidden:\n\n{entries}\n```\n"
    elif page == "docs/api":
        source[0] += "".join(part for package in _PACKAGES for part in _reference(project + package))


def _is_a_field(app: Sphinx, what: str, name: str, value: object, skip: bool, options: object) -> bool | None:
    """A class's docstring describes its fields. Their own would be that of a default, or a tuple's index."""
    is_field = inspect.isclass(value) or type(value).__name__ == "_tuplegetter"
    return True if what == "class" and is_field else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", _is_a_field)
    app.connect("source-read", _complete)
