"""A configured server, read the same way whichever client it belongs to."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.files import short_path
from mcpwatch.wrap import entries
from mcpwatch.wrap.clients import Client
from mcpwatch.wrap.entries import Entry, TeeCommand


@dataclass(frozen=True)
class Local:
    """A server that is started as a command."""

    command: list[str]
    env: dict[str, str]
    cwd: str | None


@dataclass(frozen=True)
class Remote:
    """A server that is reached over HTTP."""

    url: str
    headers: dict[str, str]
    is_sse: bool


@dataclass(frozen=True)
class Server:
    """One entry in one config file."""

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

    @property
    def label(self) -> str:
        """The name, with the project when one file holds several projects' servers."""
        if self.project and self.project not in self.file.parents[:2]:
            return f"{self.name} (in {short_path(self.project)})"
        return self.name

    @property
    def working_folder(self) -> Path:
        """Where the client is taken to run: here, unless the server belongs to another project."""
        here = Path.cwd()
        return self.project if self.project and not here.is_relative_to(self.project) else here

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
        command = entries.command_of(entry)

        def text(value: object) -> str:
            return self.expanded(str(value), is_remote=not command) if expand else str(value)

        def texts(table: Entry, key: str) -> dict[str, str]:
            return {name: text(value) for name, value in entries.table_at(table, key).items()}

        if command:
            env = texts(entries.table_at(entry, "command") or entry, self.client.env_key)
            if expand and self.client.expands_bare_names:
                env = {name: self._by_bare_name(value) for name, value in env.items()}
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

    def variables_in(self, value: str) -> list[str]:
        references = self.client.variables.finditer(value) if self.client.variables else ()
        return [reference["name"] for reference in references if reference["name"]]

    def expanded(self, value: str, is_remote: bool) -> str:
        if not self.client.variables:
            return value
        return self.client.variables.sub(lambda reference: self._filled(reference, is_remote), value)

    def _is_never_expanded(self, name: str) -> bool:
        return bool(self.client.never_expands and self.client.never_expands.fullmatch(name))

    def _by_bare_name(self, value: str) -> str:
        return value if self._is_never_expanded(value) else os.environ.get(value, value)

    def _filled(self, reference: re.Match[str], is_remote: bool) -> str:
        parts = reference.groupdict()
        if name := parts["name"]:
            if is_remote and self.client.blanks_for_remote and self.client.blanks_for_remote.fullmatch(name):
                return ""
            return (
                reference[0] if self._is_never_expanded(name) else self._variable(name, parts.get("default"))
            )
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
