"""Keep credentials out of a cell's folder, even if the agent or a server printed them."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from mcpwatch.files import write_atomically
from mcpwatch.redact.commands import REDACTED
from mcpwatch.redact.names import is_secret_field, is_secret_setting

SHORTEST = 8
LARGEST_SIGN_IN_FILE = 1 << 20
ASSIGNMENT = re.compile(r"""([\w-]+)["']?[ \t]*[:=][ \t]*["']?([^\s"',{}\[\]]+)""")  # in JSON, TOML or .env
URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")


def in_variables(*environments: Mapping[str, str]) -> set[str]:
    found: set[str] = set()
    for name, value in (pair for environment in environments for pair in environment.items()):
        found.update(URL_PASSWORD.findall(value))
        if is_secret_setting(name):
            found.update(value.split()[-1:])  # a header's value may start with its scheme
    return found


def in_files(paths: Iterable[Path]) -> set[str]:
    return {
        value
        for path in paths
        if path.is_file() and path.stat().st_size < LARGEST_SIGN_IN_FILE
        for name, value in ASSIGNMENT.findall(path.read_text(encoding="utf-8", errors="replace"))
        if is_secret_field(name)
    }


def remove_from(folder: Path, credentials: set[str]) -> None:
    values = [value for value in credentials if len(value) >= SHORTEST and not value.isdigit()]
    for path in filter(Path.is_file, folder.rglob("*")):
        content = cleaned = path.read_bytes()
        for value in sorted(values, key=len, reverse=True):
            cleaned = cleaned.replace(value.encode(errors="replace"), REDACTED.encode())
        if cleaned != content:
            write_atomically(path, cleaned)
