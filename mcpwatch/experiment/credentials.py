"""Keep credentials out of a cell's folder, even if the agent or a server printed them, and change no figure."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from mcpwatch.experiment.kept_workspace import ARCHIVE
from mcpwatch.experiment.secret_replacements import CountTokens, stand_in
from mcpwatch.files import write_atomically
from mcpwatch.recording import format
from mcpwatch.redact.commands import REDACTED
from mcpwatch.redact.names import is_secret_field, is_secret_setting
from mcpwatch.redact.text import mask

MEASURED_SUFFIXES = (format.SUFFIX, ".jsonl")
MIN_DISTINCTIVE_LENGTH = 8
MAX_SIGN_IN_FILE_SIZE = 1 << 20
MARGIN = 60  # characters on each side of a value, enough to hold its name and the tokens that it touches
ASSIGNMENT = re.compile(r"""([\w-]+)["']?[ \t]*[:=][ \t]*["']?([^\s"',{}\[\]]+)""")  # in JSON, TOML or .env
KEY_LINE = re.compile(r"(?<=\\n)[A-Za-z0-9+/=]{16,}+(?=\\n)")  # of a private key inside JSON
URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")
# After a quoted name the value must be quoted too: to replace a bare `true` or number would break the JSON.
NAME_BEFORE = re.compile(r"""(?:\\n)?([\w-]++)(?:\\*+["'] ?[:=] ?\\*+["']| ?[:=] ?(?:\\*+["'])?)\Z""")
USER_BEFORE = re.compile(r"://[^\s/:@]*+:\Z")


class Credentials:
    """The secret values that a cell's agent and servers were given."""

    def __init__(self, count_tokens: CountTokens) -> None:
        self._values: set[str] = set()
        self._count_tokens = count_tokens

    def add_variables(self, *environments: Mapping[str, str]) -> None:
        for name, value in (pair for environment in environments for pair in environment.items()):
            self._values.update(URL_PASSWORD.findall(value))
            if not is_secret_setting(name) or (os.path.isabs(value) and os.path.exists(value)):
                continue
            if value.lstrip().startswith(('{"', "{\n", "{ ")):  # to replace JSON whole could break a message
                self._add_fields(value)
            else:
                self._values.update(value.strip().splitlines())
                self._values.update(value.split()[-1:])  # a header's value may start with its scheme

    def add_key(self, key: str) -> None:
        self._values.add(key)

    def add_files(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if path.is_file() and path.stat().st_size < MAX_SIGN_IN_FILE_SIZE:
                self._add_fields(path.read_text(encoding="utf-8", errors="replace"))

    def _add_fields(self, text: str) -> None:
        self._values.update(value for name, value in ASSIGNMENT.findall(text) if is_secret_field(name))
        self._values.update(KEY_LINE.findall(text))

    def redacted(self, text: str) -> str:
        return _replaced(text, [*self._matches(text, [])], {})

    def last_line(self, text: str) -> str:
        """Of a program's output, fit to be shown and kept."""
        lines = mask(self.redacted(text[-100_000:])).strip().splitlines()
        return lines[-1][:200] if lines else ""

    def remove_from(self, folder: Path, names: Iterable[str]) -> bool:
        """`names` are those of the cell's arm, task, servers and tools, which must stay as they are.

        In recordings and transcripts a value gives way to a stand-in of the same size. Returns whether any was found.
        """
        paths = [path for path in sorted(folder.rglob("*")) if path.is_file() and not path.is_symlink()]
        paths = [path for path in paths if path.name != ARCHIVE]  # it was redacted as it was written
        texts = {path: path.read_bytes().decode(errors="surrogateescape") for path in paths}
        names = [*names]
        found = {path: [*self._matches(text, names)] for path, text in texts.items()}
        contexts: dict[str, set[tuple[str, str]]] = {}
        for path in paths:
            for start, end, value in found[path] if path.suffix in MEASURED_SUFFIXES else []:
                around = texts[path][max(0, start - MARGIN) : start], texts[path][end : end + MARGIN]
                contexts.setdefault(value, set()).add(around)
        stand_ins = {
            value: stand_in(value, sorted(contexts[value]), self._count_tokens, seed)
            for seed, value in enumerate(contexts)
        }
        for path in paths:
            if found[path]:
                text = _replaced(
                    texts[path], found[path], stand_ins if path.suffix in MEASURED_SUFFIXES else {}
                )
                write_atomically(path, text.encode(errors="surrogateescape"))
        return any(found.values())

    def _matches(self, text: str, names: list[str]) -> Iterator[tuple[int, int, str]]:
        """The start, the end and the value of each credential in the text, as it is or escaped for JSON."""
        values = {
            spelling: value
            for value in self._values
            if value
            for spelling in _spellings(value)
            if spelling in text
        }
        if not values:
            return
        ordinary = {value for value in values.values() if self._is_ordinary(value, names)}
        pattern = re.compile("|".join(map(re.escape, sorted(values, key=len, reverse=True))))
        position = 0
        while match := pattern.search(text, position):
            position = match.start() + 1
            if values[match[0]] not in ordinary or _is_given_as_secret(match):
                yield match.start(), match.end(), values[match[0]]
                position = match.end()

    def _is_ordinary(self, value: str, names: list[str]) -> bool:
        """Whether text can hold this without meaning the credential, as with the password "postgres"."""
        if len(value) < MIN_DISTINCTIVE_LENGTH or value.isdigit() or any(value in name for name in names):
            return True
        return value.isalpha() and min(self._count_tokens([value, f" {value}"])) == 1


def _spellings(value: str) -> list[str]:
    """As it is, and in each way that JSON, or JSON inside JSON, may escape it. The order is always the same."""
    spellings = [value]
    for _depth in range(2):
        spellings += [
            json.dumps(each, ensure_ascii=flag)[1:-1] for each in spellings for flag in (True, False)
        ]
    return spellings + [each.replace("/", "\\/") for each in spellings]


def _is_given_as_secret(match: re.Match[str]) -> bool:
    """Whether the whole value follows a secret's name, or is the password in a URL."""
    before, after = (
        match.string[max(0, match.start() - MARGIN) : match.start()],
        match.string[match.end() : match.end() + 1],
    )
    if after.isalnum():
        return False
    if after == "@" and USER_BEFORE.search(before):
        return True
    name = NAME_BEFORE.search(before)
    return name is not None and is_secret_field(name[1])


def _replaced(text: str, matches: list[tuple[int, int, str]], stand_ins: dict[str, str]) -> str:
    pieces, position = [], 0
    for start, end, value in matches:
        replacement = REDACTED
        if value in stand_ins:
            replacement = _spellings(stand_ins[value])[_spellings(value).index(text[start:end])]
        pieces += [text[position:start], replacement]
        position = end
    return "".join(pieces) + text[position:]
