"""Imports follow the layers of docs/architecture.md, and form no cycle. Lazy and local imports count too."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "hf_ltl").rglob("*.py")
}
TORCH_FREE_PACKAGES = ("logs", "logic", "manifest")


def iter_imports(module):
    path = MODULE_PATHS[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{source}.{alias.name}"
                yield submodule if submodule in MODULE_PATHS else source


IMPORTS = {module: set(iter_imports(module)) for module in MODULE_PATHS}


def get_package(module):
    return module.split(".")[1] if "." in module else "__init__"


def read_layer_indices():
    """Return each package's row index in the layer table of docs/architecture.md. The top layer is 0."""
    table = (ROOT / "docs/architecture.md").read_text("utf-8").partition("\n## Layers\n")[2]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    return {name: row_index for row_index, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


def test_a_package_imports_only_from_the_layers_below_it():
    layer_indices = read_layer_indices()
    assert set(map(get_package, MODULE_PATHS)) <= set(layer_indices), "give the package a row in docs/architecture.md"
    edges = (
        (module, dependency)
        for module, dependencies in IMPORTS.items()
        for dependency in dependencies
        if dependency in MODULE_PATHS
    )
    upward_imports = [
        f"{module} imports {dependency}"
        for module, dependency in edges
        if get_package(module) != get_package(dependency)
        and layer_indices[get_package(dependency)] <= layer_indices[get_package(module)]
    ]
    assert upward_imports == []


def test_the_imports_form_no_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= set(MODULE_PATHS)  # a CycleError names the modules


@pytest.mark.parametrize("package", TORCH_FREE_PACKAGES)
def test_the_packages_that_check_a_log_do_not_import_torch(package):
    reachable_modules = [module for module in MODULE_PATHS if get_package(module) == package]
    for module in reachable_modules:
        reachable_modules += [
            dependency for dependency in IMPORTS.get(module, ()) if dependency not in reachable_modules
        ]
    assert not {"torch", "transformers"} & {module.partition(".")[0] for module in reachable_modules}
