"""pyproject.toml declares the packages that mcpwatch imports, and no others."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
REQUIREMENTS = [
    *PROJECT["dependencies"],
    *PROJECT["optional-dependencies"]["agent"],
    *PROJECT["optional-dependencies"]["otlp"],
]
# By the start of the module's name, where the distribution is not named after it. The first match counts.
DISTRIBUTIONS = {
    "backports": "backports.zstd",
    "opentelemetry.sdk": "opentelemetry-sdk",
    "opentelemetry.exporter": "opentelemetry-exporter-otlp-proto-http",
    "opentelemetry": "opentelemetry-api",
}
ONLY_BOUNDED = {"cryptography"}  # mcp imports it
NOT_INSTALLED = {*sys.stdlib_module_names, "compression", "mcpwatch"}  # compression came with Python 3.14


def imported_modules():
    for path in (ROOT / "mcpwatch").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def distribution_of(module):
    named = (name for start, name in DISTRIBUTIONS.items() if module.startswith(start))
    return next(named, module.split(".")[0].replace("_", "-"))


def test_what_is_declared_is_what_is_imported():
    imported = {
        distribution_of(each) for each in imported_modules() if each.split(".")[0] not in NOT_INSTALLED
    }
    assert {re.match(r"[\w.-]+", requirement)[0] for requirement in REQUIREMENTS} == imported | ONLY_BOUNDED


def test_every_dependency_has_a_floor():
    assert [each for each in REQUIREMENTS if ">=" not in each.split(";")[0]] == []
