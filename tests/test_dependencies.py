"""The package declares what it imports, and nothing else."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
# uvicorn and redis pick these up by themselves, and are several times slower without them.
ACCELERATORS = {"httptools", "uvloop", "hiredis"}


def canonical(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imported_packages():
    for file in (ROOT / "proxy").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_what_is_declared_is_what_is_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [each for name, listed in project["optional-dependencies"].items() if name != "dev" for each in listed]
    declared = set(map(canonical, project["dependencies"] + extras)) - ACCELERATORS
    homes = packages_distributions()
    packages = set(imported_packages()) - set(sys.stdlib_module_names) - {"callmend"}
    providers = {package: set(map(canonical, homes.get(package, [package]))) for package in packages}
    assert [package for package, names in providers.items() if not names & declared] == []
    assert declared - set().union(*providers.values()) == set()
