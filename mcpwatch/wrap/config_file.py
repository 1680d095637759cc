"""A client's config file and the servers in it."""

import codecs
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mcpwatch.errors import UserError
from mcpwatch.files import syntax_fault
from mcpwatch.wrap import clients, locations
from mcpwatch.wrap.clients import Client
from mcpwatch.wrap.entries import Entry, is_switched_off
from mcpwatch.wrap.jsonc import JSONC
from mcpwatch.wrap.servers import Server
from mcpwatch.wrap.syntax import Syntax
from mcpwatch.wrap.toml import TOML


@dataclass(frozen=True)
class Config:
    """One config file, as it was when it was read."""

    path: Path
    client: Client
    content: bytes
    data: Entry

    @property
    def syntax(self) -> Syntax:
        return _syntax_of(self.path)

    @cached_property
    def servers(self) -> list[Server]:
        found = []
        for pattern in self.client.tables:
            for owner_pointer, owner in _tables(self.data, pattern[:-1]):
                # ~/.claude.json keeps a table for each project, under the project's folder.
                project = Path(owner_pointer[-1]) if clients.ANY in pattern else self._project()
                for (table, name), entry in _tables(owner, (pattern[-1], clients.ANY)):
                    pointer = (*owner_pointer, table, name)
                    if pointer not in self.client.tables:
                        is_enabled = self._is_enabled(owner, name, entry)
                        found.append(Server(self.client, self.path, pointer, project, entry, is_enabled))
        return found

    def _project(self) -> Path | None:
        if self.path not in locations.user_files(self.client):
            for name in self.client.project_files:
                if self.path.match(name):
                    return self.path.parents[name.count("/")]
        return None

    def _is_enabled(self, owner: Entry, name: str, entry: Entry) -> bool:
        disabled: Any = owner
        for key in self.client.disabled_list:
            disabled = disabled.get(key) if isinstance(disabled, dict) else None
        is_listed = isinstance(disabled, list) and name in disabled
        return not (is_listed or is_switched_off(entry))


def read_config(path: Path, client: Client | None = None) -> Config:
    """With no `client`, the file's place decides, and failing that its shape."""
    path = Path(os.path.abspath(os.path.expanduser(path)))
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    data = parse_content(path, content)
    return Config(path, client or _client_of(path, data), content, data)


def parse_content(path: Path, content: bytes) -> Entry:
    syntax = _syntax_of(path)
    try:
        text = content.decode("utf-8-sig")
        data = syntax.parse(text)
    except UnicodeDecodeError as error:
        line = content.removeprefix(codecs.BOM_UTF8).count(b"\n", 0, error.start) + 1
        raise UserError(f"{path} is not UTF-8 text (at line {line}). Save it as UTF-8.") from error
    except ValueError as error:
        language = "TOML" if syntax is TOML else "JSON"
        raise UserError(f"{path} is not valid {language}: {syntax_fault(text, error)}.") from error
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply to read.") from error
    if not isinstance(data, dict):
        raise UserError(f"{path} is not a client's config: it does not hold a JSON object.")
    return data


def _syntax_of(path: Path) -> Syntax:
    return TOML if path.suffix.lower() == ".toml" else JSONC


def _tables(data: Entry, pattern: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Entry]]:
    if not pattern:
        yield (), data
        return
    for key in data if pattern[0] == clients.ANY else pattern[:1]:
        if isinstance(data.get(key), dict):
            for pointer, table in _tables(data[key], pattern[1:]):
                yield (key, *pointer), table


def _client_of(path: Path, data: Entry) -> Client:
    by_place = locations.client_by_location(path)
    for client in filter(None, (by_place, *clients.CLIENTS.values())):
        keys = {key for server in Config(path, client, b"", data).servers for key in server.raw}
        if keys and client is by_place:
            return client
        if keys:
            # Several clients share one table's name, and two of them have a key of their own.
            marked = (other for other in (clients.GEMINI, clients.WINDSURF) if other.url_key in keys)
            return next((other for other in marked if other.tables[0] == client.tables[0]), client)
    return by_place or clients.CLAUDE_CODE
