"""An output may replace only a file of its own kind, so that a slip in `-o` loses nothing."""

import re
from pathlib import Path
from typing import NamedTuple

from mcpwatch.errors import UserError

HEAD_SIZE = 1 << 20


class FileKind(NamedTuple):
    """A kind of file that mcpwatch writes, and a pattern that the start of every such file matches."""

    name: str
    start: bytes


SNAPSHOT = FileKind("a snapshot", rb"""(?i)(?:\s|#.*+)*+mcpwatch *= *["']snapshot["']""")
CALLS = FileKind(
    "an export of calls", rb'"session","arm","task","run","n",|\{"session":.*?,"first_attempt_ok":'
)
KIND_BY_SUFFIX = {
    ".toml": SNAPSHOT,
    ".json": FileKind("a comparison", rb'(?s)\{\s*"format": \d+,\s*"tokenizer":.*?"accounting":'),
    ".html": FileKind("a comparison", rb"(?s)<!doctype html>.{0,2000}? \xc2\xb7 mcpwatch</title>"),
    # It must end as it was written: people add their own notes to Markdown.
    ".md": FileKind("a comparison", rb"(?s)# .*<details><summary>Runs</summary>.*</details>\s*\Z"),
}


def check_overwrite(path: Path, kind: FileKind | None = None) -> None:
    """Raise unless `path` is new, empty or of this kind. By default its suffix gives the kind."""
    kind = kind or KIND_BY_SUFFIX.get(path.suffix.lower())
    if kind is None or not path.exists():
        return
    if not path.is_file():
        raise UserError(f"{path} is not a regular file. Name a file.")
    with path.open("rb") as file:
        head = file.read(HEAD_SIZE).removeprefix(b"\xef\xbb\xbf")
    if head.strip() and not re.match(kind.start, head):
        raise UserError(
            f"{path} exists and is not {kind.name} that mcpwatch wrote. Choose another name, or delete it first."
        )
