"""The declared names: the docs use no others, and each has an example that runs."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from PIL import Image

import gsnhv_jax

ROOT = Path(__file__).parents[1]
PACKAGES = [f"gsnhv_jax{name}" for name in ("", ".layers", ".models", ".nuclei", ".runs", ".formats")]


def declared(module_name):
    module = import_module(module_name)
    for name in module.__all__:
        if not hasattr(module, name) or inspect.ismodule(getattr(module, name)):
            yield from declared(f"{module_name}.{name}")
        else:
            yield f"{module_name}.{name}", getattr(module, name)


PUBLIC = {name: value for package in PACKAGES for name, value in declared(package)}


def is_called(value):
    """Named tuples and aliases are only ever handed back or named in annotations."""
    return inspect.isfunction(value) or (inspect.isclass(value) and not issubclass(value, tuple))


def test_the_package_shows_its_names():
    assert (
        {"Segmenter", "load_nuclei", "segment"} <= set(dir(gsnhv_jax)) == {*gsnhv_jax.__all__, "__version__"}
    )


def test_signatures_can_be_read_without_the_imports_that_only_type_checkers_make():
    for value in filter(is_called, PUBLIC.values()):
        for called in (value, *(member for _, member in inspect.getmembers(value))):
            if inspect.isfunction(called) or inspect.ismethod(called):
                assert inspect.signature(called) is not None


def test_the_docs_import_only_declared_names():
    text = "".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    imports = re.findall(r"^from (gsnhv_jax\S*) import (.+)", text, re.MULTILINE)
    used = {f"{module}.{name}" for module, names in imports for name in names.split(", ")}
    assert used and not used - set(PUBLIC)


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if is_called(value)])
def test_the_example_runs(name, tmp_path, monkeypatch):
    """Examples may use their module's names, `jax`, `jnp`, and the bundled sample as tissue.png."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(gsnhv_jax.sample_image()).save("tissue.png")
    names = vars(inspect.getmodule(PUBLIC[name])) | {"jax": jax, "jnp": jnp}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
