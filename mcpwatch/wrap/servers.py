"""A configured server, read the same way whichever client it belongs to."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.wrap import entries
from mcpwatch.wrap.clients import Client
from mcpwatch.wrap.entries import Entry, TeeCommand


@dataclass(frozen=True)
class Local:
    command: list[str]
    env: dict[str, str]
    cwd: str | None


@dataclass(frozen=True)
class Remote:
    url: str
    headers: dict[str, str]
    is_sse: bool


@dataclass(frozen=True)
class Server:
    client: Client
    file: Path
    pointer: tuple[str, ...]
    # The folder whose sessions get this server; None when all of them do.
    project: Path | None
    # The entry as it stands in the file, tee and all.
    raw: Entry
    is_enabled: bool

    @property
    def name(self) -> str:
        return self.pointer[-1]

    @cached_property
    def tee(self) -> TeeCommand | None:
        return entries.parse_tee(entries.command_of(self.raw) or [])

    @property
    def is_wrapped(self) -> bool:
        """Whether `wrap` put the tee here. One typed by hand shows only in `tee`."""
        return self.tee is not None and self.tee.is_from_wrap

    @cached_property
    def original(self) -> Entry:
        """The entry without the tee."""
        return (self.tee and entries.without_tee(self.raw, self.client, self.tee, {})) or self.raw

    def target(self, expand: bool = False) -> Local | Remote | None:
        """How to reach the server itself, or None when the entry does not say.

        With `expand`, variables are filled in as the client would, and one that is not set is a UserError.
        """
        entry = self.original

        def text(value: object) -> str:
            return self.expanded(str(value)) if expand else str(value)

        def texts(table: Entry, key: str) -> dict[str, str]:
            return {name: text(value) for name, value in entries.table_at(table, key).items()}

        if command := entries.command_of(entry):
            env = texts(entries.table_at(entry, "command") or entry, self.client.env_key)
            return Local([text(word) for word in command], env, text(entry.get("cwd") or "") or None)
        url_key = entries.url_key_of(entry)
        if url_key is None:
            return None
        headers = texts(entry, self.client.headers_key)
        for header, variable in texts(entry, entries.HEADER_VARIABLES_KEY).items():
            # Codex leaves such a header out when its variable is not set.
            if not expand or variable in os.environ:
                headers[header] = self._variable(variable) if expand else f"${variable}"
        if bearer := entry.get(entries.BEARER_KEY):
            headers["Authorization"] = "Bearer " + (self._variable(str(bearer)) if expand else f"${bearer}")
        return Remote(text(entry[url_key]), headers, entries.uses_sse(entry, url_key))

    def has_variable(self, value: str) -> bool:
        return bool(self.client.variables and self.client.variables.search(value))

    def expanded(self, value: str) -> str:
        return self.client.variables.sub(self._filled, value) if self.client.variables else value

    def _filled(self, reference: re.Match[str]) -> str:
        parts = reference.groupdict()
        if parts["name"]:
            return self._variable(parts["name"], parts.get("default"))
        workspace = self.project or Path.cwd()
        known = {
            "userHome": str(Path.home()),
            "workspaceFolder": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        other = reference["other"]
        if other in known:
            return known[other]
        if other.isidentifier():
            return self._variable(other)
        raise UserError(f"{self.name} uses {reference[0]}, which only {self.client.title} can fill in.")

    def _variable(self, name: str, default: str | None = None) -> str:
        value = os.environ.get(name, default)
        if value is None:
            raise UserError(f"{self.name} needs the variable {name}, which is not set.")
        return value
