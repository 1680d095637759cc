"""Keep credentials out of a cell's folder, even if the agent or a server printed them."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from mcpwatch.recording.redact import REDACTED, is_secret_key, is_secret_variable
from mcpwatch.settings.files import write_atomically

SHORTEST = 8
LARGEST_SIGN_IN_FILE = 1 << 20
ASSIGNMENT = re.compile(r"""([\w-]+)["']?[ \t]*[:=][ \t]*["']?([^\s"',{}\[\]]+)""")  # in JSON, TOML or .env


def in_variables(*environments: Mapping[str, str]) -> set[str]:
    """The last word, since a header's value may start with its scheme."""
    return {
        word
        for environment in environments
        for name, value in environment.items()
        if is_secret_variable(name)
        for word in value.split()[-1:]
    }


def in_files(paths: Iterable[Path]) -> set[str]:
    return {
        value
        for path in paths
        if path.is_file() and path.stat().st_size < LARGEST_SIGN_IN_FILE
        for name, value in ASSIGNMENT.findall(path.read_text(encoding="utf-8", errors="replace"))
        if is_secret_key(name)
    }


def remove_from(folder: Path, credentials: set[str]) -> None:
    values = [value for value in credentials if len(value) >= SHORTEST and not value.isdigit()]
    for path in filter(Path.is_file, folder.rglob("*")):
        content = cleaned = path.read_bytes()
        for value in sorted(values, key=len, reverse=True):
            cleaned = cleaned.replace(value.encode(errors="replace"), REDACTED.encode())
        if cleaned != content:
            write_atomically(path, cleaned)
